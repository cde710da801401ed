
// What a coder can do to a sheet. Each changes the sheet that it is given.
const linesOf = (sheet) => [...sheet.diagnoses, ...(sheet.procedures ?? [])];
const listOf = (sheet, kind) => (kind === "diagnosis" ? sheet.diagnoses : (sheet.procedures ??= []));
const lineOf = (sheet, code) => linesOf(sheet).find((line) => line.code === code);
const PRESENCES = [null, "yes", "no", "unknown", "undetermined", "exempt"];

const edits = {
  add(sheet, kind, code, evidence, place = Infinity) {
    if (!lineOf(sheet, code)) {
      listOf(sheet, kind).splice(place, 0, { code, evidence: [], accepted: true, present: null });
    }
    lineOf(sheet, code).accepted = true;
    edits.addEvidence(sheet, code, evidence);
    if (kind === "diagnosis" && sheet.diagnoses.length === 1) sheet.principal = code;
  },

  remove(sheet, kind, code) {
    const list = listOf(sheet, kind);
    const place = list.findIndex((line) => line.code === code);
    list.splice(place, 1);
    if (sheet.principal === code) sheet.principal = null;
    return place;
  },

  replace(sheet, kind, code, by) {
    if (code === by) return edits.add(sheet, kind, code, []);
    const { evidence, present } = lineOf(sheet, code);
    const wasPrincipal = sheet.principal === code;
    edits.add(sheet, kind, by, evidence, edits.remove(sheet, kind, code));
    lineOf(sheet, by).present ??= present;
    if (wasPrincipal) edits.makePrincipal(sheet, by);
  },

  makePrincipal(sheet, code) {
    const line = Object.assign(lineOf(sheet, code), { accepted: true });
    sheet.diagnoses = [line, ...sheet.diagnoses.filter((other) => other !== line)];
    sheet.principal = code;
  },

  addEvidence(sheet, code, spans) {
    const line = lineOf(sheet, code);
    const apart = (old) => !spans.some((span) => span.start < old.end && old.start < span.end);
    const all = [...spans, ...line.evidence.filter(apart)];
    line.evidence = all.slice(0, data.mostSpans).map(({ start, end }) => ({ start, end }));
  },

  answer(sheet, place) {
    if (!sheet.answered.includes(place)) sheet.answered.push(place);
  },
};

function presenceName(present) {
  const names = {
    yes: _("Yes"),
    no: _("No"),
    unknown: _("Unknown"),
    undetermined: _("Clinically undetermined"),
    exempt: _("Exempt"),
  };
  return names[present] ?? _("Not set");
}
