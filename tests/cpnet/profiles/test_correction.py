from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpnet.profiles.correction import Correction, Curve, learn_correction

DAY = date(2025, 3, 3)
PAIRS = st.lists(st.tuples(st.floats(0, 500), st.integers(0, 500)), min_size=9, max_size=30)


@given(PAIRS, st.booleans())
def test_any_checks_give_a_rising_curve_inside_its_interval_that_spares_a_far_larger_crowd(pairs, has_offset):
    raw, truth = np.array(pairs, float).T
    curve = Curve.fit(raw, truth, has_offset)
    counts = np.linspace(0, 5000, 2001)
    corrected, low, high = Correction(curve, 0.3, 0.1, len(raw), DAY)(counts)
    assert corrected[0] == 0
    assert (np.diff(corrected) > 0).all()
    assert (low >= 0).all() and (low <= corrected).all() and (corrected < high).all()
    far = counts >= max(5 * truth.max(), 1.5 * raw.max() + 2)
    assert (corrected[far] >= 0.9 * counts[far]).all()


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.6, 0), (1.1, 12)])
def test_nine_frames_in_ten_lie_inside_their_interval_and_the_stated_error_is_honest(gain, offset):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(25):
        truth = rng.integers(5, 80, 220).astype(float)
        raw = gain * truth + offset + rng.normal(0, 0.4 * np.sqrt(truth))
        _, correction = learn_correction(raw[None, :20], truth[:20], DAY)
        count, low, high = correction(raw[20:])
        error = np.abs(count - truth[20:]).sum() / truth[20:].sum()
        outcomes.append((np.mean((low <= truth[20:]) & (truth[20:] <= high)), error, correction.error))
    inside, error, stated = np.mean(outcomes, axis=0)
    assert 0.85 < inside < 0.97
    assert error < 0.09
    assert stated == pytest.approx(error, rel=0.15)


def test_the_interval_widens_beyond_what_was_checked_and_a_better_way_to_count_is_taken():
    rng = np.random.default_rng(1)
    truth = rng.integers(20, 40, 20).astype(float)
    way, correction = learn_correction(1.5 * truth + rng.normal(0, [[9], [1], [9]], (3, 20)), truth, DAY)
    count, low, high = correction(np.array([45.0, 300.0]))
    inside, beyond = (high - low) / count
    assert way == 1
    assert beyond > 3 * inside
    assert str(correction) == f"±{correction.error:.0%}, checked on 20 frames on 3 March 2025"
