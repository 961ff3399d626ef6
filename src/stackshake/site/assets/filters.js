// The filters, kept in the URL's query, and the answer to "will my versions work together?".
(() => {
  const form = document.getElementById("filters");
  const answer = document.getElementById("answer");
  const FIELDS = ["q", "server", "hardware", "verdict"];
  const MOST_CARDS = 4;
  // Joining words, and the parts of `doctor`'s version string that describe the machine.
  const FILLER = /(?<!\S)(and|with|on|\+|(accelerator|arch|driver)=\S*)(?!\S)/g;

  const installed = JSON.parse(document.getElementById("packages").textContent);
  const keyOf = (name) => {
    const key = name.toLowerCase().replace(/[-_.]+/g, "_").replace(/^py$/, "python");
    return answers.aliases.get(key) ?? key;
  };

  // `versions` has every package of the stack; a plain word is looked for only in its id and in what was loaded.
  function stackOf(node, section) {
    const id = node.dataset.stack;
    const loaded = node.dataset.versions.split(", ").filter(Boolean).map((item) => item.split(" "));
    const places = installed.stacks[section.id]?.[id] ?? [];
    const known = [...places.map((place) => installed.pins[place]), ...loaded];
    const versions = new Map(known.map(([name, version]) => [keyOf(name), (version ?? "").toLowerCase()]));
    return { id, versions, accelerator: section.dataset.accelerator, text: `${id} ${node.dataset.versions}`.toLowerCase() };
  }

  const sections = all(document, "section[data-accelerator]").map((node) => {
    const stacks = new Map(all(node, ":is(.stacks, .pairs) [data-stack]").map((n) => [n.dataset.stack, stackOf(n, node)]));
    const columns = all(node, ".grid thead [data-stack]");
    const cells = all(node, "td a").map((link) => {
      const row = link.closest("tr");
      const column = link.closest(".grid") ? columns[link.parentNode.cellIndex - 1] : link.closest("div[data-stack]");
      return { link, row, column, stack: row.dataset.stack, server: column?.dataset.stack, verdict: link.dataset.verdict };
    });
    return { node, stacks: [...stacks.values()], columns, cells };
  });

  const packages = new Set([...answers.keys, ...sections.flatMap((s) => s.stacks.flatMap((stack) => [...stack.versions.keys()]))]);
  const ids = new Set(sections.flatMap((s) => s.stacks.map((stack) => stack.id)));

  // "vLLM==0.11, torch2.8 numpy prod" gives two versions, a package of any version, and a word.
  function parse(text) {
    const wanted = [];
    const take = (whole, word, version) => {
      if (!packages.has(keyOf(word))) return whole;
      wanted.push([keyOf(word), version.replace(/\.$/, "")]);
      return " ";
    };
    const rest = text.toLowerCase().replace(FILLER, " ")
      .replace(/([a-z][\w.-]*)[\s=:]+v?(\d[\w.+]*)/g, take)
      .replace(/([a-z][a-z_-]*?)[\s=:-]*v?(\d[\w.+]*)/g, (whole, ...parts) => packages.has(keyOf(whole)) ? whole : take(whole, ...parts));
    const words = rest.split(/[\s,;]+/).filter((word) => /[^-]/.test(word));
    return { wanted, words, names: [...wanted.map(([name]) => name), ...words.map(keyOf).filter((name) => packages.has(name))] };
  }

  const fits = (have, want) => have !== undefined && `${have}.`.replace("+", ".").startsWith(`${want}.`.replace("+", "."));
  const magnitude = (version) =>
    (version.split("+")[0].match(/\d+/g) ?? []).slice(0, 3).reduce((sum, part, i) => sum + part * 100 ** (2 - i), 0);

  // The accelerator that the texts name, or else that of the chosen hardware, or else the usual one.
  function acceleratorOf(texts) {
    const named = texts.flatMap((text) => {
      const { names, words } = parse(text);
      return [...names, ...words, text.toLowerCase().match(/accelerator=(\w+)/)?.[1]];
    });
    const chosen = sections.find((s) => s.node.id === form.hardware.value)?.node.dataset.accelerator;
    return answers.acceleratorOf(named) || chosen || answers.usual;
  }

  // The ids that fit the text; where none does, the stacks of that accelerator that are nearest to its versions.
  function search(text, accelerator) {
    if (!text) return { ids, exact: true };
    if (ids.has(text)) return { ids: new Set([text]), exact: true };
    const { wanted, words } = parse(text);
    const stacks = sections.filter((s) => !form.hardware.value || s.node.id === form.hardware.value).flatMap((s) => s.stacks);
    const alike = stacks.filter((stack) => !stack.accelerator || stack.accelerator === accelerator);
    const leading = answers.core.find((key) => wanted.some(([name]) => name === key));
    const isNamed = (stack) => words.every((word) => word === stack.accelerator || stack.text.includes(word) || stack.versions.has(keyOf(word)));
    const found = (leading && alike.length ? alike : stacks)
      .filter((stack) => isNamed(stack) && wanted.every(([name, version]) => fits(stack.versions.get(name), version)));
    if (found.length) return { ids: new Set(found.map((stack) => stack.id)), exact: true };
    const named = alike.filter(isNamed);
    let pool = named.length || !wanted.length ? named : alike;
    // The package that pins the others decides first.
    for (const [name, version] of [...wanted].sort(([a], [b]) => (b === leading) - (a === leading))) {
      const distance = (have) => fits(have, version) ? -1 : Math.abs(magnitude(have) - magnitude(version));
      const having = pool.filter((stack) => stack.versions.has(name));
      if (!having.length && leading && name !== leading) continue;
      pool = having;
      const least = Math.min(...pool.map((stack) => distance(stack.versions.get(name))));
      pool = pool.filter((stack) => distance(stack.versions.get(name)) === least);
    }
    return { ids: new Set(pool.map((stack) => stack.id)), exact: false };
  }

  // Under each stack's name, the versions of the packages that were asked about and that it does not show already.
  function showAsked(section, names) {
    for (const note of all(section.node, ".asked")) note.remove();
    const byId = new Map(section.stacks.map((stack) => [stack.id, stack]));
    for (const row of all(section.node, ".stacks tbody tr")) {
      const shown = row.cells[0].querySelector("small").textContent.split(" · ").map((item) => keyOf(item.split(" ")[0]));
      const told = [...new Set(names)].filter((name) => !shown.includes(name))
        .map((name) => `${name.replace(/_/g, "-")} ${byId.get(row.dataset.stack).versions.get(name) ?? "absent"}`);
      if (told.length) row.cells[0].append(element("small", { className: "asked", textContent: told.join(" · ") }));
    }
  }

  function card(cell, section, names) {
    const box = element("div", { className: "card" });
    const name = cell.server ? `trainer ${cell.stack}, server ${cell.server}` : cell.stack;
    const gist = unfold(cell.link.hash).querySelector(".gist");
    box.append(element("a", { href: cell.link.getAttribute("href"), textContent: name }));
    const versions = [cell.row, cell.column].filter(Boolean).map((node) => node.dataset.versions);
    for (const textContent of [...versions, section.node.dataset.title]) box.append(element("small", { textContent }));
    const stacks = section.stacks.filter((stack) => [cell.stack, cell.server].includes(stack.id));
    const lacking = [...new Set(names)].filter((name) => !stacks.some((stack) => stack.versions.has(name)));
    if (lacking.length) box.append(element("b", {}, `This stack was run without ${lacking.join(" or ").replace(/_/g, "-")}.`));
    box.append(gist.cloneNode(true));
    return box;
  }

  // Under a filter, only the ranges of the packages that it names, and of their release if it gives one.
  function showRanges(filtered, names, releases) {
    for (const table of all(document, ".ranges")) {
      const key = table.dataset.grid.split(",")[0];
      const rows = all(table, ".row");
      const asked = rows.find((row) => row.dataset.releases.split(" ").includes(new Map(releases).get(key)));
      for (const row of rows) row.hidden = Boolean(asked) && row !== asked;
      for (const older of all(table, "details")) {
        older.hidden = Boolean(asked) && !older.contains(asked);
        older.open = older.contains(asked ?? null);
      }
      table.hidden = filtered && !names.includes(key);
    }
    document.getElementById("frameworks").hidden = !document.querySelector(".ranges:not([hidden])");
  }

  function apply() {
    const [mine, theirs, hardware, verdict] = FIELDS.map((name) => form[name].value.trim());
    const accelerator = acceleratorOf([mine, theirs]);
    const trainers = search(mine, accelerator), servers = search(theirs, accelerator);
    const names = [mine, theirs].flatMap((text) => ids.has(text) ? [] : parse(text).names);
    const found = [];
    let shown = 0;
    for (const section of sections) {
      showAsked(section, names);
      const rows = new Set(), columns = new Set();
      for (const cell of hardware && section.node.id !== hardware ? [] : section.cells) {
        const asked = cell.server
          ? trainers.ids.has(cell.stack) && servers.ids.has(cell.server)
          : (!mine && !theirs) || (mine && trainers.ids.has(cell.stack)) || (theirs && servers.ids.has(cell.stack));
        const kept = asked && (!verdict || cell.verdict === verdict);
        cell.link.classList.toggle("dimmed", !kept);
        if (!kept) continue;
        shown += 1;
        rows.add(cell.row);
        columns.add(cell.server);
        if (Boolean(cell.server) === Boolean(theirs)) found.push([cell, section]);
      }
      const gone = section.columns.map((column) => !columns.has(column.dataset.stack));
      for (const row of all(section.node, "tbody tr")) row.hidden = !rows.has(row);
      for (const row of all(section.node, ".grid tr")) gone.forEach((hide, i) => { row.cells[i + 1].hidden = hide; });
      for (const block of all(section.node, ".block")) block.hidden = !block.querySelector("tbody tr:not([hidden])");
      section.node.hidden = !rows.size;
    }
    const filtered = Boolean(mine || theirs || hardware || verdict);
    showRanges(filtered, names, answers.releases(ids.has(mine) ? [] : parse(mine).wanted, accelerator));
    for (const node of all(document, "#boundaries")) node.hidden = filtered;
    document.getElementById("measured").hidden = !shown;

    const [own, server] = [mine, theirs].map((text) => ids.has(text) ? [] : parse(text).wanted);
    const check = theirs && !server.length ? null : answers.ask(own, server, accelerator);
    const say = (text) => answer.append(element("p", { textContent: text }));
    answer.replaceChildren(...[check].filter(Boolean));
    for (const [text, result] of [[mine, trainers], [theirs, servers]]) {
      if (!result.exact) say(`“${text}” was not tested in these results.${result.ids.size ? " The closest tested stacks are shown below." : ""}`);
    }
    // Versions that break are not answered with another stack that works, nor with a second nearest set.
    const offered = !check?.matches(".unanswered") && check?.querySelector(".instead");
    const exact = trainers.exact && servers.exact;
    if (!shown) (exact || !check) && say("No cell fits these filters.");
    else if ((mine || theirs) && found.length > MOST_CARDS) say(`${found.length} results fit; see the tables, or give more versions.`);
    else if (theirs && !found.length) say(verdict ? "No pair fits these filters." : "These stacks were not run as a pair.");
    else if ((mine || theirs) && (exact || !check?.matches(".broken"))) answer.append(...found.map(([cell, section]) => card(cell, section, names)));
    if (exact && answer.querySelector(".card") && check?.matches(".unanswered")) answer.append(check);
    if (offered) for (const node of all(answer, ".card .nearest")) node.remove();
    document.dispatchEvent(new Event("filtered"));
  }

  function changed() {
    const url = new URL(location);
    url.search = new URLSearchParams(FIELDS.map((name) => [name, form[name].value]).filter(([, value]) => value));
    history.replaceState(null, "", url);
    apply();
  }

  function restore() {
    const query = new URLSearchParams(location.search);
    if (FIELDS.every((name) => form[name].value === (query.get(name) ?? ""))) return;
    for (const name of FIELDS) form[name].value = query.get(name) ?? "";
    apply();
    // A link to a question opens on its answer.
    document.getElementById("take").hidden = FIELDS.some((name) => form[name].value);
  }

  document.getElementById("stacks").append(...[...ids].map((id) => element("option", { value: id })));
  form.addEventListener("input", changed);
  form.addEventListener("reset", () => {
    document.getElementById("take").hidden = false;
    setTimeout(changed);
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("popstate", restore);
  form.hidden = false;
  restore();
})();
