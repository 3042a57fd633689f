// What a page needs that follows a server: redraws that keep the reader's place, and polling that
// notices silence. It depends on no other script.
const Live = {};
{
  // Silence for this long is staleness. The second in which it is told must fit under 10 s.
  const SILENT_MS = 8000;
  const TIMEOUT_MS = 30000;

  const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

  const update = (old, fresh) => {
    if (old.isEqualNode(fresh)) return old;
    if (old instanceof Text) return Object.assign(old, { data: fresh.data });
    for (const name of old.getAttributeNames()) {
      if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      if (old.getAttribute(name) === value) continue;
      // The security policy admits styles only through the object model.
      if (name === "style") old.style.cssText = value;
      else old.setAttribute(name, value);
    }
    Live.show(old, [...fresh.childNodes]);
    return old;
  };

  // As `replaceChildren`, but what is there already is changed in place, so selections, focus and
  // scrolling survive. Siblings are matched by tag and `data-key`. Listeners are not carried over:
  // listen on the parent.
  Live.show = (parent, children) => {
    const standing = new Map();
    for (const node of [...parent.childNodes].reverse()) {
      if (!standing.has(identity(node))) standing.set(identity(node), []);
      standing.get(identity(node)).push(node);
    }
    const wanted = [children]
      .flat(Infinity)
      .filter(Boolean)
      .map((child) => (child instanceof Node ? child : new Text(child)))
      .map((fresh) => {
        const old = standing.get(identity(fresh))?.pop();
        return old ? update(old, fresh) : fresh;
      });
    for (const node of [...standing.values()].flat()) node.remove();
    let next = parent.firstChild;
    for (const node of wanted) {
      if (node === next) next = next.nextSibling;
      else parent.insertBefore(node, next);
    }
  };

  Live.ago = (ms) =>
    ms < 120e3 ? `${Math.round(ms / 1e3)} s ago` : ms < 7200e3 ? `${Math.round(ms / 60e3)} min ago` : `${Math.round(ms / 3600e3)} h ago`;

  // Awaits `ask(signal)` again and again while the tab is shown. After each, and every second, it
  // calls `tell({ error, silent, age })`: what the last one threw, whether none has ended well for
  // too long, and the milliseconds since one did. Returns a function that asks again at once.
  Live.follow = (ask, tell = () => {}, pause = () => 2000) => {
    let [answeredAt, error, due, resume] = [Date.now(), null, false, () => {}];
    const report = () => tell({ error, silent: Date.now() - answeredAt > SILENT_MS, age: Date.now() - answeredAt });
    const again = () => ((due = true), resume());
    const loop = async () => {
      for (let first = true; ; first = false) {
        due = false;
        try {
          if (first || !document.hidden) {
            await ask(AbortSignal.timeout(TIMEOUT_MS));
            [answeredAt, error] = [Date.now(), null];
          }
        } catch (thrown) {
          error = thrown;
        }
        report();
        if (!due) await new Promise((done) => setTimeout((resume = done), pause()));
      }
    };
    document.addEventListener("visibilitychange", again);
    setInterval(report, 1000);
    queueMicrotask(loop);
    return again;
  };
}
