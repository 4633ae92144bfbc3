import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cpnet.maps.density import Kernel, density_map
from cpnet.training import clutter
from cpnet.training.crops import UNKNOWN

SIZE = (320, 240)


def changed(density, seed):
    image = Image.new("RGB", SIZE, (0, 255, 0))
    clutter.scatter(image, density, np.random.default_rng(seed))
    return (np.asarray(image) != (0, 255, 0)).any(axis=2)


@given(st.integers(0, 10**6))
def test_no_head_is_hidden_and_nothing_is_put_where_heads_are_unknown(seed):
    heads_xy = (np.random.default_rng(seed).random((12, 2)) * SIZE).astype(np.float32)
    density = density_map(heads_xy, *SIZE, Kernel(sigma_px=4))
    density[:, :20] = UNKNOWN
    pasted = changed(density, seed)
    x, y = heads_xy.astype(int).T
    assert not pasted[y, x].any()
    assert not pasted[:, :80].any()


def test_open_ground_gets_things_and_stays_mostly_open():
    shares = [changed(np.zeros((60, 80), np.float32), seed).mean() for seed in range(40)]
    assert 0.003 < np.mean(shares) < 0.05
    assert max(shares) < 0.3
