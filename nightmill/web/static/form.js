// A job's form: shows each file as it will be read, offers its columns, and places errors.
"use strict";

const form = document.getElementById("submission");
const complaint = document.getElementById("complaint");
const READING = ["encoding", "no_header", "sheet", "date_order", "decimal", "where", "join", "on", "type"];
const fieldOf = (name) => form.querySelector(`.field[data-name="${CSS.escape(name)}"]`);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const looks = new Map(); // for each table, the newest request to read it

// The message goes beside the first field that it names, and calls each by its label.
function complain(message, near) {
  let first;
  complaint.textContent = message.replace(/--([a-z][a-z-]*)/g, (option, name) => {
    const field = fieldOf(name.replaceAll("-", "_"));
    first ??= field;
    return field ? `“${field.dataset.label}”` : option;
  });
  const field = first ?? near;
  field ? field.lastElementChild.append(complaint) : form.querySelector(":scope > button").before(complaint);
  field?.closest("details")?.setAttribute("open", "");
  complaint.hidden = false;
  complaint.scrollIntoView({ block: "center" });
}

async function send(url) {
  for (const input of form.querySelectorAll("[type=file]")) {
    for (const file of input.files) {
      await file.slice(0, 1).arrayBuffer().catch(() => {
        input.value = "";
        throw new Error(`${file.name} has changed since you chose it. Choose it again as --${input.name}.`);
      });
    }
  }
  return ask(url, new FormData(form));
}

function offer(picker, columns) {
  const before = [...picker.querySelectorAll(":checked")].map((one) => one.value);
  const names = columns.map((column) => column.name);
  const same = (a, b) => a.toLowerCase() === b.toLowerCase();
  let chosen = names.filter((name) => [...before, ...JSON.parse(picker.dataset.chosen)].some((one) => same(one, name)));
  if (names.length) picker.dataset.chosen = "[]";
  if (!chosen.length && picker.dataset.like) {
    // Earlier alternatives are the better guesses.
    const found = picker.dataset.like.split(/\s+/).map((like) => names.filter((name) => new RegExp(like, "i").test(name)));
    chosen = found.find((some) => some.length) ?? [];
  }
  if (picker.tagName === "SELECT") {
    const none = new Option(picker.options[0].text.replace("Choose the file first", "Choose a column"), "");
    picker.replaceChildren(none, ...names.map((name) => new Option(name, name, false, name === chosen[0])));
    return;
  }
  picker.replaceChildren(...names.map((name) => {
    const label = make("label", { textContent: name });
    label.prepend(make("input", { type: "checkbox", name: picker.id, value: name, checked: chosen.includes(name) }));
    return label;
  }));
}

function preview(holder, found) {
  const table = make("table");
  const [names, roles] = [table.createTHead().insertRow(), table.tHead.insertRow()];
  for (const column of found.columns) {
    names.append(make("th", { textContent: column.name }));
    roles.append(make("td", { className: "muted", textContent: [column.role, column.unit].filter(Boolean).join(" in ") }));
  }
  const body = table.createTBody();
  for (const cells of found.first_rows) {
    const row = body.insertRow();
    cells.forEach((cell) => (row.insertCell().textContent = cell.slice(0, 40)));
  }
  const left = Object.entries(found.left_out).map(([why, count]) => ` Left out: ${why}, ${count}.`);
  const scroller = make("div", { className: "scroll" });
  scroller.append(table);
  holder.replaceChildren(make("p", { textContent: `${found.rows.toLocaleString("en")} rows.${left.join("")}` }), scroller);
}

async function look(holder) {
  const name = holder.dataset.preview;
  const isGiven = new FormData(form).getAll(name).some((one) => one.name || one.startsWith?.("source:"));
  if (!isGiven && !fieldOf(name).querySelector("[data-kept]")) return holder.replaceChildren();
  holder.replaceChildren(make("p", { className: "muted", textContent: "Reading…" }));
  const request = send(`/api/inspect?table=${name}`);
  looks.set(name, request);
  const found = await request.catch((error) => error);
  if (looks.get(name) !== request) return;
  if (found instanceof Error) {
    holder.replaceChildren();
    return complain(found.message, fieldOf(name));
  }
  complaint.hidden = true;
  preview(holder, found);
  form.querySelectorAll(`[data-columns-of="${name}"]`).forEach((picker) => offer(picker, found.columns));
}

function nameModel() {
  const name = form.querySelector("[data-models]")?.selectedOptions[0]?.dataset.modelName;
  if (name) form.elements.name.value = name;
}

form.addEventListener("change", ({ target }) => {
  if (target.matches("[data-models]")) nameModel();
  const holders = [...form.querySelectorAll("[data-preview]")];
  holders.filter((one) => READING.includes(target.name) || one.dataset.preview === target.name).forEach(look);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector(":scope > button");
  complaint.hidden = button.disabled = true;
  try {
    await Promise.allSettled(looks.values());
    location.assign(`/jobs/${(await send("/api/jobs")).id}`);
  } catch (error) {
    complain(error.message);
  }
  button.disabled = false;
});

nameModel();
form.querySelectorAll("[data-preview]").forEach(look);
