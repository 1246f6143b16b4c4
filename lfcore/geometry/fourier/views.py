"""A Fourier microscope's views as sub-aperture views: each is one lenslet's place in the pupil."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lfcore.calibration.fourier.report import views_report
from lfcore.calibration.scope import FourierScope
from lfcore.io.images import Frame


class LensletViews:
    """A sampler of the lenslets' views from the raw frames of a Fourier scope.

    A place (`across`, `down`) in the pupil lies within the unit circle, which passes through the
    outermost lenslet. It stands for the view whose lenslet is nearest.
    """

    def __init__(self, scope: FourierScope) -> None:
        self._scope, pixel_um = scope, scope.optics.sample_pixel_um
        # As z rises, a view moves away from its own lenslet, by the tangent of its ray's angle.
        self._tangents = places = -views_report(scope).parallax_px_per_um * pixel_um
        if not places.any():  # The PSF of a single plane shows no parallax.
            places = scope.views.centres_px - scope.views.centres_px.mean(0)
        self._places = places / np.hypot(*places.T).max()
        half_height, half_width = np.divide(scope.views.field_um, 2 * pixel_um)
        y, x = (np.arange(0.5 - half, half) for half in (half_height, half_width))
        self._offsets = np.array(np.meshgrid(y, x, indexing="ij"))
        beyond_circle = np.hypot(y[:, None] / half_height, x / half_width) > 1
        self._stopped = beyond_circle & (scope.views.stop == "round")

    def view(self, frame: Frame, across: float, down: float) -> NDArray[np.float32]:
        """Return the (height, width) view nearest to a place, in camera pixels about its centre.

        The scope's dark frame is taken off. Pixels off the frame or behind the stop are NaN.
        """
        centre = self._scope.views.centres_px[self._nearest(across, down)]
        where = self._offsets + centre[::-1, None, None]

        def sample(image: Frame) -> NDArray[np.float32]:
            return np.asarray(ndimage.map_coordinates(image, where, np.float32, 1, cval=np.nan))

        view = sample(frame)
        if self._scope.dark is not None:
            view -= sample(self._scope.dark)
        view[self._stopped] = np.nan
        return view

    def describe(self, across: float, down: float) -> str:
        """Return a sentence on which view a place stands for, and its angle in the sample."""
        index = self._nearest(across, down)
        degrees = math.degrees(math.atan(math.hypot(*self._tangents[index])))
        angle = f", from {degrees:.0f}° off the axis" if self._tangents.any() else ""
        return f"View {index + 1} of {len(self._places)}{angle}."

    def _nearest(self, across: float, down: float) -> int:
        return int(np.hypot(*(self._places - (across, down)).T).argmin())
