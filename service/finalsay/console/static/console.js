// Progressive enhancement only: every page works without this file.

// A rejected form too large for a draft cookie is rendered in the POST response, which Back cannot
// reload. Replace that history entry with the page's GET URL.
const { canonicalUrl } = document.body.dataset;
if (canonicalUrl) history.replaceState(null, "", canonicalUrl);

for (const button of document.querySelectorAll("[data-print]")) {
  button.hidden = false;
  button.addEventListener("click", () => window.print());
}

// Fetch the overview's charts after the page has loaded. A failed fetch leaves its container empty.
for (const placeholder of document.querySelectorAll("[data-fill]")) {
  placeholder.setAttribute("aria-busy", "true");
  fetch(placeholder.dataset.fill, { redirect: "error" })
    .then(async (response) => {
      if (response.ok) placeholder.innerHTML = await response.text();
    })
    .finally(() => placeholder.removeAttribute("aria-busy"));
}
