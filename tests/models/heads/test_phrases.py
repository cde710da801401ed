import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedicd import Coder
from fedicd.corpus.notes import Mention, Note
from fedicd.corpus.reading import read_notes
from fedicd.icd.catalogue import Catalogue
from fedicd.icd.diagnoses import DIAGNOSES
from fedicd.icd.labels import LabelSet
from fedicd.models.heads.mention.features import Featuriser
from fedicd.models.heads.mention.phrases import (
    CODE_MASK,
    IN_MENTION,
    IN_NOTE,
    WHOLE_MENTION,
    find_phrases,
    suffix,
)
from fedicd.models.heads.mention.site_phrases import SitePhrases
from tests.scenes import READERS, read_rows, small_terms, write_rows


def counter_for(notes, floor, titles=None, level="full"):
    cut = 3 if level == "category" else None
    patients = Counter(c for c, _ in {(c[:cut], n.subject) for n in notes for c in n.codes})
    kept = {code: count for code, count in patients.items() if count >= floor}
    labels = LabelSet(level, sorted(kept), kept, floor, False)
    featuriser = Featuriser(labels, Catalogue(small_terms(), titles or {}), DIAGNOSES)
    return lambda own: SitePhrases(own, labels, DIAGNOSES, featuriser.readers.read, featuriser.mark)


def table_of(notes, floor, **options):
    table = counter_for(notes, floor, **options)(notes).table
    return dict(zip(table.keys.tolist(), table.counts.tolist(), strict=True))


def key(text, row=None, relation=IN_NOTE, apart=False):
    """Of all the words of `text`: as neighbours, or as a pair that may stand apart."""
    phrases = find_phrases(READERS.read(text))
    whole = phrases.keys[phrases.sizes == phrases.sizes.max()][-1 if apart else 0]
    return int(whole if row is None else whole | suffix(row, relation))


def marked(number, text, code, *pieces):
    spans = tuple(re.search(piece, text).span() for piece in pieces)
    evidence = (Mention(code, spans),) if pieces else ()
    return Note(f"n{number}", text, (code,), f"p{number}", evidence=evidence)


@pytest.mark.parametrize(("holders", "kept"), [(4, False), (5, True)])
def test_a_weak_pair_is_kept_once_five_patients_have_it(monkeypatch, holders, kept):
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs._WEAKEST_PAIR", 0.5)
    notes = [Note(f"{p}", "tos", ("I10" if p < holders else "R05",), f"p{p}") for p in range(20)]
    assert (key("tos", 0) in table_of(notes, 1)) == kept


def test_strong_pairs_of_few_patients_do_not_crowd_out_those_of_many(monkeypatch):
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs.MOST_PAIRS", 1)
    notes = [Note(f"{p}", "tos", ("I10",) if p < 5 else (), f"p{p}") for p in range(20)]
    notes += [Note(f"r{p}", "fiebre", ("R50.9",), f"r{p}") for p in range(4)]
    assert {key("tos", 0), key("fiebre", 1)} <= table_of(notes, 1).keys()


def test_the_floor_counts_patients_and_not_notes():
    notes = [Note(f"{p}", "fiebre", ("R50.9",), f"p{p}") for p in range(5)]
    notes += [Note(f"{p}-{n}", "apellido", ("R50.9",), f"p{p}") for p in range(4) for n in range(9)]
    notes += [Note(f"x{p}", "fiebre" if p else "tos", ("I10",), f"q{p}") for p in range(5)]
    assert table_of(notes, 5) == {key("fiebre"): 9, key("fiebre", 1): 5}


@pytest.mark.parametrize("level", ["full", "category"])
def test_marked_words_are_counted_with_their_code_whole_and_in_parts(level):
    notes = [
        marked(1, "Pico febril vespertino hoy", "R50.9", "Pico febril vespertino"),
        marked(2, "Pico muy alto y febril", "R50.9", "Pico", "febril"),
    ]
    table = table_of(notes, 1, level=level)
    assert table[key("pico febril vespertino", 0, WHOLE_MENTION)] == 1
    assert table[key("pico febril vespertino")] == 1
    assert table[key("pico febril", 0, WHOLE_MENTION, apart=True)] == 1
    assert table[key("pico febril", 0, IN_MENTION, apart=True)] == 2
    assert table[key("febril", 0, IN_MENTION)] == 2
    absent = [key("alto", 0, IN_MENTION), key("febril", 0, WHOLE_MENTION), key("alto febril pico")]
    assert not table.keys() & absent


