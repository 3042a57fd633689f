// Strings become text nodes, so nothing that a user wrote is ever read as markup.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(2).filter((child) => child));
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const COLOURS = 8;
const WIDTH = 360;
const colour = (index) => `s${index % COLOURS}${index >= COLOURS ? " dashed" : ""}`;
const short = (name, most) => name.length > most ? `${name.slice(0, 5)}\u2026${name.slice(6 - most)}` : name;

function shown(value, unit) {
  const digits = (most) => ({maximumFractionDigits: most});
  if (unit === "share") return `${(value * 100).toLocaleString("en", digits(1))}%`;
  if (unit === "dollars") return `$${value.toLocaleString("en", digits(value < 100 ? 2 : 0))}`;
  return value.toLocaleString("en", digits(2));
}

function ticks(low, high) {
  if (high <= low) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / 4));
  const step = [1, 2, 5, 10].map((times) => times * power).find((one) => (high - low) / one <= 5);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({length: Math.floor(high / step + 1e-9) - first + 1}, (_, i) => (first + i) * step + 0);
}

const scale = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);
const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);
const rule = (x1, x2, y) => svg("line", {class: "rule", x1, x2, y1: y, y2: y});

function figure(kind, title, height, ...parts) {
  const drawing = svg("svg", {viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": title}, ...parts);
  return html("figure", {class: kind, "data-key": title}, html("figcaption", {}, title), drawing);
}

// One strip for each strategy, over the same bins.
function histogram(measure, edges, series) {
  const left = 92, strip = 30, bottom = strip * series.length;
  const x = scale(edges[0], edges.at(-1), left, WIDTH - 12);
  const most = Math.max(...series.flatMap((one) => one.counts));
  const strips = series.map(({name, counts}, index) => {
    const base = strip * (index + 1);
    const bars = counts.map((count, bin) => {
      const height = Math.max((count / most) * (strip - 5), 1.5), from = x(edges[bin]);
      const width = Math.max(x(edges[bin + 1]) - from - 1, 1);
      const range = `${shown(edges[bin], measure.unit)} to ${shown(edges[bin + 1], measure.unit)}`;
      return count && svg("rect", {class: `bar ${colour(index)}`, x: from, y: base - height, width, height},
        svg("title", {}, `${name}: ${count} from ${range}`));
    });
    return [rule(left, WIDTH - 12, base), label(left - 6, base - 3, "end", short(name, 15)), ...bars];
  });
  const axis = ticks(edges[0], edges.at(-1)).map((at) => label(x(at), bottom + 14, "middle", shown(at, measure.unit)));
  return figure("histogram", measure.label, bottom + 18, strips, axis);
}

// Each series is a list of [x, y].
function lines(measure, series) {
  const left = 46, bottom = 140, points = series.flat();
  const xs = points.map((point) => point[0]);
  const [first, last] = [Math.min(...xs), Math.max(...xs)];
  const top = Math.max(...points.map((point) => point[1]));
  if (!top) return null;
  const x = scale(first, last, left, WIDTH - 12), y = scale(0, top, bottom, 8);
  const grid = ticks(0, top).map((at) => [
    rule(left, WIDTH - 12, y(at)), label(left - 6, y(at) + 3, "end", shown(at, measure.unit)),
  ]);
  const axis = ticks(first, last).map((at) => label(x(at), bottom + 14, "middle", shown(at)));
  // Earlier lines are wider, so that they still show where later ones lie on them.
  const paths = series.map((one, index) => svg("polyline", {
    class: `line ${colour(index)}`,
    "stroke-width": 1.4 + (series.length - 1 - index) * Math.min(1.3, 3 / series.length),
    points: one.map((point) => `${x(point[0])},${y(point[1])}`).join(" "),
  }));
  const caption = label((left + WIDTH) / 2, bottom + 28, "middle", "arrivals");
  return figure("lines", measure.label, bottom + 32, grid, axis, paths, caption);
}

// Each row is a name, and a value for each strategy.
function dots(measure, rows) {
  const left = 130, step = 4, strip = 12 + step * rows[0][1].length, bottom = strip * rows.length;
  const top = measure.unit === "share" ? 1 : Math.max(...rows.flatMap(([, values]) => values));
  const x = scale(0, top, left, WIDTH - 16);
  const strips = rows.map(([name, values], row) => [
    rule(left, WIDTH - 16, strip * (row + 1)),
    label(left - 8, strip * (row + 0.5) + 4, "end", short(name, 21)),
    ...values.map((value, index) => svg("circle",
      {class: `bar ${colour(index)}`, cx: x(value), cy: strip * row + 8 + step * index, r: 3.5},
      svg("title", {}, `${name}: ${shown(value, measure.unit)}`))),
  ]);
  const axis = ticks(0, top).map((at) => label(x(at), bottom + 14, "middle", shown(at, measure.unit)));
  return figure("dots", measure.label, bottom + 18, strips, axis);
}
