"""Sub-aperture views: the specimen as seen through one place of the objective's pupil."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.calibration.scope import LensletScope
from lfcore.io.images import Frame

# Views are taken within this share of the pupil's diameter from its centre, because its rim is dim
# and mixes with the neighbouring pupils.
_REACH = 0.42
# In the flat field, a response below this share of the usual one counts as this share, so that dust
# and the field stop do not turn into noise.
_MIN_RESPONSE = 0.3


class SubApertureViews:
    """A sampler of sub-aperture views from the raw frames of one scope and size."""

    def __init__(self, scope: LensletScope, frame_shape: tuple[int, int]) -> None:
        self.scope, self.layout = scope, scope.layout(frame_shape)
        # The diameter of the typed pupil's image, and the reach within the real one, in lenslets.
        self._typed_fill = scope.optics.pupil_fill * scope.aberrations.sensor_distance
        self._reach = _REACH * min(scope.aberrations.pupil_fill(scope.optics), 1)

    def view(self, frame: Frame, across: float, down: float) -> NDArray[np.float32]:
        """Return the (rows, columns) view through one place of the pupil, a pixel per lenslet.

        The place (`across`, `down`) lies within the unit circle. The scope's dark frame is taken
        off, and if it has a white frame too, the view is flat-fielded. Lenslets off the frame are
        NaN.
        """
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
            view /= np.maximum(white / usual, _MIN_RESPONSE)
        return np.where(self.layout.on_frame, view, np.nan).astype(np.float32)

    def angle_degrees(self, radius: float) -> float:
        """Return a view's angle to the optical axis in the sample.

        `radius` is the distance of the view's (across, down) from the pupil's centre, from 0 to 1.
        """
        optics = self.scope.optics
        share = 2 * self._reach * radius / self._typed_fill
        sine = share * optics.numerical_aperture / optics.medium_index
        return math.degrees(math.asin(min(sine, 1)))

    def describe(self, across: float, down: float) -> str:
        """Return a sentence on the angle from which a place of the pupil sees the specimen."""
        return f"Seen from {self.angle_degrees(math.hypot(across, down)):.0f}° off the axis."
