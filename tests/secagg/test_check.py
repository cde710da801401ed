import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedicd.secagg.check import PRIME, _of_narrow, tag

KEY, ROW = bytes(range(32)), 4096


def by_the_formula(chunks):
    """As docs/protocol.md states it, in Python's unbounded integers."""
    stream = Cipher(algorithms.AES(KEY), modes.CTR(bytes(16))).encryptor().update(bytes(1 << 17))
    point, result = int.from_bytes(stream[:32], "big") % PRIME, 0
    weights = (np.frombuffer(stream, "<i2", 8 * ROW, 32) // 64).astype(object).reshape(ROW, 8)
    assert (weights.min(), weights.max()) == (-512, 511)
    for chunk in chunks:
        for start in range(0, len(chunk), ROW):
            row = chunk[start : start + ROW].astype(object)
            for weighted in row @ weights[: len(row)]:
                result = (result * point + weighted) % PRIME
    return result


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_a_tag_is_the_formula_over_the_integers_and_tags_add_up(kind):
    random, limits = np.random.default_rng(0), np.iinfo(kind)
    whole = [random.integers(limits.min, limits.max, size, kind) for size in (9 * ROW + 5, 3, 0)]
    whole[1][:2] = limits.min, limits.max
    assert tag(KEY, whole) == by_the_formula(whole)
    part = [chunk // 3 for chunk in whole]
    rest = [chunk - own for chunk, own in zip(whole, part, strict=True)]
    assert (tag(KEY, part) + tag(KEY, rest)) % PRIME == tag(KEY, whole) != tag(bytes(32), whole)


def test_the_largest_weighted_sum_is_exact():
    values, weights = np.full(ROW, 2**32 - 1), np.full((ROW, 8), -512.0)
    weights[0] = -511
    assert set(_of_narrow(values, weights)) == {-(2**32 - 1) * (512 * ROW - 1)}


@pytest.mark.parametrize("kind", [np.int32, np.int64])
def test_a_change_to_the_top_bit_shows_under_every_key(kind):
    """Modulo a power of two, it would pass under every other one."""
    top = np.array([0, np.iinfo(kind).min], kind)
    assert all(tag(bytes([number]) * 32, [top]) for number in range(64))
