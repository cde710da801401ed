
// The note's page: its state, how that is drawn, and what each key and button does.
const data = JSON.parse(byId("data").textContent);
Object.assign(translations, data.messages);

const titles = { ...data.titles };
for (const own of data.prediction?.sheet.entries ?? []) titles[own.code] ??= own.description;
let standing = data;
let sheet = data.sheet;
let rows = [];
let chosen = null;
let doubts = [];
let afterSaving = null;
const undone = [];
const done = [];

const view = new NoteView(byId("note"), (key) => key !== "words" && choose(key));
const words = new Words(data.text, view, drawWords);
const picker = new Picker();
const saver = new Saver(data.number, data.version, { kept, delayed, refused });

const current = () => rows.find((row) => row.key === chosen);
// The sheet is closed from the moment that its signature is sent.
let changingState = false;
const isEditable = () => standing.state !== "signed" && !changingState;
const say = (text) => (byId("status").textContent = text);

function warn(...parts) {
  byId("alert").replaceChildren(...parts.filter(Boolean));
  byId("alert").hidden = !parts.length;
}

function visibleRows() {
  return rows.filter((row) => byId(row.group).closest("details")?.open ?? true);
}

function draw({ focus = true, evidence = true } = {}) {
  const place = visibleRows().findIndex((row) => row.key === chosen);
  rows = rowsOf(sheet).filter((row) => row.group !== "questions" || standing.state !== "signed");
  const shown = visibleRows();
  if (!shown.includes(current())) chosen = shown[Math.min(Math.max(place, 0), shown.length - 1)]?.key;
  const hadFocus = document.activeElement.closest(".rows");
  const look = { sheet, doubts, titles, view, editable: isEditable() };
  for (const list of document.querySelectorAll(".rows")) {
    const own = rows.filter((row) => row.group === list.id);
    list.replaceChildren(...own.map((row) => rowElement(row, row.key === chosen, look)));
    const group = list.closest(".group");
    group.querySelector(".count").textContent = own.length;
    group.hidden = !own.length && !group.classList.contains("always");
  }
  drawStanding();
  if (evidence) drawEvidence();
  if (focus || hadFocus) {
    const head = document.querySelector(".row[aria-current=true]") ?? byId("sign");
    head.focus({ preventScroll: true });
    if (focus) head.parentElement.scrollIntoView({ block: "nearest" });
  }
}

function drawStanding() {
  const signed = standing.state === "signed";
  const by = { name: standing.editor, time: moments.format(standing.edited * 1000) };
  const states = {
    new: _("New"),
    draft: _("Draft"),
    signed: standing.editor ? _("Signed by %(name)s, %(time)s", by) : _("Came coded"),
  };
  Object.assign(byId("state"), { textContent: states[standing.state], className: `tag ${standing.state}` });
  byId("sign").firstChild.textContent = signed ? _("Reopen") : _("Sign");
  byId("sign").disabled = signed && !standing.mayReopen;
  byId("sign").classList.toggle("main", !signed);
  byId("next").classList.toggle("main", signed);
  byId("undo").disabled = !done.length || !isEditable();
  byId("redo").hidden = !undone.length || !isEditable();
  for (const button of document.querySelectorAll(".edits")) button.hidden = !isEditable();
  const general = doubts.filter((own) => !own.code);
  byId("doubts").replaceChildren(...general.map((own) => element("p", { className: "doubt" }, `⚠ ${own.message}`)));
  byId("history").replaceChildren(...standing.history.map(historyElement).reverse());
  byId("history-group").hidden = !standing.history.length;
}

function drawEvidence() {
  const entries = rows.filter((row) => isOnSheet(row) || row.key === chosen);
  if (words.typed && words.span) view.draw([...entries, { key: "words", code: "", evidence: words.spans }], "words");
  else view.draw(entries, chosen);
}

