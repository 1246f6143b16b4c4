"""The corrected frames of a refinement, and the pupil that they show."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from lfcore.calibration.derived_scopes import with_planes
from lfcore.calibration.white_fit import MOST_MISFIT, fit_cell
from lfcore.geometry.base import Health, Measurement
from lfcore.geometry.lenslet.geometry import LensletGeometry
from lfcore.io.images import Frame
from lfcore.optics.aberrations import Aberrations
from lfcore.optics.psf import view_rays
from lfcore.reconstruction.quality.checks import judge
from lfcore.reconstruction.quality.verdict import CALIBRATION, DARK, LEVELS, Verdict

from .crops import Crop, cut, noise_of
from .excerpt import Excerpt
from .model import VOXELS

# Of more views than this, every other is used. The optics then draw little detail between them.
_MOST_VIEWS = 140


class Observations:
    """The frames of an excerpt that are fit for use, as measurements on a `device`.

    `scope` is the excerpt's, with the pupil that the excerpt shows, and `pupil_errors` has the
    standard errors of that fit. `kept` is the (N, N) mask of the views that the `measurements`
    have. `indices` are their `frames`' places in the series, and `fault` is the verdict on the last
    frame that was left out.
    """

    def __init__(self, excerpt: Excerpt, device: torch.device) -> None:
        scope, self.device = excerpt.scope, device
        fit = fit_cell(scope.optics, excerpt.pupil, scope.aberrations, centre=True)
        self.pupil_errors: dict[str, float] = {}
        if fit.misfit <= MOST_MISFIT:
            scope, self.pupil_errors = replace(scope, aberrations=fit.aberrations), fit.errors
        self.scope = scope

        # The correction needs only the image of the pupil, which one plane gives.
        geometry = LensletGeometry(with_planes(scope, (0, 0)), VOXELS, device)
        height, width = excerpt.frames[0].shape
        self._preprocess, lit = geometry.preprocessor((height, width)), geometry.kernel.lit
        places = torch.arange(len(lit))
        self.kept = lit & (((places[:, None] + places) % 2 == 0) | (lit.sum() <= _MOST_VIEWS))
        self._used = self.kept[lit]

        self.frames: list[Frame] = []
        self.measurements: list[Measurement] = []
        self.indices: list[int] = []
        self.fault: Verdict | None = None
        # Without a white frame, a pupil that is off its place is what the fit is for.
        unfit = (DARK, LEVELS) if scope.white is None else (DARK, LEVELS, CALIBRATION)
        for index, frame in zip(excerpt.indices, excerpt.frames, strict=True):
            measurement, health = self._examine(frame)
            health.check_grid()
            if (verdict := judge(health)).cause in unfit:
                self.fault = verdict
                continue
            self.frames.append(frame)
            self.measurements.append(measurement)
            self.indices.append(index)

    def batch(self, crops: Sequence[Crop], aberrations: Aberrations | None = None) -> Measurement:
        """Return crops as one batch, corrected as a scope with these `aberrations` would have it.

        The flat field makes the white frame look as the scope's own PSF predicts.
        """
        values, weight = cut(self.measurements, crops)
        if aberrations is not None and self.scope.white is not None:
            theirs, own = (
                view_rays(self.scope.optics, one, len(self.kept))[0][self.kept]
                for one in (aberrations, self.scope.aberrations)
            )
            values *= (theirs / own).to(self.device)
        return Measurement(values, weight)

    def noise(self, crops: Sequence[Crop]) -> Tensor:
        """Return a sample of the noise in the values of the crops' `batch`."""
        samples = {
            index: noise_of(self.frames[index], lambda frame: self._examine(frame)[0].values)
            for index in {crop.frame for crop in crops}
        }
        return torch.cat([samples[crop.frame][:, crop.rows, crop.columns] for crop in crops])

    def _examine(self, frame: Frame) -> tuple[Measurement, Health]:
        (values, weight), health = self._preprocess(frame)()
        return Measurement(values[..., self._used], weight[..., self._used]), health
