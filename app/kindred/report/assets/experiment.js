// The words and tables come ready from experiment_view.py. This lays them out beside the charts.
const byId = (id) => document.getElementById(id);
const aside = (...parts) => html("p", {class: "aside"}, ...parts);
const section = (name, title, ...parts) => html("section", {"data-key": name}, html("h2", {}, title), ...parts);
const ACROSS_TOPOLOGIES = /^(placement_rate|cpu_utilisation|local_node)$|\.(paths_up|pods_replaced)$/;
let drawn = null;
let chosenTopology = null;

function answerOf(name, {headline, details}) {
  return html("section", {"data-key": name, class: "answer"},
    html("h2", {}, headline), details.map((line) => html("p", {}, line)));
}

function tableOf(name, {title, header, rows, note}) {
  const side = (column) => ({class: column && header[column] !== "Answer" ? "number" : ""});
  const cell = ({text, margin, tone = ""}, column) =>
    html("td", side(column), html("span", {class: tone}, text), margin && html("small", {}, margin));
  const table = html("table", {},
    html("thead", {}, html("tr", {}, header.map((text, column) => html("th", side(column), text)))),
    html("tbody", {}, rows.map((cells) => html("tr", {}, cells.map(cell)))));
  return section(name, title, html("div", {class: "scroll", tabindex: 0}, table), note && aside(note));
}

function chartsOf(title, note, strategies, charts) {
  const keys = strategies.map(({name}, index) => html("span", {class: `key ${colour(index)}`}, name));
  return charts.some(Boolean) && section(title, title,
    html("div", {class: "legend"}, keys), html("div", {class: "charts"}, charts), aside(note));
}

function histogramsOf({measures}, {bins, strategies}) {
  const charts = Object.entries(bins).filter(([, edges]) => edges[0] < edges.at(-1)).map(([key, edges]) =>
    histogram(measures[key], edges, strategies.map(({name, measures}) => ({name, counts: measures[key].histogram}))));
  return chartsOf("How the iterations fell", "A taller bar is more iterations.", strategies, charts);
}

function curvesOf({measures}, {strategies, iterations}) {
  const curves = strategies.map((one) => one.curves), followed = strategies[0].curve_iterations;
  if (!curves.some((one) => one.arrivals?.length > 1)) return null;
  const charts = Object.keys(curves[0]).filter((key) => key !== "arrivals").map((key) =>
    lines(measures[key], curves.map((one) => one.arrivals.map((x, i) => [x, one[key][i]]))));
  const note = followed < iterations
    ? `Means of ${followed} of the ${iterations} iterations.`
    : "Means of all iterations. One that stopped keeps its last value, so each line ends at the table's mean.";
  return chartsOf("Through the run", note, strategies, charts);
}

function acrossTopologies({measures, topologies, search, decide_by}) {
  const chart = (measure, read) => dots(measure, topologies.map((one) => [one.name, one.strategies.map(read)]));
  const keys = Object.keys(measures).filter((key) => decide_by.includes(key) || ACROSS_TOPOLOGIES.test(key));
  return chartsOf("Across topologies", "A dot is a strategy's mean.", topologies[0].strategies, [
    search && chart({label: "Iterations that held", unit: "share"}, (one) => one.held),
    ...keys.map((key) => chart(measures[key], (one) => one.measures[key].mean)),
  ]);
}

function partsOf({results, view}) {
  const names = view.topologies.map((one) => one.name), cheapest = Object.values(results.cheapest ?? {});
  const name = [chosenTopology, names.find((one) => cheapest.includes(one))].find((one) => names.includes(one));
  const index = Math.max(names.indexOf(name), 0), topology = results.topologies[index];
  const options = names.map((one, i) => html("option", {"data-key": one, ...(i === index && {selected: ""})}, one));
  return [
    results.description && html("p", {"data-key": "description"}, results.description),
    aside(view.facts),
    view.answer && answerOf("cheapest", view.answer),
    view.overview && tableOf("overview", view.overview),
    names.length > 1 && html("label", {class: "topology"}, "Details of ", html("select", {}, options)),
    topology && [
      answerOf("answer", view.topologies[index].answer),
      view.topologies[index].tables.map((table, i, all) => tableOf(`table ${all.length - i}`, table)),
      curvesOf(results, topology),
      histogramsOf(results, topology),
    ],
    names.length > 1 && acrossTopologies(results),
  ];
}

function drawResults(data) {
  drawn = data;
  Live.show(byId("results"), data && partsOf(data));
}

byId("results").onchange = ({target}) => {
  chosenTopology = target.value;
  drawResults(drawn);
};
