import pytest
import torch
from torch import nn

from cpnet.training import optimisers
from cpnet.training.recipes import GENERAL


def step_with(precision, monkeypatch):
    monkeypatch.setattr(optimisers, "reduced_precision", lambda device: precision)
    torch.manual_seed(0)
    layer = nn.Conv2d(16, 32, 3).to(memory_format=torch.channels_last)
    before = layer.weight.detach().clone()
    layer(torch.randn(4, 16, 8, 8)).square().mean().backward()
    with torch.profiler.profile(record_shapes=True) as profile:
        optimisers.Optimisers(layer, GENERAL).step(0.01, torch.amp.GradScaler("cpu", enabled=False))
    return layer.weight.detach() - before, {
        event.input_dtypes[0] for event in profile.events() if event.name == "aten::mm"
    }


def test_muon_takes_the_same_step_without_bfloat16_where_that_is_emulated(monkeypatch):
    (native, narrow), (emulated, wide) = (step_with(own, monkeypatch) for own in (torch.bfloat16, None))
    assert (narrow, wide) == ({"c10::BFloat16"}, {"float"})
    assert float((native - emulated).norm() / native.norm()) == pytest.approx(0, abs=0.05)
