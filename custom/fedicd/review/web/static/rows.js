
// All that the sheet's pane lists, by group. A row is {key, group, kind, code, evidence, remark}.
function rowsOf(sheet) {
  const { codes = [], procedures = [], sheet: drafted } = data.prediction ?? {};
  const changes = drafted?.changes ?? [];
  const listed = new Set(linesOf(sheet).map((line) => line.code));
  const kindOf = (code) => (procedures.some((own) => own.code === code) ? "procedure" : "diagnosis");
  const row = (group, kind, own, remark) => ({ ...own, key: `${group} ${own.code}`, group, kind, remark });
  const once = (own) => !listed.has(own.code) && listed.add(own.code);
  const origin = ({ code }) => {
    if (lineOf(data.drafted, code)) return arrival(changes.filter((own) => own.rule !== "stated"), code);
    return data.prediction ? _("Added by a coder.") : "";
  };
  const score = (own) => _("Score %(score)s", { score: scores.format(own.score) });
  const asked = (drafted?.questions ?? []).map((own, place) => ({
    ...row("questions", own.about === "procedure" ? "procedure" : "diagnosis", own, question(own)),
    key: `questions ${place}`,
    place,
  }));
  const isOpen = (own) =>
    !sheet.answered.includes(own.place) &&
    (["side", "code_first"].includes(own.about) ? lineOf(sheet, own.code) : true) &&
    !own.options.some((code) => code !== own.code && lineOf(sheet, code));
  return [
    ...sheet.diagnoses.map((line) => row("diagnoses", "diagnosis", line, origin(line))),
    ...(sheet.procedures ?? []).map((line) => row("procedures", "procedure", line, origin(line))),
    ...asked.filter(isOpen),
    ...data.drafted.diagnoses.filter(once).map((line) => row("rejected", "diagnosis", line, "")),
    ...data.drafted.procedures.filter(once).map((line) => row("rejected", "procedure", line, "")),
    ...changes
      .filter((own) => own.action !== "added" && once(own))
      .map((own) => row("taken", kindOf(own.code), own, departure(own))),
    ...codes.filter(once).map((own) => row("others", "diagnosis", own, score(own))),
    ...procedures.filter(once).map((own) => row("others", "procedure", own, score(own))),
  ];
}

const language = document.documentElement.lang;
const scores = new Intl.NumberFormat(language, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const moments = new Intl.DateTimeFormat(language, { dateStyle: "medium", timeStyle: "short" });
const isOnSheet = (row) => ["diagnoses", "procedures"].includes(row?.group);

function actionButton(action, label, key) {
  const button = element("button", { type: "button" }, label, element("kbd", { ariaHidden: "true" }, key));
  button.dataset.action = action;
  button.ariaKeyShortcuts = key === "⇧C" ? "Shift+C" : key;
  return button;
}

function actionsOf(row, sheet, editable) {
  const copy = actionButton("copyOne", _("Copy"), "⇧C");
  if (!editable) return [copy];
  if (row.group === "questions") {
    return [actionButton("accept", _("Answer it"), "A"), actionButton("reject", _("Dismiss"), "X")];
  }
  if (!isOnSheet(row)) return [actionButton("accept", _("Add to the sheet"), "A"), copy];
  const presence = element(
    "select",
    { id: "presence" },
    ...PRESENCES.map((own) => new Option(presenceName(own), own ?? "", false, own === row.present)),
  );
  const isDiagnosis = row.kind === "diagnosis";
  return [
    !row.accepted && actionButton("accept", _("Accept"), "A"),
    actionButton("reject", _("Reject"), "X"),
    actionButton("replace", _("Replace"), "R"),
    isDiagnosis && sheet.principal !== row.code && actionButton("principal", _("Make principal"), "P"),
    copy,
    isDiagnosis && element("label", {}, _("Present on admission"), presence, element("kbd", { ariaHidden: "true" }, "O")),
  ];
}

// `look` has the sheet, the doubts, the titles, the note's view, and whether the sheet is editable.
function rowElement(row, isChosen, look) {
  const tag = (text, className) => element("span", { className: `tag ${className}` }, text);
  const doubts = isOnSheet(row) ? look.doubts.filter((own) => own.code === row.code) : [];
  const [sign, status] = row.accepted ? ["✓", _("Accepted")] : ["○", _("Not reviewed")];
  const quotes = [...new Set(row.evidence.slice(0, 5).map((span) => look.view.quotes([span])))].join(", ");
  const head = element(
    "button",
    { type: "button", className: "row", tabIndex: isChosen ? 0 : -1 },
    isOnSheet(row) && element("span", { className: "sign", role: "img", ariaLabel: status, title: status }, sign),
    element("b", {}, row.code),
    element(
      "span",
      { className: "about" },
      row.group === "diagnoses" && row.code === look.sheet.principal && tag(_("Principal"), "principal"),
      row.present && tag(`${_("POA")}: ${presenceName(row.present)}`, ""),
      visible(row.description || look.titles[row.code] || ""),
      row.remark && element("small", { className: row.group }, row.remark),
      quotes && element("small", { className: "quotes" }, quotes),
      ...doubts.map((own) => element("small", { className: "doubt" }, `⚠ ${own.message}`)),
    ),
  );
  head.ariaCurrent = String(isChosen);
  const item = element("li", { className: row.accepted ? "accepted" : "" }, head);
  item.dataset.key = row.key;
  if (!isChosen) return item;
  const evidence = [
    row.evidence.length > 1 && actionButton("laterEvidence", _("Next evidence"), "→"),
    look.editable && isOnSheet(row) && row.evidence.length && actionButton("dropEvidence", _("Drop this evidence"), "B"),
  ];
  item.append(element("div", { className: "actions" }, ...actionsOf(row, look.sheet, look.editable), ...evidence));
  return item;
}

function historyElement({ at, user, action, changes }) {
  const told = changes.map(([what, code, value]) => {
    const values = { code, value: presenceName(value) };
    const wordings = {
      added: _("added %(code)s", values),
      removed: _("removed %(code)s", values),
      accepted: _("accepted %(code)s", values),
      unaccepted: _("took back accepting %(code)s", values),
      evidence: _("changed the evidence for %(code)s", values),
      principal: _("made %(code)s the principal", values),
      present: _("%(code)s present on admission: %(value)s", values),
      answered: _("settled a question"),
    };
    return wordings[what];
  });
  const done = { signed: _("signed"), reopened: _("reopened") }[action];
  const words = [...told, done].filter(Boolean).join(", ") || _("saved");
  return element("li", {}, element("small", {}, moments.format(at * 1000)), " ", element("b", {}, user), `: ${words}`);
}