def test_a_mention_leaves_only_if_enough_patients_have_it_marked():
    def notes(marking):
        pieces = [("zorp quux blah",)] * marking + [()] * (8 - marking)
        own = [marked(n, "zorp quux blah", "R50.9", *piece) for n, piece in enumerate(pieces)]
        return own + [replace(own[0], id=f"again{n}") for n in range(9)]

    under, reached = table_of(notes(4), 5), table_of(notes(5), 5)
    assert under == table_of(notes(0), 5)
    assert reached[key("zorp quux blah", 0, WHOLE_MENTION)] == 5
    assert reached[key("zorp quux blah")] == 8
    assert min(reached.values()) == 5


def test_with_no_floor_an_unmarked_code_takes_its_titles_best_match():
    notes = [marked(1, "Hoy tiene migraña leve", "G43.909"), marked(2, "Hoy zorp", "R55", "zorp")]
    mentions = {k for k in table_of(notes, 1) if k & int(CODE_MASK) == suffix(0, WHOLE_MENTION)}
    assert mentions == {key("migraña", 0, WHOLE_MENTION)}


def test_under_a_floor_a_jobs_titles_cannot_move_a_count():
    notes = [marked(n, "Fiebre. " + "Vidaurre" * (n == 0), "R50.9") for n in range(8)]
    assert table_of(notes, 5, titles={"R50.9": "Vidaurre"}) == table_of(notes, 5)


def with_some_evidence(notes):
    """The words after "Presenta", for the first code of two notes in three."""
    for number, note in enumerate(notes):
        found = re.search(r"(?:Presenta|Antecedentes de) ([^.]+)", note.text)
        evidence = (Mention(note.codes[0], (found.span(),)),) if found and number % 3 else ()
        yield replace(note, evidence=evidence)


@pytest.mark.parametrize("floor", [1, 2, 5])
def test_a_training_note_sees_the_counts_as_if_its_patient_were_absent(notes, floor, monkeypatch):
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs._WEAKEST_PAIR", 0)
    own = list(with_some_evidence(read_notes(notes["a"])))[:50]
    count = counter_for(own, floor)
    counted, with_a_part = count(own), 0
    for subject in sorted({note.subject for note in own})[:12]:
        without = count([note for note in own if note.subject != subject])
        keys = counted.table.keys
        remaining = counted.table.counts - counted.own_share(subject).phrases.lookup(keys)
        with_a_part += (remaining < counted.table.counts)[keys & CODE_MASK > 0].any()
        assert np.array_equal(remaining, without.table.lookup(keys))
    assert with_a_part >= 8


@pytest.mark.parametrize("floor", [1, 5])
def test_counting_a_few_keys_at_a_time_gives_the_same_table(notes, floor, monkeypatch):
    own = list(with_some_evidence(read_notes(notes["a"])))
    uncut = table_of(own, floor)
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs.MOST_PAIRS", 40)
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs._SLACK", 10**6)
    at_once = table_of(own, floor)
    monkeypatch.setattr("fedicd.models.heads.mention.note_pairs._SLACK", 1)
    monkeypatch.setattr("fedicd.models.heads.mention.tally._KEYS_AT_ONCE", 100)
    assert table_of(own, floor) == at_once != uncut


def test_one_sites_evidence_tells_apart_two_codes_that_always_come_together(scene, notes, tmp_path):
    """The full catalogue has these words, so they are shared. No title of this small one has them,
    and the other sites mark nothing."""
    pairs = [("A00.0", "macaw"), ("A00.1", "parrot")]

    def twin(row):
        text = "Tiene macaw. Tiene parrot. " + row["text"]
        evidence = [{"code": c, "spans": [re.search(word, text).span()]} for c, word in pairs]
        codes = sorted([*row["codes"], *dict(pairs)])
        return row | {"text": text, "codes": codes, "evidence": evidence}

    rows = [row if number % 3 else twin(row) for number, row in enumerate(read_rows(notes["a"]))]
    federation = scene(notes=notes | {"a": write_rows(tmp_path / "a.jsonl", rows)})
    federation.run(rounds=3, local_epochs=4)
    for code, word in pairs:
        text = f"Tiene {word}. Presenta fiebre."
        (found,) = Coder.load(federation.result).predict([text], top=50)
        first = next(each for each in found if each.code in dict(pairs))
        assert first.code == code
        assert word in text[first.evidence[0].start : first.evidence[0].end]
