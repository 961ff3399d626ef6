// The answers of `stackshake check` that the page holds. They are looked up here, and never worked out.
const answers = (() => {
  const data = JSON.parse(document.getElementById("answers").textContent);
  const grids = Object.entries(data.grids).map(([name, grid]) => {
    const [keys, server = []] = name.split("/").map((side) => side.split(","));
    return { ...grid, keys, server };
  });
  const components = new Map(Object.entries(data.components));
  const aliases = new Map([...components].flatMap(([key, { aliases }]) => aliases.map((alias) => [alias, key])));
  const listed = (versions) => versions.map(([key, version]) => `${key.replace(/_/g, "-")} ${version}`).join(" ");

  // The accelerator that these words or keys name, if any does.
  const acceleratorOf = (names) => {
    const named = names.map((name) => data.accelerators.includes(name) ? name : components.get(name)?.accelerator);
    return named.find((name) => name && name !== data.usual) ?? named.find(Boolean);
  };

  // A series such as 2.9 stands for the release that another given one pins, or else for its newest.
  function releases(side, accelerator) {
    const typed = new Map(side.filter(([key]) => components.has(key)).map(([key, text]) => [key, text.split("+")[0].replace(/\.x$/, "")]));
    const meant = new Map([...typed].map(([key, version]) => [key, components.get(key).series[version] ?? version]));
    for (const key of data.core.filter((key) => (components.get(key).accelerator ?? data.usual) === accelerator)) {
      for (const [target, pin] of Object.entries(components.get(key).pins[meant.get(key)] ?? {})) {
        if (/^\d+\.\d+$/.test(typed.get(target)) && pin.startsWith(`${typed.get(target)}.`)) meant.set(target, pin);
      }
    }
    return [...meant];
  }

  // Each side is a list of [key, version]. Undefined unless the grid has a release for each of its keys.
  function find(grid, mine, theirs) {
    const pick = (keys, side) => keys.map((key) => [key, new Map(side).get(key)]);
    const own = pick(grid.keys, mine), server = pick(grid.server, theirs);
    const point = [...own, ...server].map(([, version]) => version);
    const places = point.map((version, i) => grid.axes[i].indexOf(version));
    if (places.includes(-1)) return undefined;
    const place = places.reduce((sum, index, i) => sum * grid.axes[i].length + index, 0);
    const [status, reasons, more, nearest] = data.answers[grid.points[place]];
    const fill = (text) => text.replace(/[①②]/g, (slot) => point["①②".indexOf(slot)]);
    return {
      status, more, own, server,
      reasons: reasons.map((number) => data.texts[number]).map(([label, text, failure]) => [label, fill(text), failure]),
      nearest: nearest.map((number) => data.texts[number]),
    };
  }

  function box(status, words, own, server) {
    const node = element("div", { className: "check" });
    node.dataset.status = status;
    node.classList.toggle("broken", data.breaking.includes(status));
    const sides = server.length ? `trainer ${listed(own)}, server ${listed(server)}` : listed(own);
    const badge = element("span", { className: `chip as-${status}`, textContent: `${data.statuses[status][0]} ${words}` });
    node.append(element("p", {}, badge, " ", element("b", {}, sides)), element("dl"));
    return node;
  }

  const row = (node, label, ...content) => node.lastChild.append(element("dt", {}, label), element("dd", {}, ...content));

  const breaks = (found) => data.breaking.includes(found.status);

  function command(node, own, server, label = "in a terminal") {
    const text = `stackshake check "${listed(own)}"${server.length ? ` --server "${listed(server)}"` : ""}`;
    row(node, label, element("code", { className: "command" }, text));
    return node;
  }

  const nearestOf = (found) => found.nearest.flatMap((text) => [", or ", element("b", { className: "instead" }, text)]).slice(1);

  function card(found) {
    const node = box(found.status, data.statuses[found.status][1], found.own, found.server);
    const options = nearestOf(found);
    if (options.length) row(node, "nearest", ...options, element("small", {}, " (no known break, which is not a pass)"));
    else if (breaks(found)) row(node, "nearest", "none was found among the indexed releases");
    for (const [label, text, failure] of found.reasons) row(node, data.bases[label] ?? label, text + (failure ? ` [${failure}]` : ""));
    if (found.more) row(node, "", `and ${found.more} more`);
    return command(node, found.own, found.server);
  }

  // The card for typed versions; none where they name no indexed package.
  function ask(typed, typedServer, accelerator) {
    const [mine, theirs] = [typed, typedServer].map((side) => releases(side, accelerator));
    const given = [...mine, ...theirs];
    const indexed = (key) => grids.flatMap((grid) => grid.axes.filter((_, i) => [...grid.keys, ...grid.server][i] === key)).flat();
    if (!mine.length || !given.some(([key]) => indexed(key).length)) return null;
    const isFor = (grid) => (acceleratorOf(grid.keys) ?? data.usual) === accelerator && !grid.server.length === !theirs.length;
    const held = grids.filter(isFor).map((grid) => find(grid, mine, theirs)).filter(Boolean);
    const whole = held.find((found) => found.own.length + found.server.length === given.length);
    if (whole) return card(whole);
    const parts = held.filter((found) => found.own.length + found.server.length > 1);
    const node = parts.some(breaks)
      ? box("breaks", "a part of it breaks", mine, theirs)
      : box("unknown", "not answered on this page: run the command below", mine, theirs);
    node.classList.add("unanswered");
    const absent = given.filter(([key, version]) => indexed(key).length && !indexed(key).includes(version));
    if (absent.length) row(node, "no data", listed(absent));
    for (const part of parts) {
      const query = new URLSearchParams({ q: listed(part.own), ...(theirs.length && { server: listed(part.server) }) });
      const name = [part.own, part.server].map(listed).filter(Boolean).join(", server ");
      row(node, "a part of it", element("a", { href: `?${query}` }, name), ` alone: ${data.statuses[part.status].join(" ")}`,
        ...(breaks(part) ? [element("br"), element("small", {}, part.reasons[0][1])] : []));
      if (part.nearest.length) row(node, "nearest for that part", ...nearestOf(part));
    }
    const word = accelerator === (acceleratorOf(given.map(([key]) => key)) ?? data.usual) ? [] : [["on", accelerator]];
    return command(node, [...mine, ...word], theirs, "for all of it");
  }

  return { ask, releases, acceleratorOf, aliases, keys: [...components.keys()], core: data.core, usual: data.usual };
})();
