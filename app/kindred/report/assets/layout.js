const Kindred = {};

// Where the graph's vertices go. Vertices are 0..n-1 and links are {a, b}. Nothing is random, so
// the same graph always gives the same picture.
{
  const range = (n) => Array.from({ length: n }, (_, i) => i);
  const mean = (values) => values.reduce((sum, v) => sum + v, 0) / values.length;

  // Callers before callees. Of a cycle, one link points back.
  const callOrder = (n, links) => {
    const seen = new Set();
    const order = [];
    const visit = (v) => {
      if (seen.has(v)) return;
      seen.add(v);
      for (const link of links) if (link.a === v) visit(link.b);
      order.unshift(v);
    };
    const calledBy = (v) => links.filter((link) => link.b === v).length;
    range(n).sort((u, v) => calledBy(u) - calledBy(v)).forEach(visit);
    return order;
  };

  // Columns from left to right, for a small graph. A long link gets a lane in each column that it
  // passes. `widths` are those of the vertices' boxes. Returns null if the graph does not suit that.
  Kindred.layered = (widths, links, width) => {
    const n = widths.length;
    const order = callOrder(n, links);
    const spans = links.map(({ a, b }) => (order.indexOf(a) < order.indexOf(b) ? [a, b] : [b, a]));
    const slots = widths.map((wide) => ({ column: 0, size: 52, wide, near: [] }));
    for (const v of order) {
      for (const [a, b] of spans) {
        if (a === v) slots[b].column = Math.max(slots[b].column, slots[a].column + 1);
      }
    }
    const depth = Math.max(...slots.map((slot) => slot.column)) + 1;
    const points = [...slots];
    const routes = spans.map(([a, b], i) => {
      const route = [slots[a]];
      for (let column = slots[a].column + 1; column < slots[b].column; column++) {
        route.push({ column, size: 16, wide: 0, near: [] });
        slots.push(route.at(-1));
      }
      route.push(slots[b]);
      route.slice(1).forEach((slot, k) => {
        slot.near.push(route[k]);
        route[k].near.push(slot);
      });
      return a === links[i].a ? route : route.reverse();
    });

    const columns = range(depth).map((c) => slots.filter((slot) => slot.column === c));
    slots.forEach((slot, i) => (slot.y = i));
    for (let sweep = 0; sweep < 24; sweep++) {
      for (const column of sweep % 2 ? [...columns].reverse() : columns) {
        for (const slot of column) slot.wish = mean(slot.near.map((other) => other.y));
        column.sort((p, q) => p.wish - q.wish);
        let y = -Infinity;
        for (const slot of column) {
          slot.y = Math.max(slot.wish, y + slot.size / 2);
          y = slot.y + slot.size / 2;
        }
        const drift = mean(column.map((slot) => slot.y - slot.wish));
        for (const slot of column) slot.y -= drift;
      }
    }
    const top = Math.min(...slots.map((slot) => slot.y)) - 30;
    const wide = columns.map((column) => Math.max(...column.map((slot) => slot.wide)));
    const spare = width - mean(wide) * depth - 4;
    const gap = Math.min(spare / (depth - 1), 150);
    let left = 2 + (spare - gap * (depth - 1)) / 2;
    columns.forEach((column, c) => {
      const half = wide[c] / 2;
      for (const slot of column) Object.assign(slot, { x: left + half, y: slot.y - top, half });
      left += wide[c] + gap;
    });
    const height = Math.max(...slots.map((slot) => slot.y)) + 30;
    return gap < 30 || height > 1100 ? null : { points, routes, height, boxes: true };
  };

  const hopsFrom = (start, near) => {
    const hops = new Map([[start, 0]]);
    for (const [v, count] of hops) for (const u of near[v]) if (!hops.has(u)) hops.set(u, count + 1);
    return hops;
  };

  // Makes distances on the page follow hops in the graph (Zheng, Pawar and Goodman's descent).
  const relax = (part, near, points) => {
    let state = 1;
    const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
    const pairs = [];
    for (const v of part) {
      points[v] = { x: random(), y: random() };
      for (const [u, hops] of hopsFrom(v, near)) if (u < v) pairs.push([u, v, hops, random()]);
    }
    pairs.sort((p, q) => p[3] - q[3]);
    for (let rate = 50; rate > 0.02; rate *= 0.8) {
      for (const [u, v, hops] of pairs) {
        const gap = Math.hypot(points[u].x - points[v].x, points[u].y - points[v].y);
        pull(points[u], points[v], (Math.min(rate / hops ** 2, 1) * (gap - hops)) / 2);
      }
    }
    // The long axis is turned to lie across the page.
    const own = part.map((v) => points[v]);
    const [x0, y0] = [mean(own.map((p) => p.x)), mean(own.map((p) => p.y))];
    const across = mean(own.map((p) => (p.x - x0) ** 2 - (p.y - y0) ** 2));
    const angle = Math.atan2(2 * mean(own.map((p) => (p.x - x0) * (p.y - y0))), across) / 2;
    const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
    for (const p of own) [p.x, p.y] = [p.x * cos + p.y * sin, p.y * cos - p.x * sin];
    return own;
  };

  const pull = (p, q, amount) => {
    const [dx, dy] = [p.x - q.x || 1e-6, p.y - q.y];
    const step = amount / Math.hypot(dx, dy);
    p.x -= dx * step;
    p.y -= dy * step;
    q.x += dx * step;
    q.y += dy * step;
  };

  const extent = (own, axis) => {
    const values = own.map((p) => p[axis]);
    const low = Math.min(...values);
    return [low, Math.max(...values) - low];
  };

  // For a large graph: each connected part on its own, the largest first, set in rows.
  Kindred.organic = (n, links, width) => {
    const near = range(n).map(() => []);
    for (const { a, b } of links) {
      near[a].push(b);
      near[b].push(a);
    }
    const points = [];
    const parts = [];
    for (const v of range(n)) {
      if (!points[v]) parts.push(relax([...hopsFrom(v, near).keys()], near, points));
    }
    let [left, top, rowHeight] = [0, 0, 0];
    for (const own of parts.sort((p, q) => q.length - p.length)) {
      const hop = own.length > n / 3 ? 170 : n > 60 ? 30 : 60;
      const scaleX = Math.min(hop * 1.5, (width - 160) / extent(own, "x")[1]);
      const scaleY = Math.min(hop, 700 / extent(own, "y")[1]);
      for (const p of own) [p.x, p.y] = [p.x * scaleX, p.y * scaleY];
      for (let round = 0; round < 12; round++) {
        own.forEach((p, i) => {
          for (const q of own.slice(0, i)) {
            const gap = Math.hypot(p.x - q.x, p.y - q.y);
            if (gap < 28) pull(p, q, (gap - 28) / 2);
          }
        });
      }
      const [[x0, w], [y0, h]] = [extent(own, "x"), extent(own, "y")];
      if (left && left + w + 80 > width) [left, top, rowHeight] = [0, top + rowHeight, 0];
      const margin = !left && own.length > n / 3 ? (width - w) / 2 : 40;
      for (const p of own) [p.x, p.y] = [p.x - x0 + left + margin, p.y - y0 + top + 34];
      left += w + 2 * margin;
      rowHeight = Math.max(rowHeight, h + 62);
    }
    const routes = links.map(({ a, b }) => [points[a], points[b]]);
    return { points, routes, height: top + rowHeight + 8 };
  };
}
