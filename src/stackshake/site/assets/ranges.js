// A range shows the reason for its newest release below the ranges, and a line to install has a button to copy it.
(() => {
  const reason = document.getElementById("reason");

  document.getElementById("frameworks").addEventListener("click", (event) => {
    const range = event.target.closest("a.range");
    if (!range || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const words = new URLSearchParams(range.search).get("q").split(" ");
    document.querySelector(".range[aria-current]")?.removeAttribute("aria-current");
    range.setAttribute("aria-current", "true");
    const close = element("button", { className: "close", onclick: () => reason.replaceChildren() }, "Close");
    reason.replaceChildren(close, answers.ask([words.slice(0, 2), words.slice(2)], [], answers.usual));
    const covered = range.getBoundingClientRect().bottom + 24 - reason.getBoundingClientRect().top;
    if (covered > 0) scrollBy(0, covered);
  });
  document.addEventListener("keydown", (event) => event.key === "Escape" && reason.replaceChildren());

  // On a phone, one framework fills the screen.
  if (matchMedia("(max-width: 44rem)").matches) for (const node of all(document, ".framework").slice(1)) node.open = false;

  for (const line of all(document, "#take .line")) {
    const button = element("button", {}, "Copy");
    button.onclick = async () => {
      getSelection().selectAllChildren(line.firstChild);
      // Without a clipboard, as over plain HTTP, the line is left selected.
      const copied = await navigator.clipboard?.writeText(line.firstChild.textContent).then(() => true, () => false);
      button.textContent = copied ? "Copied" : "Selected";
    };
    line.append(button);
  }
})();
