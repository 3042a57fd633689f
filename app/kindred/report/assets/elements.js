// Small helpers for the drawing scripts. Names only ever become text nodes.
{
  const HEAD = 5;

  const element = (Kindred.element = (tag, className = "", ...children) => {
    const made = document.createElement(tag);
    if (className) made.className = className;
    made.append(...children.flat());
    return made;
  });
  const keyed = (Kindred.keyed = (made, key) => (Object.assign(made.dataset, { key }), made));
  Kindred.aside = (text, tag = "span") => element(tag, "aside", text);
  Kindred.arrow = (from, to) => [element("bdi", "", from), " \u2192 ", element("bdi", "", to)];
  // A click on it looks `name` up.
  Kindred.link = (name, text = name) => Object.assign(element("button", "link", text), { value: name });

  Kindred.percent = (share) => (share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`);
  Kindred.times = (load) => `${load.toFixed(2)}x`;
  Kindred.number = (n) => n.toLocaleString("en");
  Kindred.count = (n, noun) => `${Kindred.number(n)} ${noun}${n === 1 ? "" : "s"}`;

  // A title that ends in a space heads a column of numbers. A cell is a node, a text or a list of
  // them. A row is known by its first cell from one redraw to the next.
  Kindred.table = (titles, rows) => {
    const row = (tag) => (contents) => {
      const cells = contents.map((content, i) => element(tag, titles[i].endsWith(" ") ? "number" : "", content));
      cells.forEach((cell, i) => (cell.dataset.title = titles[i].trim()));
      return keyed(element("tr", "", cells), cells[0].textContent);
    };
    return element("table", "stack", element("thead", "", row("th")(titles)), element("tbody", "", rows.map(row("td"))));
  };

  // The result of `make`, which is made again only when `input` differs.
  Kindred.kept = (memory, name, input, make) => {
    const signature = JSON.stringify(input);
    if (memory[name]?.signature !== signature) memory[name] = { signature, value: make() };
    return memory[name].value;
  };

  // Cuts each name to `length`, keeping the part that tells it from the others, or not at all.
  Kindred.shortened = (names, length) => {
    const shared = (a, b = "") => {
      let n = 0;
      while (n < a.length && a[n] === b[n]) n++;
      return n;
    };
    const cut = (name, differsAt) => {
      if (name.length <= length) return name;
      if (differsAt < length - 4) return `${name.slice(0, length - 1)}\u2026`;
      const room = length - HEAD - 1;
      const start = Math.max(differsAt - 2, HEAD);
      const rest = name.length - start <= room ? name.slice(-room) : `${name.slice(start, start + room - 1)}\u2026`;
      return `${name.slice(0, HEAD)}\u2026${rest}`;
    };
    const sorted = [...new Set(names)].sort();
    const [short, uses] = [new Map(), new Map()];
    sorted.forEach((name, i) => {
      const text = cut(name, Math.max(shared(name, sorted[i - 1]), shared(name, sorted[i + 1])));
      short.set(name, text);
      uses.set(text, (uses.get(text) ?? 0) + 1);
    });
    return names.map((name) => (uses.get(short.get(name)) > 1 ? name : short.get(name)));
  };
}
