import warnings

import pytest
import torch

from cpnet.runtime import hardware
from tests.support.footage import write_photo

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine's GPU works")


def with_an_old_driver():
    warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
    return False


@pytest.fixture(autouse=True)
def a_driver(monkeypatch):
    monkeypatch.setattr(hardware, "_loads", lambda library: True)
    hardware._has_usable_gpu.cache_clear()
    yield
    hardware._has_usable_gpu.cache_clear()


@pytest.mark.parametrize("is_available", [with_an_old_driver, lambda: True], ids=["old driver", "listed, but fails"])
def test_a_gpu_that_cannot_be_used_gives_way_to_the_cpu(run, toy_model, tmp_path, monkeypatch, is_available):
    arguments = ["count", write_photo(tmp_path / "a.jpg"), "--model", toy_model, "--json"]
    on_cpu = run(*arguments, "--device=cpu")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    assert "GPU" not in run(*arguments, "--device=cpu").err
    fallen_back = run(*arguments)
    assert (fallen_back.status, fallen_back.rows) == (0, on_cpu.rows)
    assert fallen_back.err.count("the CPU is used") == 1
    assert hardware.best_device().type == "cpu"


@pytest.mark.parametrize("command", ["count", "train", "evaluate"])
def test_a_gpu_that_was_asked_for_is_never_replaced(run, toy_data, command):
    refused = run(command, toy_data, "--device=cuda")
    assert (refused.status, "--device cuda cannot be had" in refused.err) == (2, True)
