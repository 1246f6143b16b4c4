"""Projecting a made-up specimen, or the user's own stack, through a scope."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lfcore.calibration.scope import LensletScope, Scope, as_scope
from lfcore.common import choices
from lfcore.common.errors import InputError, check_choice, check_count, check_range, prefix_errors
from lfcore.io.images import MAX_PIXELS, Frame
from lfcore.io.volumes.volume import Floats, Volume, VolumeInfo, check_volume_size, read_volume
from lfcore.optics.parameters import BLOCK_PX

from .camera import camera_for
from .canvas import Canvas
from .noise import add_camera_noise
from .specimens import canvas_for, draw_specimen
from .stacks import check_stack, resample_stack, shape_at_voxel_size

# A specimen's defaults: the photons in the brightest pixel, and the frame's (rows, columns).
_DEFAULT_PHOTONS = 2000
_DEFAULT_LENSLETS = 24, 24
# The brightest pixel and its shot noise must fit in 16 bits.
_MIN_PHOTONS, _MAX_PHOTONS = 0.1, 60_000
# Unless the user asks for more voxels, finer stacks are averaged down to this before projection.
_MAX_STACK_VOXELS_PER_LENSLET = 16
# A specimen is drawn anew, up to so many times, while its peak in the field is below this share.
_MAX_DRAWINGS, _MIN_PEAK_SHARE = 20, 0.1


@dataclass(frozen=True)
class Simulation:
    """A simulated frame, and the true volume that it shows, in the units of `reconstruct`."""

    frame: Frame
    truth: Volume


def simulate(
    scope: Scope | str | Path,
    *,
    specimen: str | None = None,
    volume: Volume | Floats | str | Path | None = None,
    photons: float | None = None,
    voxels_per_lenslet: int | None = None,
    lenslets: tuple[int, int] | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Simulation:
    """Simulate the frame that a scope records of a kind of `specimen`, or of a ZYX `volume`.

    `photons` is the number in the brightest pixel, and gives a 16-bit frame with shot noise.
    Without it, a `specimen` gets 2,000 photons, and a `volume` gives a noise-free float32 frame.
    `lenslets` is the frame's (rows, columns), for a scope that takes frames of any size.
    """
    if (specimen is None) == (volume is None):
        raise InputError("give exactly one of specimen and volume")
    scope = as_scope(scope)
    check_count("seed", seed, 0, 2**63)
    rng = np.random.default_rng(seed)
    if photons is not None:
        check_range("photons", photons, _MIN_PHOTONS, _MAX_PHOTONS)
    if voxels_per_lenslet is not None:
        check_count("voxels per lenslet", voxels_per_lenslet, 1, choices.MAX_VOXELS_PER_LENSLET)
    if lenslets and scope.frame_shape:
        raise InputError("this scope fixes the frame's size; leave out --lenslets (lenslets=)")

    if volume is None:
        voxels = voxels_per_lenslet or choices.VOXELS_PER_LENSLET
        photons = photons or _DEFAULT_PHOTONS
        shape = _frame_shape(scope, lenslets or _DEFAULT_LENSLETS)
        canvas = canvas_for(scope.optics, scope.view_shape(shape), voxels, rng)
        check_volume_size(canvas.shape)
        kind = specimen or ""
        check_choice("specimen", kind, (*choices.SPECIMENS, *choices.UNFAMILIAR_SPECIMENS))
        camera = camera_for(scope, shape, voxels, progress=progress)
        stack = _specimen_within(camera.best_field, kind, canvas)
    else:
        stack, size_um = _load_stack(volume)
        with prefix_errors(volume if isinstance(volume, str | Path) else "the volume"):
            stack, voxels = _resample_for_scope(stack, size_um, scope, voxels_per_lenslet)
            whole = -(-stack.shape[1] // voxels), -(-stack.shape[2] // voxels)
            shape = _frame_shape(scope, lenslets or whole)
            rows, columns = scope.view_shape(shape)
            stack = _crop_or_pad(stack, (scope.optics.planes, rows * voxels, columns * voxels))
        camera = camera_for(scope, shape, voxels, progress=progress)

    frame, stack = camera.light(stack), _within(camera.field, stack)
    if photons and frame.any():
        exposure = photons / frame.max()
        frame, stack = add_camera_noise(frame * exposure, rng), stack * exposure
    counts = frame.numpy() + (
        scope.dark if scope.dark is not None else scope.optics.dark_level or 0
    )
    info = VolumeInfo(scope.optics.voxel_size_um(voxels), scope.optics.z_min_um)
    counts = counts.round().clip(0, 65535).astype(np.uint16) if photons else counts
    return Simulation(counts, Volume(stack.numpy(), info))


def _specimen_within(field: Tensor, kind: str, canvas: Canvas) -> Tensor:
    """Draw a ZYX specimen that shows in the (rows, columns) `field`, and ends at its edge."""
    for _ in range(_MAX_DRAWINGS):
        stack = _within(field, draw_specimen(kind, canvas))
        if stack.max() >= _MIN_PEAK_SHARE:
            break
    return stack


def _within(field: Tensor, stack: Tensor) -> Tensor:
    """Return a ZYX stack with zeros outside the (rows, columns) mask of its view pixels."""
    voxels = stack.shape[1] // len(field)
    return stack * field.repeat_interleave(voxels, 0).repeat_interleave(voxels, 1)


def _frame_shape(scope: Scope, lenslets: tuple[int, int]) -> tuple[int, int]:
    """Return the scope's (height, width), or if it has none, that of (rows, columns) `lenslets`."""
    if scope.frame_shape:
        return scope.frame_shape
    assert isinstance(scope, LensletScope)
    for count in lenslets:
        check_count("the number of lenslets", count, 1, MAX_PIXELS)
    height, width = (round(count * scope.grid.pitch_px) for count in lenslets)
    if height * width > MAX_PIXELS:
        raise InputError(f"{lenslets} lenslets make no frame of up to {MAX_PIXELS:,} pixels")
    return height, width


