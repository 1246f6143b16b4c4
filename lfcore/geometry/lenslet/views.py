"""Sub-aperture views: the specimen as seen through one place of the objective's pupil."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.calibration.scope import Scope
from lfcore.io.images import Frame


class SubApertureViews:
    """For frames of one scope and size."""

    def __init__(self, scope: Scope, frame_shape: tuple[int, int]) -> None:
        self.scope, self.layout = scope, scope.layout(frame_shape)
        # The pupil's rim is dim and mixes with its neighbours.
        self._reach = 0.42 * min(scope.optics.pupil_fill, 1)

    def view(self, frame: Frame, across: float, down: float) -> NDArray[np.float32]:
        """A pixel for each lenslet. (`across`, `down`) lies within the unit circle."""
        rows, columns = np.indices(self.layout.lenslets, sparse=True)
        first_row, first_column = self.layout.first
        at = self.scope.grid.to_pixels(
            columns + first_column + self._reach * across, rows + first_row + self._reach * down
        )

        def sample(image: Frame) -> NDArray[np.float32]:
            where = at[..., 1], at[..., 0]
            return np.asarray(ndimage.map_coordinates(image, where, np.float32, order=1))

        view = sample(frame)
        if self.scope.dark is not None:
            view -= sample(self.scope.dark)
        if self.scope.white is not None and self.scope.dark is not None:
            white = sample(self.scope.white)
            usual = max(float(np.percentile(white, 75)), 1e-6)
            view /= np.maximum(white / usual, 0.3)
        return np.where(self.layout.on_frame, view, np.nan).astype(np.float32)

    def angle_degrees(self, radius: float) -> float:
        """In the sample, between the axis and the view at this distance from the centre."""
        optics = self.scope.optics
        share = 2 * self._reach * radius / optics.pupil_fill
        return math.degrees(math.asin(share * optics.numerical_aperture / optics.medium_index))
