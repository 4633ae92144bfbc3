from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from pipelines.count.engines import MIN_PARCEL_FRAMES, shrinking_parcels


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
