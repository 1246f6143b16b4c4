"""Finding the z range that holds a specimen, from frames of it."""

from collections.abc import Sequence

import numpy as np
import torch

from lfcore.calibration.derived_scopes import with_planes
from lfcore.calibration.scope import Scope
from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError
from lfcore.geometry.depth_spectrum import Covariance
from lfcore.geometry.selection import geometry_of
from lfcore.io.images import Frame, check_frame, size_text

# Depths are counted here as the parallax of the outermost ray, in view pixels. Slabs have this
# thickness near the focus, and this share of their depth further out, up to this depth.
_SLAB, _SLAB_SHARE, _DEEPEST = 1.0, 0.12, 40
_FIT_ITERATIONS = 40
# The range may leave this share of the structure beyond each end, and then has a margin of this
# parallax and this share of its width.
_LEFT_OUT, _MARGIN, _MARGIN_SHARE = 0.01, 0.5, 0.05
# A frame whose structure is less certain than this shows no specimen.
_LEAST_CERTAINTY = 0.5


def suggest_depths(
    scope: Scope, frames: Sequence[Frame], *, device: str | torch.device | None = None
) -> tuple[float, float]:
    """Return the lowest and the highest z in µm that hold the specimen of (height, width) frames.

    It is the range of `specimen_depths`, or the scope's own where the frames show no specimen.
    """
    own = scope.optics.z_min_um, scope.optics.z_max_um
    return specimen_depths(scope, frames, device=device) or own


@torch.no_grad()
def specimen_depths(
    scope: Scope, frames: Sequence[Frame], *, device: str | torch.device | None = None
) -> tuple[float, float] | None:
    """Return the z range in µm of the frames' structure, or None if they are dark or featureless.

    The scope's own range plays no part, unless its PSF is from a file: the result then lies within
    that file's planes, and is all of them if nothing is known of other depths. It has a small
    margin, and an even glow does not widen it.
    """
    if not len(frames):
        raise InputError("a z range can only be found from one frame or more")
    height, width = check_frame(frames[0]).shape
    # The correction of frames needs a PSF, and that of a single plane is the quickest.
    in_focus = scope if scope.psf else with_planes(scope, (0, 0))
    device = choose_device(device)
    geometry = geometry_of(in_focus, 2, device)
    own = scope.optics.depths_um[0], scope.optics.depths_um[-1]
    if (other := geometry.other_depths) is None:
        return own
    faces = _slab_faces(min(_DEEPEST, other.farthest_um * other.parallax_per_um))
    rows, columns = geometry.field_of_view((height, width)).shape
    spectrum = other.spectrum((rows, columns), faces)
    preprocess, covariances = geometry.preprocessor((height, width)), []
    for frame in frames:
        if check_frame(frame).shape != (height, width):
            raise InputError(
                f"the frame has {size_text(frame.shape)}, and the earlier ones "
                f"{size_text((height, width))}"
            )
        covariances.append(spectrum.covariance(*preprocess(frame)()[0]))
    prior = torch.ones(len(faces) - 1)
    shares, certainty = spectrum.fit(Covariance.pooled(covariances), prior, _FIT_ITERATIONS)
    if certainty < _LEAST_CERTAINTY:
        return None
    below = np.concatenate([[0], shares.double().cumsum(0).numpy()])
    ends = np.interp([_LEFT_OUT, 1 - _LEFT_OUT], below, faces)
    ends += np.array([-1, 1]) * (_MARGIN + _MARGIN_SHARE * (ends[1] - ends[0]))
    limits = own if scope.psf else (-other.farthest_um, other.farthest_um)
    low, high = np.clip(ends / other.parallax_per_um, *limits)
    return float(low), float(high)


def _slab_faces(deepest: float) -> list[float]:
    """Return the parallaxes at which the slabs begin and end, to both sides of the focus."""
    faces = [_SLAB / 2]
    while faces[-1] < deepest:
        faces.append(faces[-1] + max(_SLAB, _SLAB_SHARE * faces[-1]))
    return [-face for face in reversed(faces)] + faces
