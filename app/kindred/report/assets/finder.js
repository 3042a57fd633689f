// What a typed or clicked name stands for, and all that a view knows of it.
{
  const MAX_DESCRIBED = 3;
  const MAX_OFFERED = 60;

  const { element, keyed, aside, link, table, percent, count } = Kindred;

  // The places of the workloads and nodes that have this name, or else have it in theirs.
  Kindred.find = (view, text) => {
    // A Service's DNS name is NAME.NAMESPACE, perhaps with more after it.
    const wanted = text.trim().toLowerCase();
    const [, name, namespace] = /^([^./]+)\.([^./]+)(?:\.svc.*)?$/.exec(wanted) ?? [];
    const matching = (test) => ({
      workloads: [...view.workloads.keys()].filter((w) => {
        const { key, services } = view.workloads[w];
        return wanted && [key, ...services].some((one) => test(one.toLowerCase()));
      }),
      nodes: [...view.nodes.keys()].filter((n) => wanted && test(view.nodes[n].name.toLowerCase())),
    });
    const exact = matching((one) => [wanted, `${namespace}/${name}`].includes(one) || one.endsWith(`/${wanted}`));
    return exact.workloads.length + exact.nodes.length
      ? { ...exact, exact: true }
      : { ...matching((one) => one.includes(wanted)), exact: false };
  };

  const several = (name, label, pods) => link(name, pods > 1 ? `${label} \u00d7${pods}` : label);
  const line = (title, links) => element("p", "links", aside(title), links);

  const ofWorkload = (view, scene, w) => {
    const label = (one) => view.workloads[one].label;
    const homes = view.nodes.flatMap(({ name }, n) =>
      scene.pods[n].filter(([one]) => one === w).map(([, pods]) => several(name, name, pods)),
    );
    const rows = view.edges
      .map((edge, index) => ({ ...edge, local: scene.local[index] }))
      .filter((edge) => edge.source === w || edge.target === w)
      .sort((p, q) => q.share - p.share)
      .map(({ source, target, origin, share, local }) => {
        const stroke = element("i", "stroke");
        stroke.style.borderColor = Kindred.edgeColour(local);
        const stays = local?.map(percent) ?? ["", ""];
        return [[stroke, ...Kindred.arrow(label(source), label(target))], origin, percent(share), ...stays];
      });
    const titles = [count(rows.length, "call"), "Known as", "Of all traffic ", "On its node ", "In its zone "];
    return [
      element("h3", "", view.workloads[w].key),
      line(homes.length ? `On ${count(homes.length, "node")}:` : "On no node.", homes),
      rows.length ? element("div", "calls", table(titles, rows)) : aside("It has no known traffic.", "p"),
    ];
  };

  const ofNode = (view, scene, n) => {
    const { name, zone, closed } = view.nodes[n];
    const [cpu, memory] = scene.requested[n].map(percent);
    const tenants = scene.pods[n].map(([w, pods]) => several(view.workloads[w].key, view.workloads[w].label, pods));
    const facts = [zone, ...closed, `${cpu} of its CPU and ${memory} of its memory requested`];
    return [
      element("h3", "", name),
      aside(facts.filter(Boolean).join(", "), "p"),
      line(tenants.length ? "It holds:" : "It holds no pod.", tenants),
    ];
  };

  Kindred.details = (view, scene, { workloads, nodes }) => {
    const names = [...workloads.map((w) => view.workloads[w].key), ...nodes.map((n) => view.nodes[n].name)];
    if (!names.length) return aside("No workload or node has such a name.", "p");
    if (names.length > MAX_DESCRIBED) {
      const cut = names.length > MAX_OFFERED ? `. The first ${MAX_OFFERED}` : "";
      return line(`${count(names.length, "name")} match${cut}:`, names.slice(0, MAX_OFFERED).map((one) => link(one)));
    }
    const parts = [...workloads.map((w) => ofWorkload(view, scene, w)), ...nodes.map((n) => ofNode(view, scene, n))];
    return parts.map((part, i) => keyed(element("div", "", part), names[i]));
  };
}