def _load_stack(volume: Volume | Floats | str | Path) -> tuple[Tensor, tuple[float, ...] | None]:
    """Return a volume's values, and its (z, y, x) voxel size in µm if it has one."""
    if isinstance(volume, str | Path):
        data, size_um = read_volume(Path(volume))
    elif isinstance(volume, Volume):
        data, size_um = volume.data, volume.info.voxel_size_um
    else:
        data, size_um = volume, None
    return torch.from_numpy(np.array(data, np.float32)), size_um


def _resample_for_scope(
    stack: Tensor, size_um: tuple[float, ...] | None, scope: Scope, voxels: int | None
) -> tuple[Tensor, int]:
    """Resample a ZYX stack to the scope's z step, and to a whole number of voxels per lenslet.

    Return the stack and that number. `size_um` is the stack's (z, y, x) voxel size. Without one,
    the stack must have the scope's planes, and stays as it is.
    """
    optics = scope.optics
    check_stack(stack)
    if size_um is None:
        if len(stack) != optics.planes:
            raise InputError(
                f"has {len(stack)} planes and no voxel size, and the scope has {optics.planes}"
            )
        return stack, voxels or _infer_voxels_per_lenslet(stack, scope)
    # A Fourier microscope's volume shows nothing finer than a camera pixel.
    most = _MAX_STACK_VOXELS_PER_LENSLET if isinstance(scope, LensletScope) else BLOCK_PX
    voxels = voxels or min(max(round(optics.view_pixel_um / size_um[2]), 1), most)
    return resample_stack(
        stack, shape_at_voxel_size(stack.shape, size_um, optics.voxel_size_um(voxels))
    ), voxels


def _infer_voxels_per_lenslet(stack: Tensor, scope: Scope) -> int:
    """Return the voxels per lenslet of a stack with no voxel size, if its shape leaves no doubt."""
    _, height, width = stack.shape
    if scope.frame_shape:
        rows, columns = scope.view_shape(scope.frame_shape)
        allowed = range(1, choices.MAX_VOXELS_PER_LENSLET + 1)
        fitting = {s for s in allowed if (rows * s, columns * s) == (height, width)}
    else:
        assert isinstance(scope, LensletScope)
        usual = choices.VOXELS_PER_LENSLET, scope.pixels
        fitting = {s for s in usual if height % s == width % s == 0}
    if len(fitting) != 1:
        advice = "how many make a lenslet; give --voxels-per-lenslet"
        if not isinstance(scope, LensletScope):
            advice = f"their width; if it is a camera pixel's, give --voxels-per-lenslet {BLOCK_PX}"
        raise InputError(f"has no voxel size, and its {width}×{height} voxels do not show {advice}")
    return fitting.pop()


def _crop_or_pad(stack: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Crop or pad a stack to this shape, keeping it centred."""
    check_volume_size(shape)
    spare = [want - have for want, have in zip(shape, stack.shape, strict=True)]
    return pad(stack, [side for extra in spare[::-1] for side in (extra // 2, extra - extra // 2)])
