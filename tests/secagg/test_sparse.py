from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedicd import SecureSumError
from fedicd.secagg import sparse


def table_of(counts, capacity):
    keys, values = np.array([*counts], np.uint64), np.array([*counts.values()], np.int64)
    return sparse.pack(keys, values, capacity)


KEYS = st.integers(0, 9) | st.integers(0, 2**64 - 1)


@given(st.lists(st.dictionaries(KEYS, st.integers(1, 2**28)), min_size=1, max_size=5))
def test_the_sum_of_tables_is_the_table_of_the_pooled_counts(sites):
    capacity, pooled = sum(map(len, sites)), sum(map(Counter, sites), Counter())
    total = sum(table_of(counts, capacity) for counts in sites)
    assert np.array_equal(total, table_of(pooled, capacity))
    assert list(zip(*(a.tolist() for a in sparse.unpack(total)), strict=True)) == sorted(
        pooled.items()
    )


@pytest.mark.parametrize("capacity", [6_399, 102_399])
def test_a_table_at_its_fullest_reads_back(capacity):
    keys = np.arange(capacity, dtype=np.uint64) << np.uint64(20)
    found, _ = sparse.unpack(sparse.pack(keys, np.ones(capacity, np.int64), capacity))
    assert np.array_equal(found, keys)


def test_an_overfull_table_fails_and_gives_no_part():
    with pytest.raises(SecureSumError, match="too many keys"):
        sparse.unpack(table_of(dict.fromkeys(range(20_000), 1), capacity=10))
