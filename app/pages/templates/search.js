"use strict";
const rows = [...document.querySelectorAll("#rows tbody tr")];
// Without the headings, which every row has.
const texts = rows.map((row) =>
  [...row.querySelectorAll("td:first-child, dd")].map((part) => part.textContent).join(" ").toLowerCase());

document.getElementById("search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
  rows.forEach((row, n) => { row.hidden = !wanted.every((word) => texts[n].includes(word)); });
  const matches = rows.filter((row) => !row.hidden).length;
  document.getElementById("matches").textContent = `${wanted.length ? `${matches} of ` : ""}${rows.length} rows`;
});

// A link opens the card that it leads to. In a notebook's frame, following it would also load the notebook.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", (event) => {
    const target = document.getElementById(link.getAttribute("href").slice(1));
    target.open = true;
    if (location.protocol === "about:") {
      event.preventDefault();
      target.scrollIntoView();
    }
  });
}
