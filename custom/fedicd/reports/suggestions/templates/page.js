
const language = document.documentElement.lang;
Object.assign(translations, JSON.parse(byId("messages").textContent)[language]);
// Only the note on show is in the document, so thousands of notes cost no layout.
const notes = Array.from(
  document.querySelectorAll('script[type="application/json"]:not(#messages)'),
  (record) => JSON.parse(record.textContent),
);
const LISTS = [...FILED, "question", "suggested", "others"];
const OPTIONS_SHOWN = 6;
const SCORE = new Intl.NumberFormat(language, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const view = new NoteView(byId("note"), (key) => choose(Number(key)));

let position = 0;
let chosen = null;
let buttons = [];

const listOf = (entry) => entry.role || (entry.suggested ? "suggested" : "others");
// A model of classes has no sheet, and its suggestion stands for one.
const isFiled = (note, entry) => (note.sheet ? FILED.includes(entry.role) : entry.suggested);

function say(words, { failed = false } = {}) {
  Object.assign(byId("status"), { textContent: words, className: failed ? "failed" : "" });
  byId("find").ariaInvalid = failed;
}

function remark(entry) {
  const { changes } = notes[position];
  if (entry.asked) {
    const { options } = entry.asked;
    const more = options.length > OPTIONS_SHOWN ? "…" : "";
    return `${question(entry.asked)} ${options.slice(0, OPTIONS_SHOWN).join(", ")}${more}`.trim();
  }
  if (entry.role) return arrival(changes, entry.code);
  if (entry.instead) return _("The more specific %(code)s is suggested.", { code: entry.instead });
  const change = changes.findLast(({ code, action }) => code === entry.code && action !== "added");
  return change && entry.suggested ? departure(change) : "";
}

function explanation(entry) {
  const said = remark(entry) || (entry.billable === false && _("Not billable."));
  return [view.quotes(entry.evidence) || _("No particular words"), said].filter(Boolean).join(". ");
}

// The evidence of the sheet's codes is underlined, and that of the chosen code is marked.
function mark(row) {
  const note = notes[position];
  chosen = row;
  for (const button of buttons) {
    button.ariaPressed = Number(button.dataset.row) === row;
    if (button.ariaPressed === "true") button.scrollIntoView({ block: "nearest" });
  }
  const entries = note.codes.flatMap((entry, own) =>
    isFiled(note, entry) || own === row ? [{ ...entry, key: String(own) }] : [],
  );
  view.draw(entries, row === null ? null : String(row));
}

function choose(row) {
  const entry = notes[position].codes[row];
  mark(row);
  buttons.find((button) => button.ariaPressed === "true").focus();
  say(`${entry.code}: ${explanation(entry)}`);
}

function stepThroughEvidence() {
  const [rank, count] = view.step(1);
  if (count) say(_("Evidence %(rank)s of %(count)s.", { rank: rank + 1, count }));
}

function stepThroughCodes(step) {
  const current = buttons.findIndex((button) => button.ariaPressed === "true");
  const next = buttons[Math.min(Math.max(current + step, 0), buttons.length - 1)];
  choose(Number(next.dataset.row));
}

function codeItem(entry, row) {
  const scored = entry.score !== null;
  const button = element(
    "button",
    { type: "button" },
    element("span", { className: "code" }, entry.code),
    element("bdi", { className: "title" }, visible(entry.description)),
    element("span", { className: "score" }, scored && SCORE.format(entry.score)),
    element("bdi", { className: "words" }, explanation(entry)),
    scored && element("meter", { value: entry.score, ariaHidden: "true" }),
  );
  button.dataset.row = row;
  button.addEventListener("click", () => (row === chosen ? stepThroughEvidence() : choose(row)));
  return element("li", {}, button);
}

function show(wanted) {
  position = Math.min(Math.max(Math.trunc(wanted) || 0, 0), notes.length - 1);
  const note = notes[position];
  view.show(note.text);
  const items = note.codes.map(codeItem);
  for (const list of LISTS) {
    const own = items.filter((item, row) => listOf(note.codes[row]) === list);
    byId(list).replaceChildren(...own);
    byId(list).hidden = byId(`${list}-heading`).hidden = !own.length;
  }
  buttons = [...byId("codes").querySelectorAll("button")];
  byId("none").hidden = note.codes.some((entry) => isFiled(note, entry));
  byId("suggested-title").textContent = note.sheet
    ? _("Suggested, and not on the sheet")
    : _("Suggested");
  byId("id").textContent = visible(note.id);
  byId("position").value = position + 1;
  byId("previous").ariaDisabled = position === 0;
  byId("next").ariaDisabled = position === notes.length - 1;
  say(_("Note %(number)s. Choose a code to see the words that led to it.", { number: position + 1 }));
  mark(null);
  byId("codes").scrollTop = 0;
  // The number and never the id, because the browser's history keeps it.
  history.replaceState(null, "", `#${position + 1}`);
}

function find(query) {
  if (!query) return;
  const { index, row, failure } = search(notes, position, query);
  if (failure) return say(failure, { failed: true });
  show(index);
  if (row === undefined) return;
  mark(row);
  say(_("Found by its code %(code)s.", { code: notes[index].codes[row].code }));
}

// A box keeps ← and → only while there is a caret to move. Enter leaves all its text selected.
const isEditing = (box) =>
  box.matches("input") && box.selectionEnd - box.selectionStart < box.value.length;

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.isComposing) return;
  const across = { ArrowLeft: -1, ArrowRight: 1 }[key];
  const down = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (key === "Enter" && target.matches("input")) {
    if (target === byId("find")) find(target.value.trim());
    else show(target.value - 1);
    target.select();
  } else if (across && !isEditing(target)) {
    show(position + across);
    if (target.matches("input")) target.select();
  } else if (down && buttons.length) {
    // Leaving the box of the number may open another note, with other codes.
    if (target.matches("input")) target.blur();
    if (buttons.length) stepThroughCodes(down);
  } else return;
  event.preventDefault();
});
byId("previous").addEventListener("click", () => show(position - 1));
byId("next").addEventListener("click", () => show(position + 1));
byId("position").addEventListener("change", ({ target }) => show(target.value - 1));
byId("position").addEventListener("click", ({ target }) => target.select());
addEventListener("hashchange", () => show(location.hash.slice(1) - 1));

byId("total").textContent = _("of %(total)s", { total: notes.length.toLocaleString(language) });
show(location.hash.slice(1) - 1);
