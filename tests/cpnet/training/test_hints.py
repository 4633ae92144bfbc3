from dataclasses import replace

import numpy as np
import pytest
import torch

from cpnet.training.crops import Crops
from cpnet.training.hints import Hints, unexplained
from cpnet.training.loop import Trainer, fresh_network
from cpnet.training.recipes import TINY
from cpnet.weights import read_weights


def test_the_unexplained_share_is_that_of_least_squares():
    torch.manual_seed(0)
    features = torch.randn(8, 5, 6, 6)
    wanted = torch.einsum("bchw,cd->bdhw", features, torch.randn(5, 3)) + 2 * torch.randn(8, 3, 6, 6)
    given, target = ((own - own.mean(0)).movedim(1, 3).flatten(0, 2).numpy() for own in (features, wanted))
    shares = np.linalg.lstsq(given, target)[1] / np.square(target).sum(axis=0)
    assert unexplained(features, wanted) == pytest.approx(shares.mean(), rel=1e-3)
    assert unexplained(features, wanted + 9 * torch.randn(3, 6, 6)) == pytest.approx(shares.mean(), rel=1e-3)


@pytest.mark.slow
def test_a_hinted_student_comes_nearer_to_the_teachers_features(toy_splits):
    teacher = read_weights("cpnet-large")
    recipe = replace(TINY, batch_size=2, normalisation_steps=0, learning_rate=1e-3)
    pixels, target = Crops(toy_splits[0], recipe).batch([0, 1])

    def left_over(hint_weight):
        own = replace(recipe, hint_weight=hint_weight)
        network = fresh_network(own)
        feed = lambda shares: ((pixels, target) for _ in shares)  # noqa: E731
        steps = Trainer(network, own, *toy_splits, feed=feed, teacher=teacher.network()).run()
        for _ in range(5):
            next(steps)
        return Hints(network, teacher.network()).follow(network, torch.tensor(pixels))[1].item()

    assert left_over(100) < left_over(0) - 0.01