function drawWords(redraws) {
  if (redraws) drawEvidence();
  const row = current();
  byId("with-words").hidden = !words.span || !isEditable();
  byId("as-evidence").hidden = !isOnSheet(row);
  byId("as-evidence").firstChild.textContent = _("Evidence for %(code)s", { code: row?.code });
  const count = words.typed ? _("Found: %(count)s", { count: words.spans.length }) : "";
  byId("found").textContent = byId("find").value ? count : "";
}

function choose(key) {
  chosen = key;
  // Redrawing the note would end the selection that is about to become this code's evidence.
  draw({ evidence: words.typed || !words.span });
  drawWords(false);
}

function edit(change, next = chosen) {
  if (!isEditable()) return;
  const edited = structuredClone(sheet);
  change(edited);
  if (!same(edited, sheet)) {
    done.push({ sheet, chosen });
    undone.length = 0;
    save(edited);
  }
  chosen = next;
  draw();
}

function save(edited) {
  sheet = edited;
  warn();
  say(_("Saving…"));
  saver.send("saved", sheet);
}

function travel(from, to) {
  if (!from.length || !isEditable()) return;
  to.push({ sheet, chosen });
  const earlier = from.pop();
  chosen = earlier.chosen;
  save(earlier.sheet);
  draw();
}

function kept(change, answer) {
  const signed = change.action === "signed";
  const last = answer.history.at(-1);
  const state = signed ? "signed" : "draft";
  standing = { state, editor: last.user, edited: last.at, history: answer.history, mayReopen: true };
  const before = doubts;
  doubts = answer.doubts ?? doubts;
  warn();
  if (saver.busy) return;
  changingState = false;
  if (signed) linesOf(sheet).forEach((line) => (line.accepted = true));
  const fresh = doubts.filter((own) => !before.some((old) => same(old, own)));
  say([signed ? _("Signed.") : _("Saved."), ...fresh.slice(0, 1).map((own) => own.message)].join(" "));
  if (change.action !== "saved" || !same(before, doubts)) draw({ focus: change.action === "reopened", evidence: false });
  else drawStanding();
  if (signed) byId("next").focus();
  afterSaving?.();
}

function delayed(error) {
  say(_("Not saved yet."));
  const again = element("a", { href: "/sign-in", target: "_blank" }, _("Sign in again, in a new tab."));
  if (error.status === 401) warn(_("Your session has ended. Your changes wait on this page."), " ", again);
  else if (error.status === 404) warn(error.message);
  else warn(error.message, " ", _("Keep this page open: your changes are saved once that passes."));
}

function refused(error, stored, lost) {
  Object.assign(titles, stored.titles);
  [standing, sheet, afterSaving, changingState] = [stored, stored.sheet, null, false];
  done.length = undone.length = 0;
  const values = { name: stored.editor, codes: linesOf(lost).map((line) => line.code).join(" ") };
  const conflict = _("%(name)s changed this sheet meanwhile, and this is their version. Yours was not saved. It had: %(codes)s", values);
  warn(error.status === 409 && stored.editor ? conflict : error.message);
  say(_("Not saved."));
  draw();
  check();
}

async function check() {
  const version = saver.version;
  const found = await ask(`/notes/${data.number}/doubts`).catch(() => null);
  if (!found || version !== saver.version || same(found, doubts)) return;
  doubts = found;
  draw({ focus: false, evidence: false });
}

const groupOf = (kind) => (kind === "diagnosis" ? "diagnoses" : "procedures");

// `change` gets the sheet, the kind and the code.
function pick(request, change) {
  if (!isEditable()) return;
  const chosenCode = (kind, { code, title }) => {
    titles[code] = title;
    words.clear();
    edit((own) => change(own, kind, code), `${groupOf(kind)} ${code}`);
  };
  picker.open({ ...request, done: chosenCode });
}

