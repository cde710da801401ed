from collections import Counter

import numpy as np
import pytest

from fedicd import InputError
from fedicd.corpus.notes import Note
from fedicd.corpus.partitions import Partition
from fedicd.corpus.stratification import stratify

NOTES = [Note(f"{n}", "x", (f"A0{n // 2 % 5}",), f"p{n // 2}") for n in range(4000)]


def skew(text, seed=0):
    """How much of a label its largest holder has, on average."""
    sites = Partition.parse(text).divide(NOTES, seed, {})
    assert sorted(n.id for own in sites.values() for n in own) == sorted(n.id for n in NOTES)
    assert sum(len({n.patient for n in own}) for own in sites.values()) == 2000
    counts = [Counter(note.codes for note in own) for own in sites.values()]
    return np.mean([max(own[label] for own in counts) / 800 for label in {n.codes for n in NOTES}])


def test_each_patient_goes_to_one_site_and_a_small_alpha_skews_the_labels():
    assert skew("dirichlet:5:0.05") > 0.7 > skew("dirichlet:5:1") > 0.3 > skew("dirichlet:5:1000")
    assert skew("dirichlet:5:1") == skew("dirichlet:5:1") != skew("dirichlet:5:1", seed=1)
    assert {len(own) for own in Partition.parse("even:5").divide(NOTES, 0, {}).values()} == {800}


def test_a_column_names_the_sites_and_must_be_filled():
    by_service, notes = Partition.parse("column:service"), NOTES[:3]
    sites = by_service.divide(notes, 0, {"0": "Urología", "1": "UROLOGIA.", "2": "Med. Interna"})
    assert {site: len(own) for site, own in sites.items()} == {"med-interna": 1, "urologia": 2}
    with pytest.raises(InputError, match="'2' has no `service`"):
        by_service.divide(notes, 0, {"0": "a", "1": "b"})


@pytest.mark.parametrize(
    "text", ["even", "even:1", "even:101", "dirichlet:5", "dirichlet:5:0", "5"]
)
def test_a_bad_partition_is_told_its_forms(text):
    with pytest.raises(InputError, match="dirichlet:5:0.3"):  # noqa: RUF043
        Partition.parse(text)


def test_stratification_gives_each_split_its_share_of_even_a_rare_label():
    random = np.random.default_rng(0)
    labels = {f"p{n}": {f"c{c}" for c in random.zipf(1.4, 3) % 60} for n in range(1000)}
    labels["uncoded"] = set()
    placed = stratify(labels, {"train": 0.7, "validation": 0.1, "test": 0.2, "none": 0}, seed=0)
    assert Counter(placed.values()) == pytest.approx(
        {"train": 700, "validation": 100, "test": 200}, rel=0.1
    )
    totals = Counter(label for own in labels.values() for label in own)
    tested = Counter(c for patient, own in labels.items() if placed[patient] == "test" for c in own)
    # A random split is off by about two patients a label here.
    assert np.mean([abs(tested[label] - 0.2 * total) for label, total in totals.items()]) < 0.6
