# "no" and "without" are not stop words, because they separate sibling codes.
stop_words: >-
  an and are as at be by for from has had have in into is it its of on or that the this to was
  were which with
fillers: [not otherwise specified, not elsewhere classified, unspecified, nos, nec]
stem_endings: [es, e, s]
stem_length: 8
spellings:
  [ph f, th t, rh r, y i, ch c, qu c, k c, ae e, tion cion, ^pn n, ^ps s, ^esc sc, ^esp sp, ^est st,
   mm nm, ities$ idad, iti$ idad, ous$ os, ical$ ic]
endings: [ias, ies, ios, ia, ie, io, as, es, os, um, us, a, e, o, i]
cues:
  negation:
    before: [no, not, without, nor, denies, denied, never, absence, negative for, free of]
    after: [negative, absent, ruled out, excluded]
  uncertainty:
    before: [possible, probable, likely, suspected, suspicion, suspicious, questionable, rule out,
             suggestive, differential diagnosis, cannot exclude]
    after: [unconfirmed, not confirmed, to be ruled out]
  family:
    before: [mother, father, parents, brother, sister, siblings, son, daughter, grandmother,
             grandfather, aunt, uncle, cousin, family history]
    after: [in her mother, in his mother, in her father, in his father, in the family]
  history:
    before: [history of, medical history, previous, prior, former, status post]
    after: [resolved, in childhood]
turns: [but, although, except, however, apart from, presents, presented, admitted]
layout:
  sections:
    diagnosis:
      [diagnosis, diagnoses, principal diagnosis, primary diagnosis, secondary diagnosis,
       secondary diagnoses, other diagnoses, discharge diagnosis, discharge diagnoses,
       final diagnosis, final diagnoses, pathologic diagnosis, final pathologic diagnosis,
       impression, assessment, conclusion]
    history:
      [history, medical history, past medical history, past surgical history, clinical history,
       social history, home medications, medications on admission, pmh]
    family: [family history]
    course:
      [chief complaint, reason for admission, present illness, history of present illness, hpi,
       hospital course, brief hospital course, clinical course, comment, comments, summary]
    examination:
      [examination, physical exam, physical examination, review of systems, gross description,
       microscopic description]
    tests: [tests, results, pertinent results, investigations, laboratory, labs, imaging]
    procedures: [procedure, procedures, operation]
    plan:
      [plan, recommendations, follow up, followup instructions, discharge instructions,
       discharge medications]
  conditions: [if, in case of, in the event of, to prevent, watch for]
  denials: [no, none, denied, denies, negative, absent, not identified, not present, not seen]
