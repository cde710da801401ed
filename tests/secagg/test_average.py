import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from fedicd import SecureSumError
from fedicd.secagg import weighted_average
from fedicd.secagg.masks import CHUNK_BYTES


def assert_matches_formula(updates, counts):
    average = weighted_average(updates, counts)
    assert list(average) == list(updates[0])
    largest = max(np.abs(t).max(initial=0) for update in updates for t in update.values())
    bound = len(updates) * 2.0**-27 + 2.0**-22 * float(largest)
    for name, tensor in average.items():
        exact = sum(n * u[name].astype(np.float64) for u, n in zip(updates, counts, strict=True))
        assert (tensor.shape, tensor.dtype) == (updates[0][name].shape, np.float32)
        assert np.abs(tensor - exact / sum(counts)).max(initial=0) <= bound


@st.composite
def federations(draw):
    sites = draw(st.integers(2, 20))
    shapes = draw(
        st.lists(array_shapes(min_dims=0, min_side=0, max_side=5), min_size=1, max_size=3)
    )
    limit = draw(st.sampled_from([2.0**-20, 2.0**-7, 1.0, 16.0]))
    values = st.floats(-limit, limit, width=32)
    updates = [
        {
            f"t{n}": draw(arrays(np.float32, shape, elements=values))
            for n, shape in enumerate(shapes)
        }
        for _ in range(sites)
    ]
    return updates, draw(st.lists(st.integers(1, 10**9), min_size=sites, max_size=sites))


@settings(max_examples=50)
@given(federations())
def test_average_equals_the_float64_formula(federation):
    assert_matches_formula(*federation)


@pytest.mark.parametrize("value", [16.0, -16.0])
def test_twenty_sites_at_the_edge_of_the_range_do_not_overflow(value):
    assert_matches_formula([{"w": np.full(3, value, np.float32)}] * 20, [10**9] * 20)


@pytest.mark.parametrize("extra", [-2, -1, 0, 1])
def test_tensors_may_straddle_chunks(extra):
    random = np.random.default_rng(0)
    sizes = {"b": 7, "a": CHUNK_BYTES // 4 - 7 + extra}
    updates = [{k: random.standard_normal(n, np.float32) for k, n in sizes.items()} for _ in "ab"]
    assert_matches_formula(updates, [1, 3])


def test_layout_precision_and_key_order_do_not_matter_and_arguments_stay_unchanged():
    base = np.arange(12, dtype=np.float32).reshape(3, 4) / 8
    updates = [
        {"x": np.asfortranarray(base), "y": base[::-1, ::2].astype(np.float16)},
        {"y": base[:, :2].astype(np.float64), "x": base.astype(">f4")},
    ]
    for update in updates:
        for tensor in update.values():
            tensor.flags.writeable = False
    assert_matches_formula(updates, [1, 10**9])


def test_values_in_range_pass_although_their_bits_together_are_not():
    assert_matches_formula([{"w": np.array([1.5, -2], np.float32)}] * 2, [1, 1])


ONE = {"w": np.ones(2, np.float32)}


@pytest.mark.parametrize(
    ("updates", "counts", "message"),
    [
        ([ONE, {"w": np.array([0, np.nan], np.float32)}], [1, 1], "w holds NaN"),
        ([{"w": np.append(np.zeros(300_000), np.nan)}] * 2, [1, 1], "w holds NaN"),
        ([ONE, {"w": np.array([0, -np.inf], np.float32)}], [1, 1], "w holds NaN or infinity"),
        ([ONE, {"w": np.array([0, 16.01], np.float32)}], [10**9, 1], "past ±16"),
        ([ONE, {"w": np.array([1e-9, -16.01], np.float32)}], [1, 1], "past ±16"),
        ([ONE, {"w": np.ones(2, np.int64)}], [1, 1], "floats"),
        ([ONE, {"w": np.ones((2, 1), np.float32)}], [1, 1], "shapes"),
        ([ONE, {"v": ONE["w"]}], [1, 1], "names"),
        ([ONE, [1.0]], [1, 1], "mapping"),
        ([ONE], [1], "fewer than two"),
        ([ONE, ONE], [1], "as many counts"),
        ([ONE, ONE], [1, 0], "at least 1"),
        ([ONE, ONE], [1, 1.5], "whole number"),
        ([ONE, ONE], [2**62, 2**62], "Scale them down"),
    ],
)
def test_input_that_cannot_be_averaged_is_refused(updates, counts, message):
    with pytest.raises(SecureSumError, match=message):
        weighted_average(updates, counts)