function addCode(kind) {
  const span = words.span;
  const quote = span && view.words(span).replace(/\s+/g, " ").slice(0, 300);
  const title = span ? _("A code for “%(words)s”", { words: quote }) : _("Add a code");
  pick({ title, kind, words: quote, eitherKind: true }, (own, chosenKind, code) => {
    edits.add(own, chosenKind, code, span ? [span] : []);
  });
}

function answer(row) {
  const first = row.options.length ? { codes: row.options } : { siblings_of: row.code };
  const listed = ["code_first", "principal"].includes(row.about) ? {} : first;
  pick({ title: `${row.code}: ${row.remark}`, kind: row.kind, first: listed }, (own, kind, code) => {
    if (row.about === "side") edits.replace(own, kind, row.code, code);
    else edits.add(own, kind, code, row.about === "code_first" ? [] : row.evidence);
    const leads = row.about === "principal" || (row.about === "code_first" && own.principal === row.code);
    if (leads) edits.makePrincipal(own, code);
    edits.answer(own, row.place);
  });
}

function neighbour(by) {
  const shown = visibleRows();
  return (shown[shown.indexOf(current()) + by] ?? current())?.key;
}

async function copy(codes) {
  const copied = await navigator.clipboard?.writeText(codes.join("\n")).then(() => true, () => false);
  say(copied ? _("Copied: %(codes)s", { codes: codes.join(" ") }) : _("The browser does not allow copying."));
}

function toggle(id) {
  const details = byId(id).closest("details");
  details.open = !details.open;
  if (id === "history") return details.scrollIntoView({ block: "nearest" });
  chosen = (details.open && rows.find((row) => row.group === id)?.key) || chosen;
  draw();
}

function changeState(action) {
  changingState = true;
  say(_("Saving…"));
  saver.send(action, sheet);
}

function confirmSigning() {
  const unreviewed = linesOf(sheet).filter((line) => !line.accepted).map((line) => line.code);
  const remarks = [
    ...doubts.map((own) => `⚠ ${own.message}`),
    ...rows.filter((row) => row.group === "questions").map((row) => `${row.code}: ${row.remark}`),
    unreviewed.length && _("Signing accepts the codes not yet reviewed: %(codes)s", { codes: unreviewed.join(" ") }),
  ].filter(Boolean);
  if (!remarks.length) return changeState("signed");
  byId("remarks").replaceChildren(...remarks.map((text) => element("li", {}, text)));
  byId("signing").showModal();
}

// So that what follows has the rules' word on the last edit, and leaves nothing unsaved.
function onceSaved(then) {
  afterSaving = () => {
    afterSaving = null;
    then();
  };
  if (!saver.busy) afterSaving();
}

function stepEvidence(by) {
  const [rank, count] = view.step(by);
  say(count ? _("Evidence %(rank)s of %(count)s", { rank: rank + 1, count }) : _("This code has no evidence."));
}

const setPresence = (row, present) => edit((own) => (lineOf(own, row.code).present = present));

