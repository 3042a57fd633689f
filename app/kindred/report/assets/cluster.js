// The cluster page: asks for the overview (see overview.py) again and again, and draws what changed.
{
  const POLL_MS = 2000;
  const TIMEOUT_MS = 20000;
  // An answer is late after this long, and data is old enough to say so.
  const LATE_MS = 10000;
  // After drawing anew, the page rests this many times as long.
  const REST = 4;

  const { element, percent, times, count, table, arrow, kept } = Kindred;
  const part = (id) => document.getElementById(id);
  const aside = (text) => element("span", "aside", text);
  // Not a relative URL: `fetch` refuses one on a page whose own URL holds a password.
  const source = `${location.origin}${location.pathname.replace(/\/?$/, "/")}debug/page`;
  const memory = {};
  const state = { data: null, tag: null, takenAt: 0, askAt: 0, failure: "", picked: null };

  const fill = (id, input, make) => kept(memory, id, input, () => part(id).replaceChildren(...make()));
  const isPicked = ({ workload }) => !state.picked || state.picked.has(workload);

  const figure = (title, value, ...note) =>
    element("div", "figure", aside(title), element("b", "", value), ...note);

  // `sign` is 1 if more is better.
  const plannedNote = (now, planned, show, sign) => {
    if (planned === undefined) return [aside("no change planned")];
    const gain = now === undefined ? 0 : sign * (planned - now);
    const verdict = gain > 0.0005 ? "better" : gain < -0.0005 ? "worse" : "";
    return [element("span", verdict, show(planned)), aside(" planned")];
  };

  const share = (title, scope, data) => {
    const [now, planned] = [data.now.traffic?.[scope], data.planned?.traffic?.[scope]];
    if ((now ?? planned) === undefined) return figure(title, "\u2013", aside("no traffic between running pods"));
    return figure(title, now === undefined ? "\u2013" : percent(now), ...plannedNote(now, planned, percent, 1));
  };

  const busiest = ({ now, planned, max_endpoint_load: limit }) => {
    if (!now.traffic) return "";
    const load = now.traffic[2];
    const note = element("span", load > limit + 1e-6 ? "worse" : "aside", `its share (limit ${limit})`);
    const next = planned?.traffic ? element("div", "", ...plannedNote(load, planned.traffic[2], times, 0)) : "";
    return figure("Busiest endpoint", times(load), note, next);
  };

  const loss = (scope, { now, planned, view }) => {
    const worst = now.exposure[scope];
    if (!worst) return "";
    const { label } = view.workloads.find(({ key }) => key === worst.workload);
    const others = worst.workloads > 1 ? ` and ${worst.workloads - 1} more` : "";
    const then = planned?.exposure[scope]?.share;
    const next = then === undefined ? "" : element("div", "", ...plannedNote(worst.share, then, percent, -1));
    return figure(`Worst loss with one ${scope}`, percent(worst.share), aside(`of ${label}${others}`), next);
  };

  const figures = (data) => {
    const { size, waiting, unplaced } = data;
    const number = (n) => n.toLocaleString("en");
    const hot = size.hot ? [aside(", "), element("span", "worse", `${size.hot} hot`)] : [];
    return [
      share("Traffic on its node", 0, data),
      size.zones > 1 ? share("Traffic in its zone", 1, data) : "",
      busiest(data),
      loss("node", data),
      size.zones > 1 ? loss("zone", data) : "",
      figure("Nodes in use", number(size.nodes_in_use), aside(`of ${number(size.nodes)}`), ...hot),
      figure("Kindred's pods", number(size.own_pods), aside(`of ${number(size.pods)}`)),
      figure(
        "Replicas waiting",
        number(waiting),
        unplaced ? element("span", "worse", `no room for ${number(unplaced)}`) : aside("for a node"),
      ),
    ];
  };

  const none = (text) => element("p", "aside", state.picked ? "None for what is picked out." : text);

  const moves = (all, words) => {
    const rows = all.filter(isPicked).map((one) => [one.workload, arrow(one.source, one.target), one.reason]);
    const list = rows.length ? table(["One pod of", "Moves", "Why"], rows) : all.length ? none("") : "";
    return [element("p", "aside", words), list];
  };

  const advice = (all) => {
    const rows = all
      .filter((one) => one.workloads.some((workload) => isPicked({ workload })))
      .map((one) => [one.change, one.gain]);
    return [rows.length ? table(["Change", "What for"], rows) : none("")];
  };

  const decisions = (all) => {
    const rows = all.filter(isPicked).map((one) => {
      const at = new Date(one.time);
      const today = at.toDateString() === new Date().toDateString();
      const notes = [one.planned && "planned slot", !one.bound && "not bound yet"].filter(Boolean);
      const time = today ? at.toLocaleTimeString() : at.toLocaleString();
      return [aside(time), one.pod, one.node, one.reason, aside(notes.join(", "))];
    });
    const titles = ["Time", "Pod", "Node", "Why", ""];
    return [rows.length ? table(titles, rows) : none("None yet. A pod opts in with its schedulerName.")];
  };

  const more = (some, total) =>
    total > some.length ? element("p", "aside", `And ${total - some.length} more: run kindred doctor.`) : "";

  const mistakes = (some, total) => [table(["Workload", "What is wrong"], some), more(some, total)];

  const imbalances = (some, total) => {
    const rows = some.map(({ kind, message, fix }) => {
      const [words, command] = fix.split("\n");
      return [element("span", "worse", kind), message, [words, command ? element("pre", "", command) : ""]];
    });
    return [table(["", "What is wrong", "Fix"], rows), more(some, total)];
  };

  const drawLists = () => {
    const { data } = state;
    const picked = state.picked && [...state.picked];
    fill("moves", [data.moves, data.rebalancer, picked], () => moves(data.moves, data.rebalancer));
    fill("advice", [data.advice, picked], () => advice(data.advice));
    part("advice").parentNode.hidden = !data.advice.length;
    fill("decisions", [data.decisions, picked], () => decisions(data.decisions));
  };
  part("drawing").addEventListener("pick", ({ detail }) => ((state.picked = detail), drawLists()));

  const draw = () => {
    const { data } = state;
    const { view, size, now, planned, waiting, unplaced } = data;
    const scope =
      `${count(view.workloads.length, "workload")} and ${count(view.edges.length, "edge")} on ` +
      `${count(size.nodes, "node")} in ${count(size.zones, "zone")}. Goal: ${data.goal}.`;
    fill("scope", scope, () => [scope]);
    fill("figures", [size, now, planned, waiting, unplaced], () => figures(data));
    fill("mistakes", [data.mistakes, data.all_mistakes], () => mistakes(data.mistakes, data.all_mistakes));
    part("mistakes").parentNode.hidden = !data.all_mistakes;
    fill("imbalances", [data.imbalances, data.all_imbalances], () => imbalances(data.imbalances, data.all_imbalances));
    part("imbalances").parentNode.hidden = !data.all_imbalances;
    document.querySelector("main").hidden = false;
    kept(memory, "view", view, () => Kindred.draw(part("drawing"), view, { scene: 0 }));
    drawLists();
  };

  // Drawing anew would take away text that the reader is about to copy.
  const isSelecting = () => getSelection().toString() && document.activeElement.tagName !== "INPUT";

  const span = (ms) =>
    ms < 120e3 ? `${Math.round(ms / 1e3)} s` : ms < 7200e3 ? `${Math.round(ms / 60e3)} min` : `${Math.round(ms / 3600e3)} h`;

  const tell = () => {
    const { data, failure } = state;
    const age = Date.now() - state.takenAt;
    const status = () => {
      if (!data) return failure ? ["stale", "No data"] : ["", "Loading"];
      if (failure || Date.now() > state.askAt + LATE_MS) return ["stale", `Stale: as of ${span(age)} ago`];
      if (data.stale) return ["stale", "Stale"];
      if (isSelecting()) return ["", `Paused while text is selected: as of ${span(age)} ago`];
      return age > LATE_MS ? ["", `As of ${span(age)} ago`] : ["live", "Live"];
    };
    const [className, text] = status();
    part("status").className = className;
    fill("status", text, () => [text]);
    const lines = failure ? [failure] : (data?.alerts ?? []);
    fill("alerts", lines, () => lines.map((line) => element("p", "", line)));
    part("alerts").hidden = !lines.length;
  };

  // Returns how long the drawing took. The first does not count: it lays the graph out.
  const refresh = async () => {
    let reply, fresh;
    try {
      const headers = state.tag ? { "If-None-Match": state.tag } : {};
      reply = await fetch(source, { headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
      fresh = reply.status === 200 && (await reply.json());
    } catch {
      state.failure = "Kindred does not answer. This page keeps trying.";
      return 0;
    }
    if (!fresh && reply.status !== 304) {
      const advice = [401, 403].includes(reply.status) ? "Reload to give a valid token." : "See its log.";
      state.failure = `Kindred answered ${reply.status}. ${advice}`;
      return 0;
    }
    const [started, first] = [performance.now(), !state.data];
    if (fresh) {
      state.data = fresh;
      draw();
    }
    const takenAt = Date.now() - 1000 * Number(reply.headers.get("Age"));
    Object.assign(state, { tag: reply.headers.get("ETag"), failure: "", takenAt });
    return first ? 0 : performance.now() - started;
  };

  const pause = (ms) =>
    new Promise((resume) => {
      setTimeout(resume, ms);
      document.onvisibilitychange = resume;
    });

  const follow = async () => {
    for (;;) {
      let took = 0;
      try {
        if (!state.data || !(document.hidden || isSelecting())) took = await refresh();
      } catch (error) {
        state.failure = `This page cannot draw what Kindred sent (${error}). Reload it.`;
      }
      const rest = Math.max(POLL_MS, REST * took);
      state.askAt = Date.now() + rest;
      tell();
      await pause(rest);
    }
  };
  setInterval(tell, 1000);
  follow();
}
