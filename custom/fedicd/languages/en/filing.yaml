# What drafting a sheet needs, beyond rules.yaml. Written by a language model, and not reviewed by a
# clinical coder.
sections:
  principal: [principal diagnosis, primary diagnosis, primary diagnoses, main diagnosis, primary]
  diagnosis: [diagnosis, diagnoses, secondary, dx, comorbidities, problem list]
  history: [allergies, psh]
  medication: [home medications, medications on admission, medications, current medications]
  family: [fh]
  course: [cc]
  plan: [discharge medications, medications on discharge]
cues:
  denied:
    before: [ruled out, did not, does not, was not, has no, neither]
    after: [not found, not seen, not identified, not present]
  uncertain:
    before: [compatible with, consistent with, concern for, cannot rule out, presumed]
    after: [likely, suspected, not ruled out, not excluded]
  hypothetical:
    before: [risk of, risk for, prophylaxis for, prevention of, screening for, avoid, should,
             vaccinated against, return for, risks of, awaiting, candidate for, declines]
    after: [prophylaxis]
  family:
    before: [wife, husband]
  ended:
    after: [in childhood, cured, resected, in remission]
not_cues: [gram negative, coagulase negative, triple negative, rh negative, not only, no change,
           no improvement, mother of, father of]
results: [negative]
causes: [due, secondary, from, caused, induced, after]
turns: [with, due to, secondary to, after, which, who, positive]
simple_denials: [no, not, without]
conjunctions: [and]
disjunctions: [or, nor]
companions: [with, by, to, of]
partners: [wife, husband]
years_ago: [years ago, year ago]
ago: []
since: [since]
ongoing: [on chemotherapy, under treatment, active, currently, metastases, metastatic]
not_taken: [allergy, allergic, allergies, intolerance, stop, stopped, discontinue, discontinued,
            held]
taken: [takes, taking, maintained on]
brief: [days, week, weeks, until, taper, as needed, prn, if]
never_alone: [disease, illness, infection, sick, mass, stress, growth, death]
principal_marks: [principal]
admission: [admitted for, admitted with, diagnosed with, diagnosis of, found to have]
sides:
  right: [right]
  left: [left]
  bilateral: [bilateral, both]
sexes:
  male: [man, male, boy, gentleman]
  female: [woman, female, girl, lady]
patients: [patient, infant, age]
ages: {year: 1, years: 1, yo: 1, month: 0.083, months: 0.083}
titles:
  with: [with]
  without: [without, not, whether]
  or: [or]
  and: [and]
  vague: [unspecified, not specified, uncomplicated]
  other: [other]
  cause: [due to, secondary to]
  empty: [part, parts, site, sites, type, organism, disease, diseases, disorder, disorders, specified,
          due, level, stage, episode, mellitus, encounter, side, condition, conditions, both, through,
          agent, nature, cause, place, occurrence, external, current, eye, eyes, ear, limb, therapy,
          applicable, but, unilateral, severity, pectoris, induced]
  # What the classification assumes where a note is silent.
  assumed: [displaced, closed, initial, routine, healing, native, female, congestive, nontraumatic]
