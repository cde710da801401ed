from collections import Counter

import numpy as np
import pytest

from fedicd.digest import digest
from fedicd.secagg.check import PRIME, Tag, add_up

KEY = bytes(range(100, 132))
BOTH_WIDTHS = pytest.mark.parametrize("kind", [np.int32, np.int64])


def tag(key, parts, word_bytes):
    running = Tag(key, word_bytes)
    for part in parts:
        running.add(part.view(f"u{word_bytes}"))
    return running.finish()


def by_the_formula(vector):
    """As docs/protocol.md states it, in Python's unbounded integers."""
    point = int.from_bytes(KEY[:16], "little") & 0x0FFFFFFC0FFFFFFC0FFFFFFC0FFFFFFF
    bits, values, result = 8 * vector.itemsize, vector.tolist(), 0
    for start in range(0, len(values), 128 // bits):
        words = values[start : start + 128 // bits]
        result = (result + sum(w << bits * n for n, w in enumerate(words))) * point % PRIME
    return result * point**2 % PRIME


def dropped(vector, parts):
    found = tag(KEY, parts, vector.itemsize)
    return (by_the_formula(vector) - found) * pow(2**128, -1, PRIME) % PRIME


@BOTH_WIDTHS
@pytest.mark.parametrize("size", [0, 1, 4, 80_003])
def test_a_tag_is_the_formula_however_the_vector_is_cut(kind, size):
    limits = np.iinfo(kind)
    vector = np.random.default_rng(0).integers(limits.min, limits.max, size, kind)
    vector[:2] = [limits.min, limits.max][:size]
    for parts in ([vector], np.split(vector, [1, 1, 6])):
        assert dropped(vector, parts) in range(4)


def test_the_bits_that_a_tag_drops_are_chance():
    """Other hospitals see their sum, by which they could otherwise test guesses at a vector."""
    vector = np.array([5])
    seen = Counter(dropped(vector, [vector]) for _ in range(1000))
    assert sorted(seen) == [0, 1, 2, 3]
    assert min(seen.values()) > 150


@BOTH_WIDTHS
def test_tags_add_up_to_that_of_the_total_and_of_no_neighbour_under_any_key(kind):
    """Modulo a power of two, a change to the top bit would pass under every other key."""
    limits, width = np.iinfo(kind), np.dtype(kind).itemsize
    vectors = np.random.default_rng(0).integers(limits.min // 2, limits.max // 2, (2, 5), kind)
    total = vectors.sum(axis=0, dtype=kind)
    changes = [bit * place for bit in (1, limits.min) for place in np.eye(5, dtype=kind)]
    for number in range(200):
        key = digest(str(number))
        tags = sum(tag(key, [vector], width) for vector in vectors)
        assert add_up(tags, 2, tag(key, [total], width))
        assert not add_up(tags, 2, tag(key, [total ^ changes[number % 10]], width))
