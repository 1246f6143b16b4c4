"""The metrics, against scikit-image's and SciPy's."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage import metrics as theirs

from lfcore.training import metrics
from lfcore.training.metrics import lpips_metric


def ours(metric, *volumes):
    return metric(*(torch.tensor(v, dtype=torch.float32)[None] for v in volumes))


def test_the_metrics_agree_with_other_libraries(volumes):
    peak = volumes[1].max()
    expected = theirs.peak_signal_noise_ratio(*volumes, data_range=peak)
    assert ours(metrics.psnr, *volumes) == pytest.approx(expected, abs=1e-3)
    expected = theirs.structural_similarity(
        *volumes, data_range=peak, gaussian_weights=True, use_sample_covariance=False
    )
    assert ours(metrics.ssim, *volumes) == pytest.approx(expected, abs=1e-3)
    expected = np.corrcoef([ndimage.laplace(v).ravel() for v in volumes])[0, 1]
    assert ours(metrics.edge_preservation, *volumes) == pytest.approx(expected, abs=1e-3)


@pytest.mark.skipif(not find_spec("lpips"), reason="the extra `lpips` is not installed")
def test_lpips_gives_what_its_authors_code_gives(volumes):
    metric, truth = lpips_metric(), volumes[1]
    found = [ours(metric, ndimage.gaussian_filter(truth, sigma), truth) for sigma in (0, 0.5, 2)]
    assert found == pytest.approx([0, 0.029966, 0.452853], abs=1e-4)
