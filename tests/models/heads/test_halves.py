import numpy as np
import pytest

from fedicd.models.heads.mention.halves import halved


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_it_rounds_as_numpy_does_at_and_around_every_half_and_every_midpoint(kind):
    halves = np.arange(1 << 15, dtype=np.uint16).view(np.float16)
    exact = np.append(halves[np.isfinite(halves)].astype(np.float32), np.float32(65536))
    midpoints = (exact[1:] + exact[:-1]) / 2
    points = np.concatenate([exact, midpoints, np.float32([1e-30, 1e30, np.inf])]).astype(kind)
    near = np.stack([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    values = np.concatenate([near, -near])
    with np.errstate(over="ignore"):
        assert halved(values).tobytes() == values.astype(np.float16).tobytes()
    assert np.isnan(halved(kind([np.nan, -np.nan]))).all()
