// Draws charts and runs look-ups from the JSON beside them. Users' text is only ever textContent.
"use strict";

function dataOf(element) {
  return JSON.parse(element.querySelector("script").textContent);
}

function showChart(holder) {
  const figures = dataOf(holder);
  const picker = holder.parentElement.querySelector("select");
  const draw = () => {
    const { data, layout } = figures[picker ? picker.selectedIndex : 0];
    Plotly.react(holder, data, layout, { displayModeBar: false, responsive: true });
    if (picker) picker.nextElementSibling.textContent = picker.selectedOptions[0].dataset.note;
  };
  picker?.addEventListener("change", draw);
  draw();
}

function showLookup(holder) {
  const entries = dataOf(holder);
  const [input, matches, body] = ["input", ".matches", "tbody"].map((s) => holder.querySelector(s));
  const choose = (button, rows) => {
    for (const other of matches.children) other.setAttribute("aria-pressed", other === button);
    body.replaceChildren();
    for (const row of rows) {
      const line = body.insertRow();
      for (const cell of row) line.insertCell().textContent = cell ?? "";
    }
  };
  const search = () => {
    const wanted = input.value.trim().toLowerCase();
    const found = entries.filter(([label]) => label.toLowerCase().includes(wanted));
    if (wanted) found.sort((a, b) => a[0].length - b[0].length);
    matches.replaceChildren(found.length ? "" : "Nothing matches.");
    body.replaceChildren();
    for (const [label, rows] of found.slice(0, 8)) {
      const button = Object.assign(document.createElement("button"), { className: "quiet", textContent: label });
      button.addEventListener("click", () => choose(button, rows));
      matches.append(button);
    }
    matches.firstElementChild?.click();
  };
  input.addEventListener("input", search);
  search();
}

function showAll() {
  document.querySelectorAll(".chart").forEach(showChart);
  document.querySelectorAll(".lookup").forEach(showLookup);
}

document.addEventListener("refreshed", showAll);
showAll();
