import numpy as np
import pytest

from fedicd.secagg.messages import ProtocolError
from fedicd.secagg.overlap import Overlap


def tags_of(*lists):
    sites = [Overlap(items, lambda _: None) for items in lists]
    tags, seen = [], []
    for own in sites:
        points = own.blinded(8)
        for other in (site for site in sites if site is not own):
            seen += points.tolist()
            points = other.passed_on(points)
        seen += points.tolist()
        tags.append(own.tags(points).tolist())
    return tags, seen


def test_sites_get_the_same_tag_for_just_the_same_item():
    (a, b, c), _ = tags_of([b"x", b"y"], [b"z", b"y", b"w"], [b"w"])
    assert (a[1], b[2]) == (b[1], c[0])
    assert len({*a, *b, *c}) == 4


def test_nothing_that_travels_shows_that_two_lists_share_an_item_or_how_long_they_are():
    _, seen = tags_of([b"x"], [b"x"], [])
    assert len(set(map(tuple, seen))) == len(seen) == 3 * 3 * 8


def test_a_tag_says_nothing_in_another_job():
    assert tags_of([b"x"], [b"x"])[0][0] != tags_of([b"x"], [b"x"])[0][0]


def test_a_list_that_comes_back_with_one_point_repeated_is_refused():
    site = Overlap([b"x", b"y"], lambda _: None)
    with pytest.raises(ProtocolError, match="came back as one"):
        site.tags(site.blinded(4)[[0, 1, 2, 2]])


def test_a_number_that_is_no_point_is_refused():
    with pytest.raises(ProtocolError, match="no point"):
        Overlap([], lambda _: None).passed_on(np.full((1, 4), -1))
