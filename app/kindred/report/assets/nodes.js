// The node map: each zone's nodes, and the pods on them.
{
  // Up to here pods are drawn with their names, and up to there as one square each.
  // Beyond that a node shows only how many it has.
  const MAX_NAMED = 90;
  const MAX_SQUARES = 15000;

  const replicasIn = (pods) => pods.reduce((sum, [, replicas]) => sum + replicas, 0);
  const whole = (share) => `${Math.round(share * 100)}%`;

  Kindred.nodeMap = (view, scene, { tag, order, explain }) => {
    const { element, percent, count } = Kindred;
    const most = (measure) => Math.max(...view.scenes.map((one) => measure(one.pods.flat())));
    const named = most((pods) => pods.length) <= MAX_NAMED;
    const counted = !named && most(replicasIn) > MAX_SQUARES;
    const inUse = scene.pods.map((pods) => pods.some(([w]) => !view.workloads[w].daemon));

    // On EKS every name ends in the same domain.
    const hosts = view.nodes.map(({ name }) => name.replace(/\.[a-z][-a-z0-9.]*$/, ""));
    const hostsDiffer = new Set(hosts).size === hosts.length;

    const marks = view.nodes.map(() => new Map());
    for (const [n, w, kind, load] of scene.marks) marks[n].set(w, { kind, load });

    const describe = (w, { kind, load }) =>
      `${view.workloads[w].label} is ${kind} here, with ${Kindred.times(load)} its share of calls`;

    const pod = ([w, replicas], mark) => {
      const label = view.workloads[w].label + (replicas > 1 ? ` \u00d7${replicas}` : "");
      const drawn = named
        ? element("span", "chip", label)
        : element("span", "pods", ...Array.from({ length: replicas }, () => element("i")));
      drawn.classList.toggle("daemon", view.workloads[w].daemon);
      if (mark) drawn.classList.add(mark.kind);
      if (mark && named) drawn.append(element("b", "", ` ${mark.kind}`));
      return tag(drawn, [w], mark ? [describe(w, mark)] : []);
    };
    const tally = (pods) =>
      tag(element("span", "tally", count(replicasIn(pods), "pod")), pods.map(([w]) => w));

    const meter = (className, share) => {
      const bar = element("span", className);
      bar.style.setProperty("--full", `${Math.min(share, 1) * 100}%`);
      return bar;
    };
    const gauge = (title, requested, used) => {
      const known = used !== undefined;
      const words = [`${title} ${whole(requested)}`, known ? element("b", "", `${whole(used)} in use`) : ""];
      const bars = [meter("meter", requested), known ? meter("meter used", used) : ""];
      return element("span", "gauge", ...(named ? words : []), ...bars);
    };

    const card = (node, n) => {
      const [cpu, memory] = scene.requested[n];
      const { used, hot } = scene === view.scenes[0] ? node : { used: {}, hot: false };
      const pods = [...scene.pods[n]].sort(([p], [q]) => order[p] - order[q]);
      const contents = counted ? [tally(pods)] : pods.map((one) => pod(one, marks[n].get(one[0])));
      if (counted) for (const { kind } of marks[n].values()) contents[0].classList.add(kind);
      const drawn = element(
        "div",
        inUse[n] ? "node" : "node free",
        // Generated names differ at the end, so that is the part to keep.
        element("div", "node-name", element("bdi", "", hostsDiffer ? hosts[n] : node.name)),
        element("div", "node-pods", ...contents, inUse[n] ? "" : element("em", "", "free")),
        element("div", "gauges", gauge("CPU", cpu, used.cpu), gauge("Memory", memory, used.memory)),
      );
      drawn.classList.toggle("hot", hot);
      const uses = Object.entries(used).map(([kind, share]) => `${kind} ${whole(share)}`);
      return explain(drawn, () => [
        node.name,
        count(replicasIn(pods), "pod"),
        `Requested: ${percent(cpu)} of CPU, ${percent(memory)} of memory`,
        uses.length ? `In use: ${uses.join(", ")}` : "",
        hot ? "Hot: above the ceiling, so new pods avoid it" : "",
        ...[...marks[n]].map(([w, mark]) => describe(w, mark)),
      ]);
    };

    const zones = new Map();
    view.nodes.forEach((node, n) => {
      if (!zones.has(node.zone)) zones.set(node.zone, element("div", "nodes"));
      zones.get(node.zone).append(card(node, n));
    });
    const used = `${inUse.filter(Boolean).length} of ${count(view.nodes.length, "node")} in use`;
    const map = element(
      "div",
      named ? "map named" : "map dense",
      element("h3", "", scene.title, element("span", "aside", used)),
    );
    // So that a zone stands beside itself in the other maps.
    map.style.gridRow = `span ${zones.size + 1}`;
    for (const [zone, nodes] of zones) {
      const title = zones.size > 1 ? [element("h4", "", zone || "No zone")] : [];
      map.append(element("div", zones.size > 1 ? "zone" : "", ...title, nodes));
    }
    return map;
  };
}
