"use strict";

// Only the note on show is in the document, so thousands of notes cost no layout.
const notes = Array.from(document.querySelectorAll('script[type="application/json"]'), (record) =>
  JSON.parse(record.textContent),
);
const byId = (id) => document.getElementById(id);
// Control characters, and those that reorder the text around them.
const HIDDEN = /[\0-\x08\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;
const FILED = ["principal", "diagnosis", "procedure"];
const LISTS = [...FILED, "question", "suggested", "others"];

let position = 0;
let characters = [];
let buttons = [];

function visible(text) {
  const name = (found) => found.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  return text.replace(/\r\n?|[\v\f]/g, "\n").replace(HIDDEN, (found) => `<U+${name(found)}>`);
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const words = (start, end) => visible(characters.slice(start, end).join(""));

function explanation(entry) {
  const quotes = entry.evidence.map(({ start, end }) => `“${words(start, end)}”`).join(", ");
  const found = quotes || "No particular words";
  const remarks = [entry.remark, entry.billable === false && !entry.remark && "Not billable."];
  return [found, remarks.filter(Boolean).join(" ")].filter(Boolean).join(". ");
}

const listOf = (entry) => entry.role || (entry.suggested ? "suggested" : "others");
// A model of classes has no sheet, and its suggestion stands for one.
const isFiled = (note, entry) => (note.sheet ? FILED.includes(entry.role) : entry.suggested);

// The evidence of the sheet's codes is underlined, and that of the chosen code is marked.
function drawText(chosen) {
  const spans = notes[position].codes.flatMap((entry, row) =>
    isFiled(notes[position], entry) || row === chosen
      ? entry.evidence.map((span, rank) => ({ ...span, row, rank }))
      : [],
  );
  const edges = new Set([0, characters.length, ...spans.flatMap((span) => [span.start, span.end])]);
  const cuts = [...edges].sort((a, b) => a - b);
  let strongest = null;
  const pieces = cuts.slice(1).map((end, index) => {
    const start = cuts[index];
    const covering = spans.filter((span) => span.start <= start && end <= span.end);
    if (!covering.length) return words(start, end);
    const own = covering.find((span) => span.row === chosen);
    const piece = element(own ? "mark" : "span", "", words(start, end));
    piece.dataset.row = (own ?? covering[0]).row;
    piece.title = notes[position].codes[piece.dataset.row].code;
    if (own?.rank === 0) strongest ??= piece;
    return piece;
  });
  byId("text").replaceChildren(...pieces);
  strongest?.scrollIntoView({ block: "center" });
}

function choose(row) {
  const entry = notes[position].codes[row];
  for (const button of buttons) {
    const chosen = Number(button.dataset.row) === row;
    button.setAttribute("aria-pressed", chosen);
    if (chosen) button.focus();
  }
  drawText(row);
  byId("status").textContent = `${entry.code}: ${explanation(entry)}`;
}

function codeItem(entry, row) {
  const button = element("button", "", "");
  const meter = Object.assign(element("meter", "", ""), { value: entry.score, ariaHidden: "true" });
  meter.hidden = entry.score === null;
  button.dataset.row = row;
  button.setAttribute("aria-pressed", false);
  button.append(
    element("span", "code", entry.code),
    element("bdi", "title", visible(entry.description)),
    element("span", "score", entry.score?.toFixed(2) ?? ""),
    element("bdi", "words", explanation(entry)),
    meter,
  );
  const item = element("li", "", "");
  item.append(button);
  return item;
}

function show(wanted) {
  position = Math.min(Math.max(Math.trunc(wanted) || 0, 0), notes.length - 1);
  const note = notes[position];
  // Offsets count code points, while a string's indexes count UTF-16 units.
  characters = Array.from(note.text);
  const items = note.codes.map(codeItem);
  for (const list of LISTS) {
    const own = items.filter((_, row) => listOf(note.codes[row]) === list);
    byId(list).replaceChildren(...own);
    byId(list).hidden = byId(`${list}-heading`).hidden = !own.length;
  }
  buttons = [...byId("codes").querySelectorAll("button")];
  byId("none").hidden = note.codes.some((entry) => isFiled(note, entry));
  byId("suggested-title").textContent = note.sheet ? "Suggested, and not on the sheet" : "Suggested";
  byId("id").textContent = visible(note.id);
  byId("position").value = position + 1;
  byId("previous").ariaDisabled = position === 0;
  byId("next").ariaDisabled = position === notes.length - 1;
  byId("status").textContent = `Note ${position + 1}. Choose a code to see the words that led to it.`;
  drawText(null);
  byId("note").scrollTop = byId("codes").scrollTop = 0;
  // The number and never the id, because the browser's history keeps it.
  history.replaceState(null, "", `#${position + 1}`);
}

function find(query) {
  const wanted = query.trim().toUpperCase();
  const onward = notes.map((_, step) => (position + 1 + step) % notes.length);
  const id = (index) => notes[index].id.toUpperCase();
  const suggests = (index) =>
    notes[index].codes.some(
      (entry) => (entry.suggested || FILED.includes(entry.role)) && entry.code.startsWith(wanted),
    );
  const found =
    onward.find((index) => id(index) === wanted) ??
    onward.find((index) => suggests(index) || id(index).includes(wanted));
  if (found === undefined) byId("status").textContent = "No note has that id or suggested code.";
  else show(found);
}

function stepThroughCodes(step) {
  const current = buttons.findIndex((button) => button.ariaPressed === "true");
  const next = buttons[Math.min(Math.max(current + step, 0), buttons.length - 1)];
  if (next) choose(Number(next.dataset.row));
}

document.querySelector("main").addEventListener("click", ({ target }) => {
  const owner = target.closest("[data-row]");
  // Redrawing would undo a selection that was made in order to copy it.
  const copying = byId("text").contains(target) && !getSelection().isCollapsed;
  if (owner && !copying) choose(Number(owner.dataset.row));
});
document.addEventListener("keydown", (event) => {
  const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (modified || event.target.matches("input")) return;
  const across = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const down = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (across) show(position + across);
  // With the focus on the note, these keys scroll it.
  else if (down && event.target !== byId("note")) stepThroughCodes(down);
  else return;
  event.preventDefault();
});
byId("previous").addEventListener("click", () => show(position - 1));
byId("next").addEventListener("click", () => show(position + 1));
byId("position").addEventListener("change", ({ target }) => show(target.value - 1));
byId("find").addEventListener("keydown", ({ key, target }) => key === "Enter" && find(target.value));
addEventListener("hashchange", () => show(location.hash.slice(1) - 1));

byId("total").textContent = notes.length.toLocaleString("en");
show(location.hash.slice(1) - 1);
