// Progressive enhancement for the audit pages, which all work without this file.

// Fetch each slow finding, and insert it by importance into the overview's list for its status.
for (const placeholder of document.querySelectorAll("[data-finding]")) {
  placeholder.setAttribute("aria-busy", "true");
  fetch(placeholder.dataset.finding, { redirect: "error" })
    .then(async (response) => {
      if (!response.ok) return;
      const fragment = new DOMParser().parseFromString(await response.text(), "text/html");
      const findings = fragment.querySelectorAll("[data-importance]");
      for (const finding of findings) {
        const { status } = finding.closest("[data-status]").dataset;
        const list = document.querySelector(`[data-status="${status}"] .listed`);
        const { importance, catalogIndex } = finding.dataset;
        // The fragment's link has no ledger position. Keep one only if the reader asked for it.
        const link = finding.querySelector("a");
        const requested = new URLSearchParams(placeholder.querySelector("a").search);
        const url = new URL(link.getAttribute("href"), location.href);
        for (const [name, value] of requested) url.searchParams.set(name, value);
        link.href = url.pathname + url.search;
        const ranksLower = ({ dataset }) =>
          (importance - dataset.importance || dataset.catalogIndex - catalogIndex) > 0;
        list.insertBefore(finding, [...list.children].find(ranksLower) ?? null);
      }
      if (findings.length) placeholder.remove();
    })
    .finally(() => placeholder.removeAttribute("aria-busy"));
}

const collator = new Intl.Collator("en", { numeric: true });

// Return a number, a string, or null for a cell without a figure. Bounds give their midpoint.
function parseCellValue(cell) {
  const text = (cell.firstChild?.textContent ?? "").trim();
  if (/^(–|Unknown†*|)$/.test(text)) return null;
  const bounds = text.replaceAll("−", "-").replaceAll(",", "").split(" to ").map(parseFloat);
  return bounds.some(Number.isNaN) ? text : (bounds[0] + bounds.at(-1)) / 2;
}

function sortByColumn(header, rows) {
  const table = header.closest("table");
  const column = header.cellIndex;
  const sortOrder = header.getAttribute("aria-sort");
  const descending = sortOrder ? sortOrder === "ascending" : column > 0;
  // Unranked rows, such as months and age bands, sort by their original index instead of by name.
  const getRowKey = (row, index) => ("ranked" in table.dataset ? row.cells[0].textContent : index);
  const keyedRows = rows.map((row, index) => [
    column ? parseCellValue(row.cells[column]) : getRowKey(row, index),
    row,
  ]);
  keyedRows.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    const order = typeof a === "number" && typeof b === "number" ? a - b : collator.compare(a, b);
    return descending ? -order : order;
  });
  table.tBodies[0].append(...keyedRows.map(([, row]) => row));
  for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

for (const table of document.querySelectorAll("table.figures")) {
  const rows = [...table.tBodies[0].rows];
  for (const header of rows.length > 2 ? table.tHead.rows[0].cells : []) {
    const button = document.createElement("button");
    button.append(...header.childNodes);
    button.addEventListener("click", () => sortByColumn(header, rows));
    header.append(button);
  }
}
