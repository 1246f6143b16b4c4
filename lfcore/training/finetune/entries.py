"""The files of the fine-tune queue: frames, their true stacks, and their likenesses. No torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfcore.calibration.scope import Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.arrays import ArrayFormat
from lfcore.io.damage import header_values
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import Floats, read_volume
from lfcore.reconstruction.quality.verdict import Verdict

FRAME_FORMAT, STACK_FORMAT = ArrayFormat("queued frame", 1), ArrayFormat("true stack", 1)

_THUMBNAIL, _LIKENESS = 96, 64
# Frames whose likenesses correlate more than this teach nothing new.
_NEAR_DUPLICATE = 0.95
# The share by which a true stack's extent may differ from the volume's.
_SLACK = 0.04


@dataclass(frozen=True, eq=False)
class QueueEntry:
    """A queued frame. `microscope` is its `Owner.key`, and `added` is in seconds since 1970.

    One whose file cannot be used has a `problem`, and belongs to no microscope.
    """

    path: Path
    microscope: str = ""
    scope_name: str = ""
    scope_file: str = ""
    added: float = 0.0
    by_hand: bool = False
    verdict: Verdict | None = None
    thumbnail: NDArray[np.uint8] = field(default_factory=lambda: np.zeros((1, 1), np.uint8))
    likeness: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    has_truth: bool = False
    problem: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Without the frame itself."""
        try:
            with (
                FRAME_FORMAT.open(path, ("thumbnail", "likeness")) as (arrays, told),
                header_values(),
            ):
                return cls(
                    path,
                    str(told["microscope"]),
                    str(told["scope_name"]),
                    Path(told["scope_file"]).name,
                    float(told["added"]),
                    bool(told["by_hand"]),
                    told["verdict"] and Verdict(**told["verdict"]),
                    arrays["thumbnail"],
                    arrays["likeness"],
                )
        except InputError as error:
            return cls(path, problem=str(error))

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def truth_path(self) -> Path:
        return self.path.with_suffix(".stack")

    def frame(self) -> Frame:
        with FRAME_FORMAT.open(self.path) as (arrays, _):
            return arrays["frame"]

    def scope(self) -> Scope:
        return Scope.load(self.path.with_name(self.scope_file))

    def truth(self) -> Floats:
        with STACK_FORMAT.open(self.truth_path) as (arrays, _):
            return arrays["stack"]

    def resembles(self, likeness: Floats) -> bool:
        same = self.likeness.shape == likeness.shape
        return same and float(np.vdot(self.likeness, likeness)) > _NEAR_DUPLICATE

    def gives_way_to(self, frame: Frame, scope_file: str, *, with_truth: bool) -> bool:
        """Whether a near-duplicate that the user adds takes this one's place. A true stack gives
        way only to another of the very same frame."""
        try:
            self.scope()
            same = np.array_equal(self.frame(), frame, equal_nan=True)
        except InputError:
            return with_truth or not self.has_truth
        if self.has_truth:
            return with_truth and same
        return with_truth or not self.by_hand or self.scope_file != scope_file


def lenslet_picture(frame: Frame, scope: Scope) -> Floats:
    """The frame with about a pixel to each lenslet, so that the lenslets' own pattern is gone."""
    lenslets = np.maximum(np.rint(np.divide(frame.shape, scope.grid.pitch_px)), 1)
    image = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
    return _resized(image, lenslets, Image.Resampling.BOX)


def likeness_of(picture: Floats) -> Floats:
    """A unit vector that ignores the gain, the offset and the vignetting."""
    small = _resized(picture, np.minimum(picture.shape, _LIKENESS), Image.Resampling.BOX)
    coarse = _resized(small, np.minimum(small.shape, 2 + min(small.shape) // 16))
    detail = (small - _resized(coarse, np.array(small.shape))).astype(float)
    length = np.linalg.norm(detail)
    if not length > 1e-5 * np.abs(small).max():  # Even frames are all alike.
        detail, length = np.ones(small.shape), small.size**0.5
    return np.asarray(detail / length, np.float32)


def thumbnail_of(picture: Floats) -> NDArray[np.uint8]:
    shape = np.multiply(picture.shape, _THUMBNAIL / max(picture.shape))
    picture = _resized(picture, np.maximum(np.rint(shape), 1))
    low, high = picture.min(), np.percentile(picture, 99.9)
    return np.asarray(255 * ((picture - low) / max(high - low, 1e-30)).clip(0, 1), np.uint8)


def read_truth(path: Path, scope: Scope, frame_shape: tuple[int, int]) -> Floats:
    """A ZYX stack that spans the same space as the frame's volume."""
    stack, size_um = read_volume(path)
    optics, (rows, columns) = scope.optics, scope.layout(frame_shape).lenslets
    wanted = np.multiply((optics.planes, rows, columns), optics.voxel_size_um(1))
    with prefix_errors(path):
        if stack.ndim != 3 or not np.isfinite(stack).all() or stack.min() == stack.max():
            raise InputError("must be one ZYX stack that shows a specimen, with no NaN in it")
        if size_um is None:
            skew = stack.shape[1] * columns / (stack.shape[2] * rows)
            if len(stack) != optics.planes or abs(skew - 1) > _SLACK:
                raise InputError(
                    f"has no voxel size, so it must have the scope's {optics.planes} planes and "
                    f"the shape of the frame's {columns}×{rows} lenslets"
                )
            return stack
        found = np.multiply(stack.shape, size_um)
        if (abs(found - wanted) > np.maximum(_SLACK * wanted, size_um)).any():
            sizes = ("×".join(f"{um:.1f}" for um in size[::-1]) for size in (found, wanted))
            raise InputError("spans {} µm, but the frame's volume spans {} µm".format(*sizes))
    return stack


def _resized(
    picture: Floats, shape: NDArray[np.number], how: Image.Resampling = Image.Resampling.BILINEAR
) -> Floats:
    return np.asarray(Image.fromarray(picture).resize((int(shape[1]), int(shape[0])), how))
