from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd import SecureSumError
from fedicd.secagg import sparse


def table_of(counts, capacity):
    keys, values = np.array([*counts], np.uint64), np.array([*counts.values()], np.int64)
    return sparse.pack(keys, values, sparse.width_for(capacity))


KEYS = st.integers(0, 9) | st.integers(0, 2**64 - 1)


@given(st.lists(st.dictionaries(KEYS, st.integers(1, 2**28)), min_size=1, max_size=5))
def test_the_sum_of_tables_is_the_table_of_the_pooled_counts(sites):
    capacity, pooled = sum(map(len, sites)), sum(map(Counter, sites), Counter())
    total = sum(table_of(counts, capacity) for counts in sites)
    assert np.array_equal(total, table_of(pooled, capacity))
    assert list(zip(*(a.tolist() for a in sparse.unpack(total)), strict=True)) == sorted(
        pooled.items()
    )


@pytest.mark.parametrize("capacity", [1_462, 93_622])
def test_a_table_at_its_fullest_reads_back(capacity):
    assert sparse.width_for(capacity) < sparse.width_for(capacity + 1)
    keys = np.arange(capacity, dtype=np.uint64) << np.uint64(20)
    found, _ = sparse.unpack(table_of(dict.fromkeys(keys.tolist(), 1), capacity))
    assert np.array_equal(found, keys)


def test_the_largest_count_of_the_largest_key_does_not_wrap_around():
    """The sites verify a total over the integers."""
    table = table_of({2**64 - 1: 2**31 - 1}, 1)
    assert table.min() == 0
    assert [a.tolist() for a in sparse.unpack(table)] == [[2**64 - 1], [2**31 - 1]]


@pytest.mark.parametrize("union", [0, 40, 3_000, 9_000, 60_000])
def test_twenty_sites_size_their_table_by_the_union_of_their_keys(union):
    random = np.random.default_rng(union)
    keys = np.sort(random.integers(0, 2**64, union, np.uint64))
    counts = random.integers(0, 9, (20, union))
    pooled = sum(sparse.sketch(keys[own > 0], own[own > 0]) for own in counts)
    # So it says no more than the table will.
    assert np.array_equal(pooled, sparse.sketch(keys, counts.sum(axis=0)))
    estimate = sparse.distinct_keys(pooled)
    assert estimate == pytest.approx(union, rel=0.1)
    table = sparse.pack(keys, counts.sum(axis=0), sparse.width_for(estimate, 16))
    assert np.array_equal(sparse.unpack(table)[0], keys)
    assert table.nbytes <= 5 * 16 * max(union, 1_024)


def test_an_overfull_table_fails_and_gives_no_part():
    with pytest.raises(SecureSumError, match="too many keys"):
        sparse.unpack(table_of(dict.fromkeys(range(20_000), 1), capacity=10))
