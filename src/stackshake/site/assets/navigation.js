// The keyboard: a grid is one tab stop and arrow keys move inside a table; Escape closes a cell.
(() => {
  const openCell = () => document.querySelector("article:target");
  let opener = null;

  function enterGridsAtFirstCell() {
    for (const grid of document.querySelectorAll(".grid")) {
      const first = grid.querySelector("tr:not([hidden]) td:not([hidden]) a");
      for (const link of grid.querySelectorAll("a")) link.tabIndex = link === first ? 0 : -1;
    }
  }

  function neighbour(link, [down, right]) {
    const rows = link.closest("tbody").rows;
    let row = link.closest("tr").sectionRowIndex, column = link.parentNode.cellIndex;
    for (let cell; (cell = rows[row += down]?.cells[column += right]);) {
      if (!cell.closest("[hidden]") && cell.querySelector("a")) return cell.querySelector("a");
    }
    return null;
  }

  function followHash() {
    document.querySelector("a[aria-current]")?.removeAttribute("aria-current");
    unfold(location.hash);
    const cell = openCell();
    if (!cell) return location.hash === "#close" && opener?.focus();
    const link = document.querySelector(`td a[href="#${CSS.escape(cell.id)}"]`);
    link.setAttribute("aria-current", "true");
    opener ??= link;
    cell.focus();
  }

  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (link) unfold(link.hash);
    if (link && !link.closest("article, nav")) opener = link;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && openCell()) location.hash = "close";
    if (!STEPS[event.key] || event.altKey || event.metaKey || !event.target.matches("td a")) return;
    const next = neighbour(event.target, STEPS[event.key]);
    if (!next) return;
    event.preventDefault();
    if (next.closest(".grid")) [event.target.tabIndex, next.tabIndex] = [-1, 0];
    next.focus();
  });
  document.addEventListener("filtered", enterGridsAtFirstCell);
  addEventListener("hashchange", followHash);
  addEventListener("load", followHash);
  enterGridsAtFirstCell();
})();