// Each gets the chosen row, which there may not be.
const actions = {
  down: () => choose(neighbour(1)),
  up: () => choose(neighbour(-1)),
  laterEvidence: () => stepEvidence(1),
  earlierEvidence: () => stepEvidence(-1),
  pageDown: () => byId("note").scrollBy(0, 0.8 * byId("note").clientHeight),
  pageUp: () => byId("note").scrollBy(0, -0.8 * byId("note").clientHeight),
  accept(row) {
    if (row?.group === "questions") answer(row);
    else if (isOnSheet(row)) edit((own) => (lineOf(own, row.code).accepted = true), neighbour(1));
    else if (row) {
      titles[row.code] ||= row.description;
      edit((own) => edits.add(own, row.kind, row.code, row.evidence), `${groupOf(row.kind)} ${row.code}`);
    }
  },
  reject(row) {
    if (row?.group === "questions") edit((own) => edits.answer(own, row.place));
    else if (isOnSheet(row)) edit((own) => edits.remove(own, row.kind, row.code));
  },
  replace(row) {
    if (!isOnSheet(row)) return;
    const request = { title: _("Replace %(code)s", row), kind: row.kind, first: { siblings_of: row.code } };
    pick(request, (own, kind, code) => edits.replace(own, kind, row.code, code));
  },
  principal(row) {
    if (row?.group !== "diagnoses") return;
    const asked = rows.filter((own) => own.about === "principal");
    edit((own) => {
      edits.makePrincipal(own, row.code);
      for (const { place } of asked) edits.answer(own, place);
    });
  },
  presence(row) {
    if (row?.group !== "diagnoses") return;
    setPresence(row, PRESENCES[(PRESENCES.indexOf(row.present) + 1) % PRESENCES.length]);
  },
  addDiagnosis: () => addCode("diagnosis"),
  addProcedure: () => addCode("procedure"),
  find: () => byId("find").select(),
  asEvidence(row) {
    const span = words.span;
    if (!span || !isOnSheet(row)) return;
    words.clear();
    edit((own) => edits.addEvidence(own, row.code, [span]));
  },
  dropEvidence(row) {
    if (!isOnSheet(row) || words.span) return;
    const [rank] = view.step(0);
    edit((own) => lineOf(own, row.code).evidence.splice(rank, 1));
  },
  undo: () => travel(done, undone),
  redo: () => travel(undone, done),
  copyAll() {
    const codes = linesOf(sheet).map((line) => line.code);
    copy([...new Set([sheet.principal, ...codes])].filter(Boolean));
  },
  copyOne: (row) => row && copy([row.code]),
  taken: () => toggle("taken"),
  others: () => toggle("others"),
  history: () => toggle("history"),
  sign() {
    if (changingState || byId("sign").disabled) return;
    if (standing.state === "signed") changeState("reopened");
    else onceSaved(confirmSigning);
  },
  next: () => onceSaved(() => byId("next").form.submit()),
  worklist: () => onceSaved(() => location.assign(byId("back").href)),
  help: () => byId("help").showModal(),
};

const KEYS = {
  ArrowDown: "down", ArrowUp: "up", ArrowRight: "laterEvidence", ArrowLeft: "earlierEvidence",
  PageDown: "pageDown", PageUp: "pageUp", a: "accept", x: "reject", Delete: "reject", r: "replace",
  p: "principal", o: "presence", d: "addDiagnosis", q: "addProcedure", f: "find", e: "asEvidence",
  b: "dropEvidence", u: "undo", y: "redo", c: "copyAll", t: "taken", m: "others", h: "history",
  s: "sign", n: "next", l: "worklist", "?": "help",
};

function actionFor({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  const letter = key.length === 1 ? key.toLowerCase() : key;
  if (altKey) return null;
  if (ctrlKey || metaKey) return { z: shiftKey ? "redo" : "undo", y: "redo" }[letter];
  // With an arrow, Shift extends a selection.
  if (shiftKey && key !== "?") return letter === "c" ? "copyOne" : null;
  return KEYS[letter];
}

addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || event.target.matches("input, select")) return;
  if (event.key === "Escape") words.clear();
  const action = actionFor(event);
  // A key that is held down must not accept or reject one code after another.
  if (!action || (event.repeat && !/^(Arrow|Page)/.test(event.key))) return;
  event.preventDefault();
  actions[action](current());
});

byId("find").addEventListener("keydown", (event) => {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (by) words.step(by);
  else if (event.key === "Escape") words.clear();
  else if (event.key !== "Enter") return;
  event.preventDefault();
  if (!by) draw();
});

addEventListener("click", (event) => {
  const action = event.target.closest("[data-action]")?.dataset.action;
  const head = event.target.closest(".row");
  if (action) {
    event.preventDefault();
    actions[action](current());
  } else if (head) choose(head.parentElement.dataset.key);
});
addEventListener("change", ({ target }) => target.id === "presence" && setPresence(current(), target.value || null));
byId("confirm").addEventListener("click", () => changeState("signed"));

view.show(data.text);
draw();
check();
