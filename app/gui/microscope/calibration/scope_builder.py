"""The scope that the calibration dialog's entries give. It runs off the window's thread."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lfcore.calibration.scope import Scope
from lfcore.calibration.sensor import SensorRegion
from lfcore.common.errors import InputError
from lfcore.io.images import Frame
from lfcore.optics.parameters import Optics


@dataclass(frozen=True, eq=False)
class PickedFrame:
    """A white or a dark frame, as the camera gave it. `in_scope` marks a scope's own."""

    name: str
    pixels: Frame
    path: Path | None = None
    region: SensorRegion | None = None
    in_scope: bool = False


def stored_frames(scope: Scope) -> tuple[PickedFrame | None, PickedFrame | None]:
    """The white and the dark frame that the scope was made with, where it has them."""

    def own(kind: str, pixels: Frame) -> PickedFrame:
        return PickedFrame(f"The {kind} frame of {scope.name}", pixels, None, scope.region, True)

    offset = _offset(scope.optics, scope.dark)
    return (
        None if scope.white is None else own("white", scope.white + offset),
        None if scope.dark is None else own("dark", scope.dark),
    )


def build_scope(
    optics: Optics,
    kind: str,
    white: PickedFrame | None,
    dark: PickedFrame | None,
    start: Scope | None,
) -> Scope:
    """The grid is fitted to a new `white` frame of this `kind`, and is else that of `start`.

    A PSF that `start` has from a file stays, unless the optics that shape it have changed.
    """
    if dark and white and dark.region and white.region and dark.region != white.region:
        raise InputError("the white and the dark frame show different regions of the sensor")
    if white is not None and not white.in_scope:
        scope = _fitted(optics, kind, white, dark)
    else:
        assert start is not None
        scope = _amended(start, optics, white, dark)
    if start is not None and replace(start, psf=None).psf_traits == scope.psf_traits:
        scope = replace(scope, psf=start.psf)
    return scope


def lenslet_centres(scope: Scope, frame_shape: tuple[int, ...]) -> Frame:
    """The (x, y) of each lenslet that lies on such a frame."""
    layout = scope.layout((frame_shape[0], frame_shape[1]))
    rows, columns = np.nonzero(layout.on_frame)
    return scope.grid.to_pixels(columns + layout.first[1], rows + layout.first[0])


def _fitted(optics: Optics, kind: str, white: PickedFrame, dark: PickedFrame | None) -> Scope:
    from lfcore.calibration.calibrate import calibrate

    scope = calibrate(
        optics,
        white=white.pixels if kind == "white" else None,
        sample=white.pixels if kind == "sample" else None,
        rectified=round(optics.pitch_px) if kind == "rectified" else None,
        dark=dark.pixels if dark else None,
    )
    return replace(scope, region=white.region)


def _amended(
    start: Scope, optics: Optics, white: PickedFrame | None, dark: PickedFrame | None
) -> Scope:
    from lfcore.calibration.calibrate import calibrate
    from lfcore.lenslets.fit import PITCH_TOLERANCE

    if not 1 / PITCH_TOLERANCE < optics.pitch_px / start.optics.pitch_px < PITCH_TOLERANCE:
        raise InputError(
            f"these optics imply a pitch of {optics.pitch_px:.1f} px, and the grid of {start.name} "
            f"has {start.grid.pitch_px:.1f} px; give a white frame to fit a new grid to"
        )
    scope = replace(start, optics=optics, psf=None, dark=start.dark if dark else None)
    if dark is not None and not dark.in_scope:
        if dark.region and start.region and dark.region != start.region:
            raise InputError(
                f"the dark frame and {start.name} show different regions of the sensor"
            )
        checked = calibrate(optics, rectified=start.pixels, dark=dark.pixels)
        shape = start.frame_shape or checked.frame_shape
        scope = replace(
            scope, dark=checked.dark, frame_shape=shape, region=start.region or dark.region
        )
    if white is None or start.white is None:
        return replace(scope, white=None)
    # A scope's white frame has the camera's offset taken off, and that may be another now.
    change = _offset(start.optics, start.dark) - _offset(optics, scope.dark)
    return replace(scope, white=start.white + change)


def _offset(optics: Optics, dark: Frame | None) -> Frame | np.float32:
    return np.float32(optics.dark_level or 0) if dark is None else dark
