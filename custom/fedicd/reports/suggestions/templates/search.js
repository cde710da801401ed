
const FILED = ["principal", "diagnosis", "procedure"];
const SHORTEST_CODE = 3;

const bare = (code) => code.toUpperCase().replace(/[\s.,]/g, "");
const shapeOf = (id) => id.toUpperCase().replace(/\d+/g, "0");

// The next note after `position` with this id, or else with this code or one under it.
// Gives {index, row}, where `row` is the code's, or {failure}.
function search(notes, position, query) {
  const onward = notes.map((note, step) => (position + 1 + step) % notes.length);
  const idOf = (index) => notes[index].id.trim();
  const alike = onward.filter((index) => idOf(index).toUpperCase() === query.toUpperCase());
  // Ids that differ only in case may be two patients'.
  const unmistakable = new Set(alike.map(idOf)).size === 1;
  const named = alike.find((index) => unmistakable || idOf(index) === query);
  if (named !== undefined) return { index: named };
  // Among the ids n1 to n3000, n3001 is an id that is missing, and not the code N30.01.
  const shape = shapeOf(query);
  if (onward.some((index) => shapeOf(idOf(index)) === shape)) {
    return { failure: _("No note has the id %(query)s.", { query }) };
  }
  const wanted = bare(query);
  const matches = ({ code, role, suggested }) =>
    (suggested || FILED.includes(role)) &&
    (wanted.length < SHORTEST_CODE ? bare(code) === wanted : bare(code).startsWith(wanted));
  const index = onward.find((each) => notes[each].codes.some(matches));
  if (index !== undefined) return { index, row: notes[index].codes.findIndex(matches) };
  return { failure: _("No note has the id or suggested code %(query)s.", { query }) };
}
