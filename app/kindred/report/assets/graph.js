// The traffic graph. An edge's width is its share of traffic, its colour how much stays local.
{
  const WIDTH = 1120;
  const MAX_BOXES = 30;
  const MAX_VERTICES = 300;
  const MAX_LINKS = 1500;
  const MAX_LABELS = 45;
  const LABEL_LENGTH = 28;
  const HUBS = 14;
  const STILL_GOOD = 0.98;

  const svg = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children);
    return element;
  };

  // The heaviest edges, as far as they stay legible. The earlier choice stands while it is nearly
  // as good, so that measured weights do not shuffle the picture each time they waver.
  const choose = (view, ids, memory) => {
    const edges = view.edges.map((edge, index) => ({ ...edge, index, id: ids[index] }));
    const [ends, heaviest] = [new Set(), []];
    for (const edge of edges.sort((p, q) => q.share - p.share)) {
      const fresh = [edge.source, edge.target].filter((w) => !ends.has(w));
      if (ends.size + fresh.length > MAX_VERTICES || heaviest.length >= MAX_LINKS) continue;
      for (const w of fresh) ends.add(w);
      heaviest.push(edge);
    }
    const byId = new Map(edges.map((edge) => [edge.id, edge]));
    const earlier = memory.chosen?.map((id) => byId.get(id)).filter(Boolean) ?? [];
    const carried = (some) => some.reduce((sum, edge) => sum + edge.share, 0);
    const enough = heaviest.length < edges.length ? STILL_GOOD * carried(heaviest) : Infinity;
    const chosen = earlier.length === edges.length || carried(earlier) >= enough ? earlier : heaviest;
    memory.chosen = chosen.map((edge) => edge.id);
    const vertices = new Map();
    const vertex = (w) => vertices.get(w) ?? vertices.set(w, vertices.size).size - 1;
    const links = chosen.map((edge) => ({ ...edge, a: vertex(edge.source), b: vertex(edge.target) }));
    return { workloads: [...vertices.keys()], links };
  };

  const curve = (route) => {
    const way = Math.sign(route[1].x - route[0].x);
    // A call against the flow is drawn lower, clear of its opposite.
    const drop = way < 0 ? 8 : 0;
    let [x, y] = [route[0].x + way * route[0].half, route[0].y + drop];
    let path = `M${x},${y}`;
    for (const stop of route.slice(1)) {
      const last = stop === route.at(-1);
      const [toX, toY] = [stop.x - way * (stop.half + (last ? 9 : 0)), stop.y + (last ? drop : 0)];
      path += `C${(x + toX) / 2},${y} ${(x + toX) / 2},${toY} ${toX},${toY}`;
      [x, y] = [last ? toX : stop.x + way * stop.half, toY];
      path += `L${x},${y}`;
    }
    return { path, head: `M${x - way},${y - 5}l${way * 9},5l${-way * 9},5z` };
  };

  const box = ({ x, y, half }, [label, count]) => {
    const [left, width] = [x - half, 2 * half];
    return [
      svg("rect", { class: "box", x: left, y: y - 16, width, height: 32, rx: 7 }),
      svg("rect", { class: "mark", x: left + 9, y: y - 5, width: 10, height: 10, rx: 2 }),
      svg("text", { x: left + 25, y: y + 4.5 }, label),
      svg("text", { class: "count", x: left + width - 8, y: y + 4.5 }, count),
    ];
  };

  // Names the busiest vertices, wherever a name covers neither a dot nor another name. The first
  // few may cover a dot, since hubs sit where it is crowded.
  const labeller = (points, radii) => {
    const taken = points.map((p, v) => [p.x - radii[v], p.y - radii[v], 2 * radii[v], 2 * radii[v]]);
    const clearOf = (boxes) => ([x, y, w, h]) =>
      x > 0 &&
      x + w < WIDTH &&
      !boxes.some(([X, Y, W, H]) => x < X + W && X < x + w && y < Y + H && Y < y + h);
    return (v, text) => {
      const [{ x, y }, r] = [points[v], radii[v] + 2];
      const w = text.length * 6.1;
      const corners = [[x - w / 2, y - r - 12], [x - w / 2, y + r], [x + r, y - 6], [x - r - w, y - 6]];
      const [spots, names] = [corners.map((corner) => [...corner, w, 12]), taken.slice(points.length)];
      const spot = spots.find(clearOf(taken)) ?? (names.length < HUBS ? spots.find(clearOf(names)) : null);
      const shown = spot && taken.length < points.length + MAX_LABELS && taken.push(spot);
      const [left, top] = spot ?? corners[0];
      return svg("text", { class: shown ? "name" : "name spare", x: left + w / 2, y: top + 10 }, text);
    };
  };

  Kindred.graph = (view, scene, { tag, traffic, ids, memory }) => {
    const { workloads, links } = choose(view, ids, memory);
    const n = workloads.length;
    const drawn = workloads.map((w) => view.workloads[w]);
    const labels = Kindred.shortened(drawn.map(({ label }) => label), LABEL_LENGTH);
    const captions = drawn.map(({ replicas }, v) => [labels[v], replicas > 1 ? `\u00d7${replicas}` : ""]);
    const widths = captions.map((caption) => 42 + 7.5 * caption.join("").length);
    const small = n <= MAX_BOXES && links.length <= 3 * MAX_BOXES;
    const layout =
      (small && Kindred.layered(widths, links, WIDTH)) ||
      Kindred.kept(memory, "layout", memory.chosen, () => Kindred.organic(n, links, WIDTH));
    const { points, routes, boxes } = layout;
    // Boxes seldom fill the width, and a phone would open on the empty margin.
    const margin = boxes ? Math.max(Math.min(...points.map(({ x, half }) => Math.min(x, WIDTH - x) - half)) - 4, 0) : 0;
    const picture = svg("svg", {
      class: "graph",
      viewBox: `${margin} 0 ${WIDTH - 2 * margin} ${layout.height}`,
      role: "img",
      "aria-label": "Calls between workloads",
    });

    picture.style.setProperty("--filled", 1 - (2 * margin) / WIDTH);

    const shares = links.map((link) => link.share);
    const heaviest = Math.max(...shares);
    const widest = Math.min(2 * Math.sqrt(heaviest / Math.min(...shares)), boxes ? 6 : 10);
    const lines = links.map((link, i) => {
      const [from, to] = routes[i];
      const { path, head } = boxes
        ? curve(routes[i])
        : { path: `M${from.x},${from.y}L${to.x},${to.y}`, head: "" };
      const width = Math.max(widest * Math.sqrt(link.share / heaviest), boxes ? 1.2 : 0.7);
      const local = scene.local[link.index];
      const line = svg(
        "g",
        { class: `edge${width < 1 ? " light" : ""}${local?.[1] < 0.5 ? " far" : ""}`, "data-e": link.index },
        svg("path", { class: "reach", d: path }),
        svg("path", { class: "line", d: path, "stroke-width": width }),
        svg("path", { class: "head", d: head }),
      );
      line.style.color = Kindred.edgeColour(local);
      return tag(line, [link.source, link.target]);
    });
    picture.append(...[...lines].reverse());

    const busiest = Math.max(...workloads.map((w) => traffic[w]));
    const radii = workloads.map((w) => 3.5 + 10 * Math.sqrt(traffic[w] / busiest));
    const name = labeller(points, radii);
    workloads.forEach((w, v) => {
      const shapes = boxes
        ? box(points[v], captions[v])
        : [svg("circle", { class: "mark", cx: points[v].x, cy: points[v].y, r: radii[v] })];
      picture.append(tag(svg("g", { class: "vertex", "data-key": drawn[v].key }, ...shapes), [w]));
    });
    const byTraffic = [...workloads.entries()].sort(([, p], [, q]) => traffic[q] - traffic[p]);
    if (!boxes) picture.append(...byTraffic.map(([v, w]) => tag(name(v, labels[v]), [w])));
    return { picture, edges: links.length, vertices: n };
  };
}
