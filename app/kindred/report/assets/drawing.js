// Kindred.draw(root, view) draws the graph and the node maps of a view (see view.py), and links
// them: clicking a workload in one picks it out in all. Names only ever become text nodes.
// The root gets a `pick` event, with the keys that are picked out, or null when none is asked for.
{
  const MAX_CALLS = 12;

  const element = (Kindred.element = (tag, className = "", ...children) => {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children);
    return made;
  });
  const percent = (Kindred.percent = (share) =>
    share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
  Kindred.times = (load) => `${load.toFixed(2)}x`;
  const count = (Kindred.count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`);

  // A title that ends in a space heads a column of numbers. A cell is a node, a text or a list of them.
  Kindred.table = (titles, rows) => {
    const cell = (tag) => (content, i) =>
      element(tag, titles[i].endsWith(" ") ? "number" : "", ...[content].flat());
    const row = (tag) => (cells) => element("tr", "", ...cells.map(cell(tag)));
    return element("table", "", row("th")(titles), ...rows.map(row("td")));
  };
  Kindred.arrow = (from, to) => [element("bdi", "", from), " \u2192 ", element("bdi", "", to)];

  // The result of `make`, which is made again only when `input` differs.
  const kept = (Kindred.kept = (memory, name, input, make) => {
    const signature = JSON.stringify(input);
    if (memory[name]?.signature !== signature) memory[name] = { signature, value: make() };
    return memory[name].value;
  });
  Kindred.edgeId = (view, edge) => `${view.workloads[edge.source].key}\n${view.workloads[edge.target].key}`;

  Kindred.describeEdge = (view, edge, local) => [
    `${view.workloads[edge.source].label} \u2192 ${view.workloads[edge.target].label}`,
    `${percent(edge.share)} of all traffic, ${edge.origin}`,
    local
      ? `${percent(local[0])} stays on its node, ${percent(local[1])} in its zone`
      : "One end has no pods",
  ];

  const key = (...entries) =>
    entries.filter(Boolean).map(([kind, text]) => element("span", "", element("i", kind), text));

  // What a newer view leaves standing, so that the reader keeps their focus, text and scrolling.
  const frames = new WeakMap();
  const frameIn = (root) => {
    const finder = element("input");
    Object.assign(finder, { type: "search", placeholder: "Find a workload", ariaLabel: "Find a workload" });
    const part = (title, className) => {
      const heading = element("div", "heading", element("h2", "", title));
      const [legend, body] = [element("p", "key"), element("div", className)];
      return { heading, legend, body, section: element("section", "", heading, legend, body) };
    };
    const [graph, maps] = [part("Who talks to whom", "scroll"), part("Where the pods go", "maps")];
    const [switcher, calls, tip] = ["switch", "calls", "tip"].map((name) => element("div", name));
    graph.heading.append(switcher);
    graph.section.append(calls);
    root.classList.add("drawing");
    root.replaceChildren(graph.section, maps.section, tip);
    return frames.set(root, { finder, graph, maps, switcher, calls, tip, memory: {} }).get(root);
  };

  // Every call of one workload, heaviest first, whether or not the picture has room for it.
  const callsOf = (view, scene, w) => {
    const label = (one) => view.workloads[one].label;
    const own = view.edges
      .map((edge, index) => ({ ...edge, local: scene.local[index] }))
      .filter((edge) => edge.source === w || edge.target === w)
      .sort((p, q) => q.share - p.share);
    const rows = own.slice(0, MAX_CALLS).map(({ source, target, origin, share, local }) => {
      const stroke = element("i", "stroke");
      stroke.style.borderColor = Kindred.edgeColour(local);
      const stays = local?.map(percent) ?? ["", ""];
      return [[stroke, ...Kindred.arrow(label(source), label(target))], origin, percent(share), ...stays];
    });
    const cut = own.length > MAX_CALLS ? ` (the heaviest ${MAX_CALLS} of ${own.length})` : "";
    const titles = [`Calls${cut}`, "Known as", "Of all traffic ", "On its node ", "In its zone "];
    return rows.length ? Kindred.table(titles, rows) : element("p", "aside", `${label(w)} has no known traffic.`);
  };

  const graphLegend = (view, graph) => {
    const left = view.workloads.length - graph.vertices;
    const caption =
      graph.edges < view.edges.length
        ? `The heaviest ${graph.edges} of ${count(view.edges.length, "edge")} are drawn.`
        : left
          ? `Not drawn: ${count(left, "workload")} with no known traffic.`
          : "";
    return key(
      ["stroke near", "mostly stays on its node"],
      ["stroke partly", "partly"],
      ["stroke away", "mostly leaves its node"],
      new Set(view.nodes.map((node) => node.zone)).size > 1 && ["stroke far", "mostly leaves its zone"],
      ["none", `Thicker is busier. ${caption}`],
    );
  };

  // `scene` is the place of the scene that the graph shows until the reader chooses another.
  Kindred.draw = (root, view, { scene = -1 } = {}) => {
    const frame = frames.get(root) ?? frameIn(root);
    const { finder, switcher, tip, memory } = frame;
    const traffic = view.workloads.map(() => 0);
    const partners = view.workloads.map(() => []);
    for (const { source, target, share } of view.edges) {
      traffic[source] += share;
      traffic[target] += share;
      partners[source].push(target);
      partners[target].push(source);
    }
    const ids = view.edges.map((edge) => Kindred.edgeId(view, edge));
    const { looks, grouped } = kept(memory, "colours", ids, () => Kindred.colouring(view, traffic));
    const colours = view.workloads.map(({ key }) => looks.get(key)?.colour ?? "var(--quiet)");
    const order = view.workloads.map(({ key }, w) => looks.get(key)?.rank ?? looks.size + w);

    const drawnFor = view.workloads.map(() => []);
    const [subjects, explanations] = [new WeakMap(), new WeakMap()];
    const explain = (drawn, lines) => (explanations.set(drawn, lines), drawn);
    const tag = (drawn, workloads, more = []) => {
      drawn.classList.add("tagged");
      subjects.set(drawn, workloads);
      for (const w of workloads) drawnFor[w].push(drawn);
      if (workloads.length !== 1) return drawn;
      const [w] = workloads;
      drawn.style.setProperty("--colour", colours[w]);
      return explain(drawn, () => [
        view.workloads[w].key,
        count(view.workloads[w].replicas, "replica"),
        traffic[w] ? `Takes part in ${percent(traffic[w])} of all traffic` : "No known traffic",
        ...more,
      ]);
    };
    const tools = { tag, explain, order, traffic, memory };
    const graph = view.edges.length ? Kindred.graph(view, tools) : null;
    const shown = () => view.scenes.find(({ title }) => title === memory.scene) ?? view.scenes.at(scene);

    let marked = [];
    const pickOut = () => {
      const wanted = finder.value.trim().toLowerCase();
      const fitting = (test) => (wanted ? [...traffic.keys()].filter((w) => test(view.workloads[w])) : []);
      const exact = fitting(({ key, label }) => [key, label].some((name) => name.toLowerCase() === wanted));
      const workloads = exact.length ? exact : fitting(({ key }) => key.toLowerCase().includes(wanted));
      for (const drawn of marked) drawn.classList.remove("picked", "partner");
      const mine = workloads.flatMap((w) => drawnFor[w]);
      const theirs = [...new Set(workloads.flatMap((w) => partners[w]))]
        .flatMap((w) => drawnFor[w])
        .filter((drawn) => subjects.get(drawn).length === 1);
      for (const drawn of theirs) drawn.classList.add("partner");
      for (const drawn of mine) drawn.classList.add("picked");
      marked = [...mine, ...theirs];
      root.classList.toggle("picking", workloads.length > 0);
      root.classList.toggle("picking-one", workloads.length === 1);
      finder.ariaInvalid = Boolean(wanted) && !workloads.length;
      frame.calls.replaceChildren(workloads.length === 1 ? callsOf(view, shown(), workloads[0]) : "");
      const detail = wanted ? new Set(workloads.map((w) => view.workloads[w].key)) : null;
      root.dispatchEvent(new CustomEvent("pick", { detail }));
    };
    finder.oninput = pickOut;

    const show = () => {
      graph?.show(shown());
      for (const one of switcher.children) one.ariaPressed = one.textContent === shown().title;
      pickOut();
    };
    const titles = view.scenes.map(({ title }) => title);
    kept(memory, "buttons", titles, () =>
      switcher.replaceChildren(...titles.map((title) => element("button", "", title))),
    );
    for (const button of switcher.children) {
      button.onclick = () => ((memory.scene = button.textContent), show());
    }

    const nearest = (target, known) => {
      while (target && !known.has(target)) target = target.parentNode;
      return known.get(target);
    };
    root.onpointermove = ({ target, clientX, clientY }) => {
      const lines = nearest(target, explanations)?.() ?? [];
      tip.replaceChildren(...lines.map((line) => element("div", "", line)));
      tip.style.left = `${Math.max(Math.min(clientX + 14, innerWidth - tip.offsetWidth - 24), 0)}px`;
      tip.style.top = `${Math.min(clientY + 18, innerHeight - tip.offsetHeight - 8)}px`;
    };
    root.onpointerleave = () => tip.replaceChildren();
    root.onclick = ({ target }) => {
      if (target.closest("input, button, .calls")) return;
      const [w, other] = nearest(target, subjects) ?? [];
      const name = w === undefined || other !== undefined ? "" : view.workloads[w].key;
      finder.value = name === finder.value ? "" : name;
      pickOut();
    };

    const { heading } = graph ? frame.graph : frame.maps;
    if (finder.parentNode !== heading) heading.firstChild.after(finder);
    switcher.hidden = titles.length < 2;
    frame.graph.section.hidden = !graph;
    frame.graph.legend.replaceChildren(...(graph ? graphLegend(view, graph) : []));
    frame.graph.body.replaceChildren(graph?.picture ?? "");
    frame.maps.body.replaceChildren(...view.scenes.map((one) => Kindred.nodeMap(view, one, tools)));
    const has = (selector) => frame.maps.body.querySelector(selector);
    frame.maps.legend.replaceChildren(
      ...key(
        grouped && ["swatch group", "one colour for workloads that talk most to each other"],
        colours.includes("var(--minor)") && ["swatch minor", "little traffic"],
        colours.includes("var(--quiet)") && ["swatch quiet", "no known traffic"],
        ["stroke requested", "CPU and memory requested"],
        has(".meter.used") && ["stroke used", "in use"],
        has(".hot") && ["swatch hot", "hot"],
        has(".overloaded") && ["swatch overloaded", "overloaded endpoint"],
        has(".starved") && ["swatch starved", "starved endpoint"],
        ["none", "Click a workload to pick it out."],
      ),
    );
    show();
  };
}
