// The framework grids: a click or an arrow key chooses a square, and its reason is shown below.
(() => {
  const reason = document.getElementById("reason");

  function choose(square) {
    const table = square.closest("table");
    const [framework, engine] = table.closest("details").dataset.sheet.split(",");
    const heads = [square.parentNode.cells[0], table.rows[0].cells[square.cellIndex]];
    for (const node of all(document, ".squares .chosen")) node.classList.remove("chosen");
    for (const node of [square, ...heads]) node.classList.add("chosen");
    for (const node of all(table, "[tabindex]")) if (node !== square) node.removeAttribute("tabindex");
    square.tabIndex = 0;
    const versions = [[framework, heads[0].textContent], [engine, heads[1].textContent]];
    const close = element("button", { className: "close", onclick: () => reason.replaceChildren() }, "Close");
    reason.replaceChildren(close, answers.ask(versions, [], answers.usual));
    square.focus();
    const covered = square.getBoundingClientRect().bottom + 24 - reason.getBoundingClientRect().top;
    if (covered > 0) scrollBy(0, covered);
  }

  for (const table of all(document, ".squares")) {
    table.querySelector("td").tabIndex = 0;
    table.addEventListener("click", (event) => event.target.matches("td") && choose(event.target));
    table.addEventListener("keydown", (event) => {
      if (event.key === "Escape") reason.replaceChildren();
      const step = event.key === "Enter" ? [0, 0] : STEPS[event.key];
      if (!step || event.altKey || event.metaKey) return;
      event.preventDefault();
      const next = table.rows[event.target.parentNode.rowIndex + step[0]]?.cells[event.target.cellIndex + step[1]];
      if (next?.matches("td")) choose(next);
    });
    // On a narrow screen, the newest releases are the ones in view.
    table.closest("details").addEventListener("toggle", () => { table.parentNode.scrollLeft = table.offsetWidth; });
  }
})();
