import itertools

import numpy as np
import pytest

from fedicd.evaluation.counts import About, ScoredNote
from fedicd.site.sums.group_walk import GroupLimits, walk_groups


def agreed(sites, max_share=1.0, small=()):
    """The services that get scores, from the patients of each service at each site."""
    patients = map(str, itertools.count())
    named = [("services", n) for n in "abc" if any(n in own for own in sites)]
    walks = []
    for number, own in enumerate(sites):
        notes = [
            ScoredNote(next(patients), frozenset(), None, np.zeros(0), 0, About(b"", service))
            for service, count in own.items()
            for _ in range(count)
        ]
        walks.append(
            walk_groups(notes, named, GroupLimits(5, len(sites), max_share, number not in small))
        )
    totals, results = None, []
    while not results:
        parts = []
        for walk in walks:
            try:
                parts.append(walk.send(totals))
            except StopIteration as end:
                results.append("".join(name for _, name in end.value))
        totals = np.sum(parts, axis=0)
    assert results == results[:1] * len(sites)
    return results[0]


@pytest.mark.parametrize(
    ("sites", "groups"),
    [
        ([{"a": 9, "b": 6, "": 2}], "a"),
        ([{"a": 9, "b": 6, "c": 3, "": 2}], "ab"),
        ([{"a": 9, "b": 6}], "ab"),
        ([{"a": 9, "c": 1}], ""),
        ([{"": 9}], ""),
        ([{"a": 9}, {"b": 9}], ""),
        ([{"a": 5, "b": 3, "c": 9}, {"a": 5, "b": 3}], "a"),
        ([{"a": 5, "b": 3, "": 9}, {"a": 5, "b": 3}], "a"),
    ],
)
def test_no_group_of_too_few_patients_or_sites_is_released_or_left_over(sites, groups):
    assert agreed(sites) == groups


@pytest.mark.parametrize(
    ("sites", "groups"),
    [
        ([{"a": 9, "b": 9}, {"a": 9, "b": 1}], "ab"),
        ([{"a": 9, "b": 10}, {"a": 9, "b": 1}], ""),
        ([{"a": 9, "b": 10, "": 3}, {"a": 9, "b": 1, "": 3}], "a"),
        ([{"a": 9, "b": 5, "": 10}, {"a": 9, "b": 5, "": 1}], "a"),
        ([{"a": 9, "b": 3, "c": 3, "": 60}, {"a": 9, "b": 3, "c": 4, "": 1}], "a"),
    ],
)
def test_no_group_that_is_mostly_one_sites_is_released_or_left_over(sites, groups):
    assert agreed(sites, max_share=0.9) == groups


def test_a_site_that_is_too_small_to_count_does_not_count_for_a_group():
    sites = [{"a": 50}, {"a": 49}, {"a": 1}]
    assert (agreed(sites), agreed(sites, small=[2])) == ("a", "")
