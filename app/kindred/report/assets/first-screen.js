// Kindred.firstScreen(value) draws a FirstScreen (see first_screen.py) as report.html does.
Kindred.firstScreen = (screen) => {
  const { element } = Kindred;
  const plain = (tag) => (content) => element(tag, "", content);
  const part = (className, title, ...body) => element("section", className, plain("h3")(title), ...body);
  const known = ({ label, share, text, little }) => {
    const bar = Object.assign(element("progress"), { value: share });
    return element("div", little ? "little" : "enough", plain("b")(label), plain("span")(text), bar);
  };
  const row = (cells, i) => element("tr", "", ...cells.map(plain(i ? "td" : "th")));
  const typed = (text) => text.split("`").map((piece, i) => (i % 2 ? plain("kbd")(piece) : piece));
  const step = ({ title, text, command }) =>
    element("li", "", plain("b")(`${title}. `), ...typed(text), command && plain("code")(command));
  const fact = ({ title, value, text, alarming }) =>
    part(alarming ? "alert" : "calm", title, plain("b")(value), plain("p")(text));
  const verdict = element(
    "div",
    "",
    element("h2", screen.tone, screen.headline),
    ...screen.details.map(plain("p")),
    ...screen.alerts.map((line) => element("p", "worse", line)),
  );
  const rows = element("tbody", "", ...screen.split.map(row));
  return element(
    "div",
    "first-screen",
    element("section", "verdict", verdict, element("div", "known", ...screen.known.map(known))),
    element(
      "div",
      "columns",
      screen.split.length ? part("split", "Where it comes from", plain("table")(rows)) : "",
      screen.steps.length ? part("steps", "What to do", element("ol", "", ...screen.steps.map(step))) : "",
    ),
    element("div", "facts", ...screen.facts.map(fact)),
    element("p", "aside", screen.prices),
  );
};
