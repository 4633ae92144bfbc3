import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from cpnet.maps.metrics import map_quality


def test_psnr_and_ssim_match_scikit_image():
    target, noise = np.random.default_rng(0).random((2, 37, 50), np.float32) / 100
    predicted, peak = (target + noise) / 2, target.max()
    expected = (
        peak_signal_noise_ratio(target, predicted, data_range=peak),
        structural_similarity(
            target, predicted, data_range=peak, gaussian_weights=True, sigma=1.5, use_sample_covariance=False
        ),
    )
    assert map_quality(predicted, target) == pytest.approx(expected, rel=1e-4)
