from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpnet.weights import read_weights
from pipelines.count.engines import MIN_PARCEL_FRAMES, most_local_frames, shrinking_parcels


@given(st.lists(st.integers(0, 32), max_size=300), st.integers(32, 256), st.integers(1, 100))
def test_parcels_hold_each_unit_once_in_order_and_within_the_limit(frames, largest, workers):
    units = [SimpleNamespace(number=number, frames=own) for number, own in enumerate(frames)]
    parcels = list(shrinking_parcels(units, largest, workers))
    assert [unit for parcel in parcels for unit in parcel] == units
    assert all(parcel and sum(unit.frames for unit in parcel) <= largest for parcel in parcels)


def test_parcels_start_large_and_end_small():
    sizes = [len(parcel) for parcel in shrinking_parcels([SimpleNamespace(frames=1)] * 5000, 256, workers=2)]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == 256
    assert sizes[-2] == MIN_PARCEL_FRAMES


@pytest.mark.parametrize(
    ("address", "cores", "gpu", "on_ray"),
    [("", 4, False, False), ("", 8, False, True), ("", 4, True, True), ("127.0.0.1:6379", 4, False, True)],
)
def test_a_large_job_goes_to_ray_unless_one_small_machine_is_all_there_is(monkeypatch, address, cores, gpu, on_ray):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("pipelines.count.engines.cores", lambda: cores)
    monkeypatch.setattr("pipelines.count.engines.has_gpu", lambda: gpu)
    assert (most_local_frames(read_weights("cpnet-lite")) < 100_000) == on_ray
