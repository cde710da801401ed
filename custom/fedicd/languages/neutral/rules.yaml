# For a language that has no folder of its own: only what Greek and Latin roots have in common.
stem_length: 6
spellings:
  [ph f, th t, rh r, y i, ch c, qu c, k c, ae e, tion cion, ^pn n, ^ps s, ous$ os, ical$ ic]
endings: [ias, ies, ios, ia, ie, io, as, es, os, um, us, a, e, o, i]
layout: {}
