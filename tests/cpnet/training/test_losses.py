import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from cpnet.training.losses import LOSSES, euclidean_ssim, miscount, stray

TARGET, PREDICTED = np.random.default_rng(0).random((2, 37, 50), np.float32) / 100
PREDICTED = (TARGET + PREDICTED) / 2
WANG = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}


def test_the_papers_loss():
    similarity = structural_similarity(100 * TARGET, 100 * PREDICTED, data_range=1, **WANG)
    expected = np.mean((100 * TARGET - 100 * PREDICTED) ** 2) + 0.001 * (1 - similarity)
    assert euclidean_ssim(torch.tensor(PREDICTED)[None], torch.tensor(TARGET)[None]).item() == pytest.approx(
        expected, rel=1e-4
    )


@pytest.mark.parametrize("loss", LOSSES.values())
def test_a_loss_is_least_at_the_truth_and_lifts_an_empty_map(loss):
    target = torch.tensor(TARGET)[None]
    assert loss(target, target).item() == pytest.approx(0, abs=1e-5)
    assert min(loss(target * factor, target) for factor in (0.9, 1.1)) > 1e-4
    nothing = torch.zeros_like(target, requires_grad=True)
    loss(nothing, target).backward()
    assert nothing.grad.isfinite().all()
    assert nothing.grad.sum() < 0


def test_only_people_who_are_predicted_far_from_any_head_are_stray():
    target, near, far = torch.zeros(3, 1, 50, 50)
    target[0, 10, 10] = near[0, 13, 8] = far[0, 40, 49] = 1
    assert stray(target + near, target) == 0
    assert stray(target + near + 2 * far, target) == pytest.approx(2 * 100 / 50**2)


@pytest.mark.parametrize(("people_in_ten", "best"), [(2, 0), (8, 1)])
def test_the_absolute_error_makes_a_doubtful_thing_nobody_or_somebody(people_in_ten, best):
    thing, targets = torch.zeros(2, 10, 40, 40)
    thing[:, 5, 5] = targets[:people_in_ten, 5, 5] = 1
    for share in (0.1, 0.5, 0.9):
        counted = torch.tensor(share, requires_grad=True)
        (slope,) = torch.autograd.grad(miscount(counted * thing, targets), counted)
        assert slope * (share - best) > 0
