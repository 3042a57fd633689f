// The node map: each zone's nodes, and the pods on them.
{
  // Up to here pods are drawn with their names, and up to there as one square each.
  // Beyond that a node shows only how many it has.
  const MAX_NAMED = 90;
  const MAX_SQUARES = 15000;
  const SHORT_NAME = 14;

  const { element, keyed, percent, count } = Kindred;
  const podsIn = (pairs) => pairs.reduce((sum, [, pods]) => sum + pods, 0);
  const whole = (share) => `${Math.round(share * 100)}%`;
  // What is measured describes only the first scene.
  const measured = (view, scene, n) => (scene === view.scenes[0] ? view.nodes[n] : { used: {}, hot: false });

  Kindred.describeNode = (view, scene, n) => {
    const [{ used, hot }, [cpu, memory]] = [measured(view, scene, n), scene.requested[n]];
    const uses = Object.entries(used).map(([kind, share]) => `${kind} ${whole(share)}`);
    return [
      view.nodes[n].name,
      [count(podsIn(scene.pods[n]), "pod"), ...view.nodes[n].closed].join(", "),
      `Requested: ${percent(cpu)} of CPU, ${percent(memory)} of memory`,
      uses.length ? `In use: ${uses.join(", ")}` : "",
      hot ? "Hot: above the ceiling, so new pods avoid it" : "",
    ];
  };

  Kindred.nodeMap = (view, scene, { tag, order }) => {
    const most = (measure) => Math.max(...view.scenes.map((one) => measure(one.pods.flat())));
    const named = most((pods) => pods.length) <= MAX_NAMED;
    const counted = !named && most(podsIn) > MAX_SQUARES;
    const inUse = scene.pods.map((pods) => pods.some(([w]) => !view.workloads[w].daemon));

    // On EKS every name ends in the same domain.
    const hosts = view.nodes.map(({ name }) => name.replace(/\.[a-z][-a-z0-9.]*$/, ""));
    const distinct = new Set(hosts).size === hosts.length ? hosts : view.nodes.map(({ name }) => name);
    const names = named ? distinct : Kindred.shortened(distinct, SHORT_NAME);

    const marks = view.nodes.map(() => new Map());
    for (const [n, w, kind] of scene.marks) marks[n].set(w, kind);

    const pod = ([w, pods], mark) => {
      const { key, label, daemon } = view.workloads[w];
      const drawn = named
        ? element("span", "chip", label + (pods > 1 ? ` \u00d7${pods}` : ""), mark ? element("b", "", ` ${mark}`) : "")
        : element("span", "pods", Array.from({ length: pods }, () => element("i")));
      drawn.classList.toggle("daemon", daemon);
      if (mark) drawn.classList.add(mark);
      return tag(keyed(drawn, key), [w]);
    };
    const tally = (pods, kinds) =>
      tag(element("span", ["tally", ...kinds].join(" "), count(podsIn(pods), "pod")), pods.map(([w]) => w));

    const meter = (className, share) => {
      const bar = element("span", className);
      bar.style.setProperty("--full", `${Math.min(share, 1) * 100}%`);
      return bar;
    };
    const gauge = (title, requested, used) => {
      const known = used !== undefined;
      const words = [`${title} ${whole(requested)}`, known ? element("b", "", `${whole(used)} in use`) : ""];
      return element("span", "gauge", named ? words : [], meter("meter", requested), known ? meter("meter used", used) : "");
    };

    const card = ({ name, closed }, n) => {
      const [{ used, hot }, [cpu, memory]] = [measured(view, scene, n), scene.requested[n]];
      const pods = [...scene.pods[n]].sort(([p], [q]) => order[p] - order[q]);
      const contents = counted ? tally(pods, marks[n].values()) : pods.map((one) => pod(one, marks[n].get(one[0])));
      const state = closed.length ? "closed" : inUse[n] ? "" : "free";
      const words = closed.length ? (named ? closed.join(", ") : closed[0].replace(/^tainted .*/, "tainted")) : state;
      const drawn = element(
        "div",
        `node ${state}${hot ? " hot" : ""}`,
        element("div", "node-name", element("bdi", "", names[n])),
        element("div", "node-pods", contents, words ? element("em", "", words) : ""),
        element("div", "gauges", gauge("CPU", cpu, used.cpu), gauge("Memory", memory, used.memory)),
      );
      drawn.dataset.n = n;
      return keyed(drawn, name);
    };

    const zones = new Map();
    view.nodes.forEach((node, n) => {
      if (!zones.has(node.zone)) zones.set(node.zone, element("div", "nodes"));
      zones.get(node.zone).append(card(node, n));
    });
    const used = `${inUse.filter(Boolean).length} of ${count(view.nodes.length, "node")} in use`;
    const map = element("div", named ? "map named" : "map dense", element("h3", "", scene.title, Kindred.aside(used)));
    // So that a zone stands beside itself in the other maps.
    map.style.gridRow = `span ${zones.size + 1}`;
    for (const [zone, nodes] of zones) {
      const title = zones.size > 1 ? element("h4", "", zone || "No zone") : "";
      map.append(keyed(element("div", zones.size > 1 ? "zone" : "", title, nodes), zone));
    }
    return keyed(map, scene.title);
  };
}
