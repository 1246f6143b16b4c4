"""The entries of the fine-tune queue: frames with their true stacks. It needs no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.arrays import ArrayFormat
from lfcore.io.damage import header_values
from lfcore.io.images import Frame
from lfcore.io.volumes.volume import Floats, read_volume
from lfcore.optics.parameters import BLOCK_PX
from lfcore.reconstruction.quality.verdict import Verdict

FRAME_FORMAT, STACK_FORMAT = ArrayFormat("queued frame", 1), ArrayFormat("true stack", 1)

# The longest sides of a thumbnail and of a signature.
_THUMBNAIL_PX, _SIGNATURE_PX = 96, 64
# A frame whose signature correlates more than this with a queued one's teaches nothing new.
_DUPLICATE_CORRELATION = 0.95
# The share by which a true stack's extent may differ from the volume's.
_EXTENT_TOLERANCE = 0.04
# A square of this share of a round field's width lies inside it, with room for its blurred edge.
_CLEAR_SHARE = 0.65


@dataclass(frozen=True, eq=False)
class QueueEntry:
    """An entry describes a queued frame, whose pixels stay on disk until they are asked for.

    `microscope` is the key of its scope's `OpticsFingerprint`, and `scope_file` names the queue's
    copy of that scope. `added` is in seconds since 1970. `by_hand` is true if the user added the
    frame, and false if it was queued because its `verdict` flagged it. `signature`, from
    `signature_of`, is a small image by which near-duplicates are recognised.

    If the file cannot be used, `problem` says why, and the entry belongs to no microscope.
    """

    path: Path
    microscope: str = ""
    scope_name: str = ""
    scope_file: str = ""
    added: float = 0.0
    by_hand: bool = False
    verdict: Verdict | None = None
    thumbnail: NDArray[np.uint8] = field(default_factory=lambda: np.zeros((1, 1), np.uint8))
    signature: Floats = field(default_factory=lambda: np.zeros(0, np.float32))
    has_truth: bool = False
    problem: str = ""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read an entry from the frame's file. A file that is bad gives one with a `problem`."""
        try:
            with (
                FRAME_FORMAT.open(path, ("thumbnail", "likeness")) as (arrays, metadata),
                header_values(),
            ):
                return cls(
                    path,
                    str(metadata["microscope"]),
                    str(metadata["scope_name"]),
                    Path(metadata["scope_file"]).name,
                    float(metadata["added"]),
                    bool(metadata["by_hand"]),
                    metadata["verdict"] and Verdict(**metadata["verdict"]),
                    arrays["thumbnail"],
                    arrays["likeness"],
                )
        except InputError as error:
            return cls(path, problem=str(error))

    @property
    def name(self) -> str:
        """The name by which the command line lists and removes the frame."""
        return self.path.stem

    @property
    def truth_path(self) -> Path:
        """The file that holds the true stack, if the frame has one."""
        return self.path.with_suffix(".stack")

    def frame(self) -> Frame:
        """Read the raw (height, width) frame."""
        with FRAME_FORMAT.open(self.path) as (arrays, _):
            return arrays["frame"]

    def scope(self) -> Scope:
        """Read the scope that the frame was taken with."""
        return Scope.load(self.path.with_name(self.scope_file))

    def truth(self) -> Floats:
        """Read the true ZYX stack, on its own grid and in its own units."""
        with STACK_FORMAT.open(self.truth_path) as (arrays, _):
            return arrays["stack"]

    def resembles(self, signature: Floats) -> bool:
        """Return whether a frame with this signature is a near-duplicate of the entry's."""
        same = self.signature.shape == signature.shape
        return same and float(np.vdot(self.signature, signature)) > _DUPLICATE_CORRELATION

    def is_replaced_by(self, frame: Frame, scope_file: str, *, with_truth: bool) -> bool:
        """Return whether a near-duplicate `frame` that the user adds takes this entry's place.

        An entry without a true stack is replaced if the new frame comes `with_truth` or with
        another `scope_file`, or if the entry was not added by hand, or cannot be read. An entry
        with a true stack is replaced only by a frame `with_truth`, and only if the two frames are
        identical or the entry cannot be read.
        """
        try:
            self.scope()
            same = np.array_equal(self.frame(), frame, equal_nan=True)
        except InputError:
            return with_truth or not self.has_truth
        if self.has_truth:
            return with_truth and same
        return with_truth or not self.by_hand or self.scope_file != scope_file


