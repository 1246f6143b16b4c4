"""The last word on a `live` volume where the PSF is in doubt, as it is on any real microscope."""

from torch import Tensor

from ..microscope.native_plane import smooth_native_planes
from ..microscope.projector import Projector
from .coverage import Coverage
from .rld import Deconvolution

_ITERATIONS = 2
_NATIVE_WIDTH = 0.5
_MOST_GAIN = 10


def consistent(
    projector: Projector, frame: Tensor, coverage: Coverage, volume: Tensor, outside: Tensor
) -> Tensor:
    """A (1, z, y, x) volume near this one that explains the frame. `outside` gives its margin.

    The networks leave out light that they cannot place. It is put back as an even haze, which
    Richardson-Lucy then moves to where the frame has it. Detail within a lenslet's width, near the
    native plane, rests on diffraction that only an exact PSF predicts, so it is smoothed.
    """

    def smoothed(inside: Tensor) -> Tensor:
        return smooth_native_planes(inside, projector.optics, projector.voxels, _NATIVE_WIDTH)

    volume = smoothed(volume.clone())
    cells = projector.from_zyx(volume, outside)
    light = (frame.clamp(min=0) * coverage.weight).sum()
    missing = (light - (cells * coverage.sensitivity).sum()).maximum(0.01 * light)
    haze = missing / coverage.sensitivity.sum().clamp(min=1e-6)
    deconvolution = Deconvolution(projector, frame, coverage, start=cells + haze)
    for _ in range(_ITERATIONS):
        deconvolution.step()
    volume += haze
    # The correction has the lenslet grid in it, so it is smoothed once more than the volume.
    gain = projector.to_zyx(deconvolution.volume) / volume.clamp(min=1e-30)
    return volume.mul_(smoothed(smoothed(gain.clamp_(max=_MOST_GAIN))))
