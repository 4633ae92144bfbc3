from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipelines.count.engines import MIN_BATCH_FRAMES, shrinking_batches


@given(st.lists(st.integers(0, 32), max_size=300), st.integers(32, 256), st.integers(1, 100))
def test_batches_hold_each_unit_once_in_order_and_within_the_limit(frames, largest, workers):
    units = [SimpleNamespace(number=number, frames=own) for number, own in enumerate(frames)]
    batches = list(shrinking_batches(units, largest, workers))
    assert [unit for batch in batches for unit in batch] == units
    assert all(batch and sum(unit.frames for unit in batch) <= largest for batch in batches)


def test_batches_start_large_and_end_small():
    sizes = [len(batch) for batch in shrinking_batches([SimpleNamespace(frames=1)] * 5000, 256, workers=2)]
    assert sizes == sorted(sizes, reverse=True)
    assert sizes[0] == 256
    assert sizes[-2] == MIN_BATCH_FRAMES


@pytest.mark.parametrize("frames", [5_000, 100_000])
def test_a_large_cluster_gets_work_for_every_worker_in_few_batches(frames):
    assert 500 <= len(list(shrinking_batches([SimpleNamespace(frames=1)] * frames, 256, workers=500))) <= 1000
