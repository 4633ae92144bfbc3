import pytest

from cpnet.errors import UsageError
from pipelines.cluster.nodes import Cluster, Machine
from pipelines.cluster.sizing import Size, size_training


def cluster_of(machines, can_grow=False):
    return Cluster({}, [Machine(*m) for m in machines], can_grow)


@pytest.mark.parametrize(
    ("cluster", "asked", "size"),
    [
        (cluster_of([(2, 0)]), None, Size(2, 1, False)),
        (cluster_of([(32, 0)]), None, Size(4, 8, False)),
        (cluster_of([(16, 0), (2, 0)]), 3, Size(3, 5, False)),
        (cluster_of([(64, 0), (12, 2)]), None, Size(2, 6, True)),
        (cluster_of([(4, 0), (16, 1)], can_grow=True), None, Size(4, 8, True)),
        (cluster_of([(8, 0)], can_grow=True), 12, Size(12, 8, False)),
    ],
)
def test_training_is_sized_for_the_cluster_at_its_largest(cluster, asked, size):
    assert size_training(cluster, asked, batch_size=16) == size


def test_with_frozen_normalisation_a_small_batch_has_a_worker_for_each_core():
    assert size_training(cluster_of([(2, 0)]), None, batch_size=6) == Size(1, 2, False)
    assert size_training(cluster_of([(2, 0)]), None, batch_size=6, is_frozen=True) == Size(2, 1, False)


def test_a_request_beyond_a_fixed_cluster_is_refused():
    with pytest.raises(UsageError, match="has 2 GPUs"):
        size_training(cluster_of([(8, 1)] * 2), 3, batch_size=16)
