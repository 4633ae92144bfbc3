import pytest

from pipelines.cluster.executor import LocalLimits


@pytest.mark.parametrize(
    ("address", "cores", "gpu", "on_ray"),
    [("", 4, False, []), ("", 8, False, [101]), ("", 4, True, [101]), ("127.0.0.1:6379", 4, False, [11, 100, 101])],
)
def test_a_large_job_goes_to_ray_unless_one_small_machine_is_all_there_is(monkeypatch, address, cores, gpu, on_ray):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("pipelines.cluster.executor.cores", lambda: cores)
    monkeypatch.setattr("pipelines.cluster.executor.has_gpu", lambda: gpu)
    assert list(filter(LocalLimits(10, if_ray_must_start=100).prefers_ray, (10, 11, 100, 101))) == on_ray
