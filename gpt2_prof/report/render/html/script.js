// Sorts, filters and chooses among what the page already holds. It computes no figure.
"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const MISSING = "–";
const menu = document.querySelector("nav details");

function sortBy(table, heading) {
  const isNumeric = heading.classList.contains("r");
  const was = heading.getAttribute("aria-sort");
  const descending = was ? was === "ascending" : isNumeric;
  for (const other of all("thead th", table)) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const cell = (row) => row.cells[heading.cellIndex];
  const hasValue = (row) => (isNumeric ? "number" in cell(row).dataset : cell(row).textContent !== MISSING);
  const compare = isNumeric
    ? (a, b) => cell(a).dataset.number - cell(b).dataset.number
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  const rows = [...table.tBodies[0].rows];
  const sorted = rows.filter(hasValue).sort((a, b) => (descending ? compare(b, a) : compare(a, b)));
  table.tBodies[0].append(...sorted, ...rows.filter((row) => !hasValue(row)));
}

function filterRows(panel) {
  const words = panel.querySelector("input").value.toLowerCase().split(/\s+/);
  const variant = panel.querySelector("select").value;
  for (const row of all("tbody tr", panel)) {
    const text = [...row.cells].map((cell) => `${cell.textContent} ${cell.title}`).join(" ").toLowerCase();
    const isOther = variant !== "" && row.dataset.variant !== variant;
    row.hidden = isOther || !words.every((word) => text.includes(word));
  }
}

function showPair(section) {
  const columns = all("select.side", section).map((select) => select.selectedIndex);
  const pair = [...columns].sort((a, b) => a - b).join(" ");
  for (const verdict of all("[data-pair]", section)) verdict.hidden = verdict.dataset.pair !== pair;
  for (const row of all("tr", section)) {
    const shown = columns.map((column) => row.querySelector(`[data-column="${column}"]`));
    for (const cell of all("[data-column]", row)) cell.hidden = !shown.includes(cell);
    row.append(...shown);
    row.hidden = shown.every((cell) => "missing" in cell.dataset);
    const bars = shown.flatMap((cell) => all(".bar", cell));
    const longest = Math.max(...bars.map((bar) => bar.dataset.ms));
    for (const bar of bars) bar.style.setProperty("--share", `${(100 * bar.dataset.ms) / longest}%`);
  }
  section.classList.toggle("with-counters", section.querySelector("[type=checkbox]").checked);
}

function showReading(file) {
  const chosen = file.querySelector("select").value;
  for (const shown of all("[data-reading]", file)) shown.hidden = shown.dataset.reading !== chosen;
}

// Gets a link's line ready, with the counters that it names. The browser then scrolls to it.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  const file = target?.closest(".file");
  if (!file) return;
  file.open = true;
  if (!target.dataset.shows) return;
  file.querySelector("select").value = target.dataset.shows;
  showReading(file);
}

// Left to itself, Chromium goes Back to the earlier link's target, even if the reader had scrolled on from there.
function follow(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link) return;
  menu.open = false;
  history.replaceState({ top: scrollY }, "");
  reveal(link.hash);
}

// Marks the menu's entry for the part that is being read. A phone shows its name in the bar.
function showPlace() {
  const links = all("nav a");
  const begun = (link) => document.getElementById(link.hash.slice(1)).getBoundingClientRect().top < innerHeight / 4;
  const current = links.filter(begun).pop();
  for (const link of links) link.ariaCurrent = link === current ? "location" : null;
  menu.querySelector("span").textContent = current?.textContent ?? "";
}

// A heading that is pinned would otherwise leave the screen as its part closes.
function keepInView(event) {
  const summary = event.target.closest(".panel[open] > summary");
  if (summary) scrollBy(0, summary.parentNode.getBoundingClientRect().top + summary.parentNode.clientTop - summary.getBoundingClientRect().top);
}

// For browsers that lack the style sheet's ::details-content.
function openForPrinting() {
  const closed = all("main details:not([open], .file, .folder)");
  for (const details of closed) details.open = true;
  addEventListener("afterprint", () => closed.forEach((details) => (details.open = false)), { once: true });
}

for (const table of all("table.sortable")) {
  for (const heading of all("thead th", table)) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(table, heading));
    heading.append(button);
  }
  const panel = table.closest("details");
  panel.addEventListener("input", () => filterRows(panel));
}
for (const section of all("#compare")) section.addEventListener("change", () => showPair(section));
for (const file of all(".file")) file.addEventListener("change", () => showReading(file));
for (const control of all("[data-needs-script]")) control.hidden = false;
document.addEventListener("click", follow);
document.addEventListener("click", keepInView);
addEventListener("scroll", showPlace, { passive: true });
addEventListener("hashchange", () => history.state && scrollTo(scrollX, history.state.top));
addEventListener("popstate", () => reveal(location.hash));
addEventListener("beforeprint", openForPrinting);
reveal(location.hash);
