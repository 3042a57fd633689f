// Kindred.draw(root, view) draws the graph and the node maps of a view (see view.py), and links
// them: clicking a workload in one picks it out in all. It may be called again with a newer view.
// The root gets a `pick` event with the reader's text, and the names that it stands for.
//
// What is drawn says what it stands for, by places in the view: `data-w` its workloads, `data-n`
// its node and `data-e` its edge.
{
  const { element, percent, count, kept } = Kindred;

  const key = (...entries) =>
    entries.filter(Boolean).map(([kind, text]) => element("span", "", element("i", kind), text));
  const places = (drawn) => drawn?.dataset.w?.split(" ").filter(Boolean).map(Number) ?? [];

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

  const mapLegend = (maps, colours, grouped) =>
    key(
      grouped && ["swatch group", "one colour for workloads that talk most to each other"],
      colours.includes("var(--minor)") && ["swatch minor", "little traffic"],
      colours.includes("var(--quiet)") && ["swatch quiet", "no known traffic"],
      ["stroke requested", "CPU and memory requested"],
      maps.querySelector(".meter.used") && ["stroke used", "in use"],
      maps.querySelector(".hot") && ["swatch hot", "hot"],
      maps.querySelector(".closed") && ["swatch closed", "cordoned, tainted or not ready"],
      maps.querySelector(".overloaded") && ["swatch overloaded", "overloaded endpoint"],
      maps.querySelector(".starved") && ["swatch starved", "starved endpoint"],
      ["none", "Click a workload or a node to look it up."],
    );

  const part = (title, className) => {
    const heading = element("div", "heading", element("h2", "", title));
    const [legend, body] = [element("p", "key"), element("div", className)];
    return { heading, legend, body, section: element("section", "", heading, legend, body) };
  };

  class Drawing {
    memory = {};
    graph = part("Who talks to whom", "scroll");
    maps = part("Where the pods go", "maps");
    switcher = element("div", "switch");
    tip = element("div", "tip");
    details = element("div");
    // A page may add to it what a view does not hold.
    more = element("div", "more");
    panel = element("section", "found", Kindred.link("", "Close"), this.details, this.more);
    finder = Object.assign(element("input"), { type: "search", oninput: () => this.pick() });

    constructor(root, prompt) {
      this.root = root;
      this.finder.placeholder = this.finder.ariaLabel = prompt;
      this.graph.heading.append(this.switcher);
      root.classList.add("drawing");
      root.replaceChildren(this.graph.section, this.maps.section, this.panel, this.tip);
      root.onpointermove = (event) => this.point(event);
      root.onpointerleave = () => this.tip.replaceChildren();
      root.onclick = (event) => this.click(event);
    }

    get scene() {
      return this.view.scenes.find(({ title }) => title === this.title) ?? this.view.scenes.at(this.first);
    }

    draw() {
      const { view, memory, graph, maps, finder } = this;
      const traffic = (this.traffic = view.workloads.map(() => 0));
      for (const { source, target, share } of view.edges) {
        traffic[source] += share;
        traffic[target] += share;
      }
      const ids = view.edges.map(({ source, target }) => `${view.workloads[source].key}\n${view.workloads[target].key}`);
      const { looks, grouped } = kept(memory, "colours", ids, () => Kindred.colouring(view, traffic));
      const colours = view.workloads.map(({ key }) => looks.get(key)?.colour ?? "var(--quiet)");
      const order = view.workloads.map(({ key }, w) => looks.get(key)?.rank ?? looks.size + w);
      const tag = (drawn, workloads) => {
        drawn.classList.add("tagged");
        drawn.dataset.w = workloads.join(" ");
        if (workloads.length === 1) drawn.style.setProperty("--colour", colours[workloads[0]]);
        return drawn;
      };
      const tools = { tag, order, traffic, ids, memory };
      const drawn = view.edges.length ? Kindred.graph(view, this.scene, tools) : null;
      const { heading } = drawn ? graph : maps;
      if (finder.parentNode !== heading) heading.firstChild.after(finder);
      const button = ({ title }) => Object.assign(element("button", "", title), { ariaPressed: title === this.scene.title });
      Live.show(this.switcher, view.scenes.map(button));
      this.switcher.hidden = view.scenes.length < 2;
      graph.section.hidden = !drawn;
      Live.show(graph.legend, drawn && graphLegend(view, drawn));
      Live.show(graph.body, drawn?.picture);
      Live.show(maps.body, view.scenes.map((one) => Kindred.nodeMap(view, one, tools)));
      Live.show(maps.legend, mapLegend(maps.body, colours, grouped));
      this.pick();
    }

    lookUp(name) {
      this.finder.value = name;
      this.pick();
    }

    pick() {
      const { view, root } = this;
      const text = this.finder.value.trim();
      const found = Kindred.find(view, text);
      const [mine, nodes] = [new Set(found.workloads), new Set(found.nodes)];
      const near = view.edges.filter(({ source, target }) => mine.has(source) || mine.has(target));
      const partners = new Set(near.flatMap(({ source, target }) => [source, target]));
      for (const drawn of root.querySelectorAll(mine.size ? ".tagged" : ".picked, .partner")) {
        const own = places(drawn);
        const picked = drawn.classList.toggle("picked", own.some((w) => mine.has(w)));
        drawn.classList.toggle("partner", !picked && own.length === 1 && partners.has(own[0]));
      }
      for (const card of root.querySelectorAll(".node")) card.classList.toggle("chosen", nodes.has(Number(card.dataset.n)));
      root.classList.toggle("picking", mine.size > 0);
      root.classList.toggle("picking-one", mine.size === 1);
      this.panel.hidden = !text;
      Live.show(this.details, text && Kindred.details(view, this.scene, found));
      const names = { workloads: found.workloads.map((w) => view.workloads[w].key), nodes: found.nodes.map((n) => view.nodes[n].name) };
      root.dispatchEvent(new CustomEvent("pick", { detail: { text, ...names } }));
    }

    click({ target, detail }) {
      // The second half of a double click would undo the first, and the end of a drag is no click.
      if (detail > 1 || target === this.finder) return;
      if (target.matches(".link")) return this.lookUp(target.value);
      if (target.matches(".switch button")) return ((this.title = target.textContent), this.draw());
      if (this.panel.contains(target) || !getSelection().isCollapsed) return;
      const own = target.closest(".tally") ? [] : places(target.closest(".tagged"));
      const node = this.view.nodes[target.closest(".node")?.dataset.n];
      const name = own.length === 1 ? this.view.workloads[own[0]].key : (node?.name ?? "");
      this.lookUp(name === this.finder.value ? "" : name);
    }

    point({ target, clientX, clientY, pointerType }) {
      const { tip } = this;
      const lines = pointerType === "touch" ? [] : this.describe(target);
      tip.replaceChildren(...lines.map((line) => element("div", "", line)));
      tip.style.left = `${Math.max(Math.min(clientX + 14, innerWidth - tip.offsetWidth - 24), 0)}px`;
      tip.style.top = `${Math.min(clientY + 18, innerHeight - tip.offsetHeight - 8)}px`;
    }

    describe(target) {
      const { view } = this;
      const [drawn, card] = [target.closest(".tagged:not(.tally)"), target.closest(".node")];
      const [n, [w]] = [Number(card?.dataset.n), places(drawn)];
      const scene = card ? view.scenes.find(({ title }) => title === card.closest(".map").dataset.key) : this.scene;
      if (drawn?.dataset.e) {
        const [edge, local] = [view.edges[drawn.dataset.e], scene.local[drawn.dataset.e]];
        return [
          `${view.workloads[edge.source].label} \u2192 ${view.workloads[edge.target].label}`,
          `${percent(edge.share)} of all traffic, ${edge.origin}`,
          local ? `${percent(local[0])} stays on its node, ${percent(local[1])} in its zone` : "One end has no pods in the cluster",
        ];
      }
      const marks = scene.marks
        .filter(([at, of]) => at === n && (!drawn || of === w))
        .map(([, of, kind, load]) => `${view.workloads[of].label} is ${kind} here, with ${Kindred.times(load)} its share of calls`);
      if (!drawn) return card ? [...Kindred.describeNode(view, scene, n), ...marks] : [];
      const share = this.traffic[w] ? `Takes part in ${percent(this.traffic[w])} of all traffic` : "No known traffic";
      return [view.workloads[w].key, count(view.workloads[w].replicas, "replica"), share, ...marks];
    }
  }

  // `scene` is the place of the scene that the graph shows until the reader chooses another.
  const drawings = new WeakMap();
  Kindred.draw = (root, view, { scene = -1, prompt = "Find a workload or node" } = {}) => {
    if (!drawings.has(root)) drawings.set(root, new Drawing(root, prompt));
    const drawing = Object.assign(drawings.get(root), { view, first: scene });
    drawing.draw();
    return drawing;
  };
}