def frame_overview(frame: Frame, scope: Scope) -> Floats:
    """Return a picture of the specimen in view pixels, which hides the microscope's own pattern.

    It is the whole frame at a pixel to a lenslet, or the middle of a Fourier microscope's view.
    """
    if isinstance(scope, FourierScope):
        frame, pixels = _middle_of_a_view(frame, scope), float(BLOCK_PX)
    else:
        assert isinstance(scope, LensletScope)
        pixels = scope.grid.pitch_px
    shape = np.maximum(np.rint(np.divide(frame.shape, pixels)), 1)
    image = np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0)
    return _resized(image, shape, Image.Resampling.BOX)


def _middle_of_a_view(frame: Frame, scope: FourierScope) -> Frame:
    """Return the part of the frame's most central view that keeps clear of its field's edge."""
    centres_px, size = scope.views.centres_px[:, ::-1], np.array(frame.shape)
    centre = centres_px[np.square(centres_px - size / 2).sum(1).argmin()]
    half_px = np.divide(scope.views.field_um, 2 * scope.optics.sample_pixel_um) * _CLEAR_SHARE
    top, left = first = np.rint(centre - half_px).astype(int).clip(0, size - 1)
    bottom, right = np.maximum(np.rint(centre + half_px).astype(int), first + 1)
    return frame[top:bottom, left:right]


def signature_of(picture: Floats) -> Floats:
    """Return the fine detail of a `frame_overview`, as a small image whose norm is 1.

    The dot product of two signatures is their correlation, whatever the frames' gain, offset and
    vignetting.
    """
    small = _resized(picture, np.minimum(picture.shape, _SIGNATURE_PX), Image.Resampling.BOX)
    coarse = _resized(small, np.minimum(small.shape, 2 + min(small.shape) // 16))
    detail = (small - _resized(coarse, np.array(small.shape))).astype(float)
    length = np.linalg.norm(detail)
    if not length > 1e-5 * np.abs(small).max():  # Even frames are all alike.
        detail, length = np.ones(small.shape), small.size**0.5
    return np.asarray(detail / length, np.float32)


def thumbnail_of(picture: Floats) -> NDArray[np.uint8]:
    """Return a (height, width) picture at a thumbnail's size, with its contrast stretched."""
    shape = np.multiply(picture.shape, _THUMBNAIL_PX / max(picture.shape))
    picture = _resized(picture, np.maximum(np.rint(shape), 1))
    low, high = picture.min(), np.percentile(picture, 99.9)
    return np.asarray(255 * ((picture - low) / max(high - low, 1e-30)).clip(0, 1), np.uint8)


def read_truth(path: Path, scope: Scope, frame_shape: tuple[int, int]) -> Floats:
    """Read a true ZYX stack, and refuse it unless it spans the same space as a frame's volume."""
    stack, size_um = read_volume(path)
    optics, (rows, columns) = scope.optics, scope.view_shape(frame_shape)
    wanted = np.multiply((optics.planes, rows, columns), optics.voxel_size_um(1))
    with prefix_errors(path):
        if stack.ndim != 3 or not np.isfinite(stack).all() or stack.min() == stack.max():
            raise InputError("must be one ZYX stack that shows a specimen, with no NaN in it")
        if size_um is None:
            skew = stack.shape[1] * columns / (stack.shape[2] * rows)
            if len(stack) != optics.planes or abs(skew - 1) > _EXTENT_TOLERANCE:
                raise InputError(
                    f"has no voxel size, so it must have the scope's {optics.planes} planes and "
                    f"the shape of the frame's volume, which is {columns} wide to {rows} high"
                )
            return stack
        found = np.multiply(stack.shape, size_um)
        if (abs(found - wanted) > np.maximum(_EXTENT_TOLERANCE * wanted, size_um)).any():
            sizes = ("×".join(f"{um:.1f}" for um in size[::-1]) for size in (found, wanted))
            raise InputError("spans {} µm, but the frame's volume spans {} µm".format(*sizes))
    return stack


def _resized(
    picture: Floats, shape: NDArray[np.number], how: Image.Resampling = Image.Resampling.BILINEAR
) -> Floats:
    return np.asarray(Image.fromarray(picture).resize((int(shape[1]), int(shape[0])), how))
