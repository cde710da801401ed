"use strict";

// The page fills this from a gettext catalogue. A message that it lacks stays in English.
const translations = {};

function _(message, values = {}) {
  const own = Object.hasOwn(translations, message) ? translations[message] : message;
  return own.replace(/%\((\w+)\)s/g, (found, name) => values[name] ?? found);
}

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// Line ends of other systems, control characters, and those that reorder the text around them.
const UNSEEN = /\r\n?|[\0-\x08\v\f\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/g;

function visible(text) {
  const name = (found) => found.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  return text.replace(UNSEEN, (found) => (/[\r\v\f]/.test(found) ? "\n" : `<U+${name(found)}>`));
}

// One of a sheet's `questions`, without its options.
function question(asked) {
  return _(asked.question);
}

// What the rules did with a code, from one of a sheet's `changes`.
function departure(change) {
  const values = { reason: _(change.reason), code: change.by };
  if (change.action === "replaced") return _("Replaced by %(code)s. %(reason)s", values);
  return change.by ? _("%(reason)s See %(code)s.", values) : values.reason;
}

function arrival(changes, code) {
  const remarks = changes.map((change) => {
    if (change.action === "added" && change.code === code) {
      return _("Added. %(reason)s", { reason: _(change.reason) });
    }
    const replaces = change.action === "replaced" && change.by === code;
    return replaces ? _("In place of %(code)s.", { code: change.code }) : "";
  });
  return [...new Set(remarks)].join(" ").trim();
}
