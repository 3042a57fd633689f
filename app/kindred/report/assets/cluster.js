// The cluster page. It follows three things, none of which waits for another: Kindred's status, the
// overview (see overview.py), and the pods and decisions of whatever the reader looks up.
{
  const POLL_MS = 2000;
  // Data is old enough to say so.
  const OLD_MS = 8000;
  // After slow work, the page rests this many times as long.
  const REST = 4;
  const PODS = 200;

  const { element, aside, link, percent, times, number, count, table, arrow } = Kindred;
  const part = (id) => document.getElementById(id);
  const show = (id, children) => Live.show(part(id), children);
  // Not a relative URL: `fetch` refuses one on a page whose own URL holds a password.
  const base = `${location.origin}${location.pathname.replace(/\/?$/, "/")}debug/`;
  const state = { status: null, data: null, tag: "", takenAt: 0, pick: { text: "" }, found: null, faults: {} };
  const memory = {};
  let drawing;

  const get = async (path, signal, headers = {}) => {
    const reply = await fetch(base + path, { headers, signal, cache: "no-store" }).catch(() => {
      throw new Error("Kindred does not answer. This page keeps trying.");
    });
    if (reply.ok || reply.status === 304) return reply;
    const { detail = "see its log" } = await reply.json().catch(() => ({}));
    const reload = [401, 403].includes(reply.status) ? " Reload to give a valid token." : "";
    throw new Error(`Kindred answered ${reply.status}: ${detail}.${reload}`);
  };

  const figure = (title, value, ...note) => element("div", "figure", aside(title), element("b", "", value), ...note);
  const worse = (n, words) => (n ? element("div", "worse", `${number(n)} ${words}`) : "");

  // `sign` is 1 if more is better.
  const plannedNote = (now, planned, print, sign) => {
    if (planned === undefined) return "";
    const gain = now === undefined ? 0 : sign * (planned - now);
    const verdict = gain > 0.0005 ? "better" : gain < -0.0005 ? "worse" : "";
    return element("div", "", element("span", verdict, print(planned)), aside(" planned"));
  };

  const figures = ({ now, planned, size, view, measured, max_endpoint_load: limit }) => {
    const share = (title, scope) => {
      const [value, then] = [now.traffic?.[scope], planned?.traffic?.[scope]];
      const note = aside(value === undefined ? "no traffic between running pods" : "modelled");
      return figure(title, value === undefined ? "\u2013" : percent(value), note, plannedNote(value, then, percent, 1));
    };
    const busiest = (load) => {
      const note = element("span", load > limit + 1e-6 ? "worse" : "aside", `its share (limit ${limit})`);
      return figure("Busiest endpoint", times(load), note, plannedNote(load, planned?.traffic?.[2], times, 0));
    };
    const loss = (scope, worst = now.exposure[scope]) => {
      if (!worst) return "";
      const { label } = view.workloads.find(({ key }) => key === worst.workload);
      const others = worst.workloads > 1 ? ` and ${worst.workloads - 1} more` : "";
      const next = plannedNote(worst.share, planned?.exposure[scope]?.share, percent, -1);
      return figure(`Worst loss with one ${scope}`, percent(worst.share), aside(`of ${label}${others}`), next);
    };
    const unfit = [worse(size.hot, "hot"), worse(size.closed, "cordoned, tainted or not ready")];
    return [
      share("Traffic on its node", 0),
      size.zones > 1 && share("Traffic in its zone", 1),
      measured?.cost && figure("Between zones, a month", measured.cost, aside("measured"), aside(`${measured.modelled_cost} modelled`, "div")),
      now.traffic && busiest(now.traffic[2]),
      loss("node"),
      size.zones > 1 && loss("zone"),
      figure("Nodes in use", number(size.nodes_in_use), aside(`of ${number(size.nodes)}`), ...unfit),
      figure("Kindred's pods", number(size.own_pods), aside(`of ${number(size.pods)} on nodes`)),
      figure("Replicas waiting", number(size.waiting), aside("for a node")),
    ];
  };

  const isPicked = (workloads, nodes = []) =>
    !state.pick.text ||
    workloads.some((key) => state.pick.workloads.includes(key)) ||
    nodes.some((name) => state.pick.nodes.includes(name));
  const tableOr = (words, titles, rows) => (rows.length ? table(titles, rows) : aside(words, "p"));
  const cut = (shown, total, where) => total > shown && aside(`These are ${shown} of ${number(total)}. ${where}`, "p");

  const points = (share) => `${share > 0 ? "+" : ""}${(100 * share).toFixed(1)}`;
  const gain = ({ local, zone }, moves) => {
    const words = local || zone ? `${points(local)} points on the node, ${points(zone)} in the zone` : "None in traffic";
    return moves > 1 ? `${words}, with ${count(moves - 1, "other move")}` : words;
  };
  const moves = ({ steps, overtaken, rebalancer }) => {
    const rows = steps.flatMap((step) =>
      step.batches
        .flat()
        .filter((one) => isPicked([one.workload], [one.source, one.target]))
        .map((one) => [link(one.workload), arrow(one.source, one.target), one.reason, gain(step, step.batches.flat().length)]),
    );
    return [
      aside(rebalancer, "p"),
      overtaken && aside(`Left out: ${count(overtaken, "step")} that the cluster no longer allows.`, "p"),
      steps.length && tableOr("None for what is looked up.", ["One pod of", "Moves", "Why", "Modelled gain"], rows),
    ];
  };

  const advice = ({ advice: all, too_large: tooLarge }) => {
    if (tooLarge) return aside("On a cluster of this size, run kindred plan for advice.", "p");
    const rows = all.filter((one) => isPicked(one.workloads)).map((one) => [one.change, one.gain]);
    return tableOr("None for what is looked up.", ["Change", "What for"], rows);
  };

  const measured = ({ scope, problems, edges, all_edges: all, namespaces }) => {
    const titles = ["All ", "Between zones ", "A month ", "Modelled "];
    const rows = edges.filter(([a, b]) => isPicked([a, b])).map(([a, b, ...cells]) => [arrow(a, b), ...cells]);
    return [
      aside(scope, "p"),
      ...problems.map(([message, fix]) => element("p", "", element("span", "worse", `${message} `), fix)),
      namespaces.length > 1 && !state.pick.text && table(["Namespace", ...titles], namespaces),
      edges.length && tableOr("None for what is looked up.", ["Calls", ...titles], rows),
      cut(edges.length, all, "/debug/traffic has the rest."),
    ];
  };

  const decisions = ({ decisions: some = [], total }) => {
    const rows = some.map((one) => {
      const at = new Date(one.time);
      const time = at.toDateString() === new Date().toDateString() ? at.toLocaleTimeString() : at.toLocaleString();
      const notes = [one.deleted ? "deleted" : !one.bound && "not bound yet", one.planned && "planned slot"];
      const pod = element("span", one.deleted ? "gone" : "", one.pod);
      return [pod, link(one.node), one.reason, aside([time, ...notes].filter(Boolean).join(", "))];
    });
    const none = `No decision is on record${state.pick.text ? " for what is looked up" : ""}.`;
    return [tableOr(none, ["Pod", "Node", "Why", "When"], rows), cut(rows.length, total, "Look up a name for older ones.")];
  };

  const pods = ({ pods: some, total }) => {
    const rows = some.map((one) => {
      const why = [one.waits ? element("div", "worse", one.waits) : "", one.reason, aside(one.basis === "recorded" ? " (recorded)" : "")];
      return [one.pod, one.node ? link(one.node) : "", one.state, why];
    });
    return [tableOr("No pod matches.", [count(total, "pod"), "Node", "State", "Why"], rows), cut(rows.length, total, "/debug/pods has more.")];
  };

  // What the debug routes are asked, for the reader's text.
  const query = () => {
    const { text, workloads, nodes } = state.pick;
    if (!text) return "";
    const [workload, node] = workloads.length + nodes.length === 1 ? [workloads[0], nodes[0]] : [];
    return String(new URLSearchParams(workload ? { workload } : node ? { node } : { search: text.toLowerCase() }));
  };

  const drawPicked = () => {
    const { data, found } = state;
    const answer = found?.query === query() && found;
    const waiting = aside(state.faults.found ?? "Looking it up\u2026", "p");
    show("moves", moves(data));
    part("measured").parentNode.hidden = !data.measured;
    if (data.measured) show("measured", measured(data.measured));
    show("advice", advice(data.advised));
    part("advice").parentNode.hidden = !data.advised.advice.length && !data.advised.too_large;
    show("decisions", !query() ? decisions(data.decisions) : answer ? decisions(answer.decisions) : waiting);
    if (drawing) Live.show(drawing.more, answer ? pods(answer.pods) : waiting.cloneNode(true));
  };

  const listed = (id, titles, rows, total) => {
    part(id).parentNode.hidden = !total;
    Live.show(part(id).parentNode.querySelector(".total"), number(total));
    show(id, [table(titles, rows), cut(rows.length, total, "Run kindred doctor for the rest.")]);
  };

  const draw = () => {
    const { data } = state;
    const { view, size } = data;
    show(
      "scope",
      `${count(size.workloads, "workload")} and ${count(view.edges.length, "edge")} on ` +
        `${count(size.nodes, "node")} in ${count(size.zones, "zone")}. Goal: ${data.goal}.`,
    );
    show("outlook", !size.own_pods && data.advised.outlook && Kindred.firstScreen(data.advised.outlook));
    show("figures", figures(data));
    const problems = data.problems.map((one) => [link(one.workload), one.what, one.why]);
    listed("mistakes", ["Workload", "What is wrong", "Why"], problems, data.all_problems);
    const imbalances = data.imbalances.map(({ kind, message, fix }) => {
      const [words, command] = fix.split("\n");
      return [[element("span", "worse", `${kind} `), message], [words, command ? element("pre", "", command) : ""]];
    });
    listed("imbalances", ["What is wrong", "Fix"], imbalances, data.all_imbalances);
    document.querySelector("main").hidden = false;
    const options = { scene: 0, prompt: "Find a workload, node or pod" };
    drawing = Kindred.kept(memory, "view", view, () => Kindred.draw(part("drawing"), view, options));
    drawPicked();
  };

  const badge = ({ error, silent }) => {
    const { status, data, faults } = state;
    const age = Date.now() - state.takenAt;
    if (error || silent || faults.data) return ["stale", data ? `Stale: as of ${Live.ago(age)}` : "No data"];
    if (status?.state === "stale") return ["stale", "Stale"];
    if (status?.state === "starting" || state.starting) return [data && state.starting ? "stale" : "", "Starting"];
    if (!status || !data) return ["", "Loading"];
    return age > OLD_MS ? ["old", `As of ${Live.ago(age)}`] : ["live", "Live"];
  };

  const tell = (contact) => {
    const [className, text] = badge(contact);
    part("status").className = className;
    show("status", text);
    const lost = contact.error?.message ?? (contact.silent && "Kindred does not answer. This page keeps trying.");
    const lines = lost ? [lost] : [state.faults.data, ...(state.status?.alerts ?? [])].filter(Boolean);
    show("alerts", lines.map((line) => element("p", "", line)));
    part("alerts").hidden = !lines.length;
  };

  // Follows with pauses that leave a slow machine, at either end, most of its time.
  const follow = (name, ask, told = () => {}) => {
    let took = 0;
    const timed = async (signal) => {
      took = 0;
      took = await ask(signal);
    };
    const note = ({ error }) => state.faults[name] !== error?.message && ((state.faults[name] = error?.message), told());
    return Live.follow(timed, note, () => Math.max(POLL_MS, REST * took));
  };

  Live.follow(async (signal) => (state.status = await (await get("page/status", signal)).json()), tell);

  follow("data", async (signal) => {
    const reply = await get("page", signal, state.tag ? { "If-None-Match": state.tag } : {});
    const takenAt = Date.now() - 1000 * Number(reply.headers.get("Age"));
    const fresh = reply.status === 200 && (await reply.json());
    const [started, first] = [performance.now(), !state.data];
    // After a restart, the last picture is better than an empty one.
    if (fresh) state.starting = fresh.starting;
    if (fresh && !fresh.starting) ((state.data = fresh), draw());
    state.tag = reply.headers.get("ETag");
    if (!state.starting) state.takenAt = takenAt;
    // The first drawing lays the graph out, which the next need not do.
    return first ? 0 : performance.now() - started;
  });

  const lookUp = follow(
    "found",
    async (signal) => {
      const [asked, started] = [query(), performance.now()];
      if (!asked) return 0;
      const json = async (route) => (await get(`${route}?limit=${PODS}&${asked}`, signal)).json();
      const [pods, decisions] = await Promise.all([json("pods"), json("decisions")]);
      state.found = { query: asked, pods, decisions };
      drawPicked();
      return performance.now() - started;
    },
    () => state.data && drawPicked(),
  );

  part("drawing").addEventListener("pick", ({ detail }) => {
    const before = query();
    state.pick = detail;
    drawPicked();
    if (query() !== before) lookUp();
  });
  document.querySelector("main").addEventListener("click", ({ target }) => {
    if (!target.matches(".link") || part("drawing").contains(target) || !target.isConnected) return;
    drawing.lookUp(target.value);
    drawing.panel.scrollIntoView({ block: "nearest" });
  });
}
