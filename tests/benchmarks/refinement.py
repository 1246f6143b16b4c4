"""What `refine` gains and costs, through the second simulator and on real frames."""

from dataclasses import replace

import numpy as np
import tifffile
import torch

from lfcore.calibration.scope import LensletScope
from lfcore.common.filters import resize_laterally
from lfcore.optics.aberrations import IDEAL
from lfcore.training.data.microscopes import UNSEEN_OPTICS
from lfcore.training.metrics import psnr
from plenoscope import Reconstructor, Scope, calibrate, reconstruct, refine
from tests.benchmarks.commands import plenoscope
from tests.benchmarks.setups import seconds
from tests.support import microscopes as real
from tests.support import reference
from tests.support.responses import held_out_errors

OPTICS = replace(UNSEEN_OPTICS[0], z_min_um=-24, z_max_um=24, z_step_um=2)
# These are of about the size that the real vesicle's microscope has.
TRUE_OPTICS = replace(OPTICS, numerical_aperture=0.65)
FLAWS = reference.Flaws(
    (-0.025, 0.015), (0.02, -0.045), (0.015, 0.01), 0.025, (-0.025, 0.02), 0.7, 0.4
)
N, FIELD, MARGIN = 11, 20, 4
INSIDE = ..., *[slice(MARGIN * N, -MARGIN * N)] * 2


def specimens(kinds, rng):
    shape = OPTICS.planes, *[(FIELD + 2 * MARGIN) * N] * 2
    depth_px = N * OPTICS.z_step_um / OPTICS.view_pixel_um
    return np.stack([reference.phantom(kind, shape, N, depth_px, rng) for kind in kinds])


def expose(volumes, rng, optics=OPTICS, flaws=reference.FLAWLESS):
    """Frames with 2,000 photons at the peak, their true volumes, and a white frame."""
    images = reference.project(optics, volumes, flaws)[INSIDE]
    exposures = 2000 / images.max((1, 2), keepdims=True)
    truths = torch.tensor(volumes[INSIDE] * exposures[:, None]).float()
    white = rng.poisson(np.tile(reference.pupil_image(optics, flaws), (FIELD, FIELD)) * 10_000)
    frames = rng.poisson(images * exposures).astype(np.uint16)
    return frames, resize_laterally(truths, (4 * FIELD, 4 * FIELD)), white.astype(np.uint16)


def frame_seconds(scope, frame, repeats=3):
    reconstructor = Reconstructor(scope, frame.shape)
    return seconds(lambda: reconstructor(frame), repeats)


def run(folder):
    """Two frames refine the scope, and five others are scored."""
    rng = np.random.default_rng(11)
    volumes = specimens(("cells", "filaments", *reference.PHANTOMS), rng)

    def quality(scope, frames, truths):
        found = torch.tensor(reconstruct(frames[2:], scope).data)
        return np.mean([psnr(*pair) for pair in zip(found, truths[2:], strict=True)])

    typed = LensletScope.rectified(OPTICS, N)
    frames, truths, white = expose(volumes, rng)
    yield "flawless microscope, dB", (flawless := quality(typed, frames, truths)), None
    again = refine(frames[:2], calibrate(OPTICS, white=white)).scope
    yield (
        "    lost by calibrate --white and refine",
        flawless - quality(again, frames, truths),
        ("<=", 0.1),
    )
    ideal_s = frame_seconds(typed, frames[2])

    frames, truths, white = expose(volumes, rng, TRUE_OPTICS, FLAWS)
    calibrated = calibrate(OPTICS, white=white)
    for name, scope, target in (
        ("the typed optics", typed, None),
        ("calibrate --white", calibrated, None),
        ("calibrate --white and refine", refine(frames[:2], calibrated).scope, ("<=", 1.5)),
        ("refine alone", refined := refine(frames[:2], typed).scope, ("<=", 1.5)),
    ):
        yield f"flawed, with {name}: dB lost", flawless - quality(scope, frames, truths), target
    yield (
        "a frame's time over a flawless one's",
        frame_seconds(refined, frames[2]) / ideal_s,
        ("<=", 2),
    )


def run_depths(folder):
    """Three frames of a sweep refine the scope, and beads at known depths are then measured."""
    rng = np.random.default_rng(12)
    (specimen,) = specimens(["filaments"], rng)
    specimen[:3] = specimen[-3:] = 0
    beads, planes = np.zeros_like(specimen), (3, 6, 18, 21)
    corners = [(MARGIN + y) * N + 3 for y in (5, 14)]
    for plane, (y, x) in zip(planes, np.ndindex(2, 2), strict=True):
        beads[plane, corners[y] : corners[y] + 4, corners[x] : corners[x] + 4] = 1
    volumes = np.stack([*(np.roll(specimen, move, 0) for move in (3, 0, -3)), beads])
    true_um = np.array(OPTICS.depths_um)[list(planes)]

    def depth_error(scope, frame):
        volume = reconstruct(frame, scope, z=(-26, 26, 1)).data
        profiles = (
            volume.reshape(len(volume), 2, 2 * FIELD, 2, 2 * FIELD).sum((2, 4)).reshape(-1, 4)
        )
        found_um = np.linspace(-26, 26, len(volume)) @ profiles**2 / (profiles**2).sum(0)
        return 100 * np.abs(found_um / true_um - 1).max()

    for name, fault in (
        ("sensor 8% further", {"sensor_distance_um": 1.08 * OPTICS.sensor_gap_um}),
        ("index 1.47 for 1.33", {"medium_index": 1.47}),
    ):
        frames, _, white = expose(volumes, rng, replace(OPTICS, **fault))
        scope = calibrate(OPTICS, white=white)
        yield f"{name}: worst depth error, %", depth_error(scope, frames[3]), None
        scope = refine(frames[:3], scope, stage_step_um=3 * OPTICS.z_step_um).scope
        yield "    after a stage sweep", depth_error(scope, frames[3]), ("<=", 3)


def run_real(folder):
    """The command refines on whole frames. Hidden pixels are those of `real_frame`'s crops."""
    data = real.DATA
    urchin = calibrate(real.URCHIN, white=data / real.URCHIN_WHITE, dark=data / real.URCHIN_DARK)
    for name, file, scope in (
        ("vesicle", real.VESICLE_FRAME, real.real_frame("vesicle")[1]),
        ("beads", "beads/beads.tif", calibrate(real.BEADS, white=data / "beads/white.tif")),
        ("heart", "rectified/heart_N19.tif", calibrate(real.HEART, rectified=19)),
        ("urchin", real.URCHIN_FRAME, urchin),
    ):
        typed, output = replace(scope, aberrations=IDEAL), folder / f"{name}.scope"
        typed.save(folder / "typed.scope", overwrite=True)
        report = plenoscope("refine", data / file, "--scope", folder / "typed.scope", "-o", output)
        yield f"{name}: refine, after torch has loaded, s", report["seconds"], ("<=", 60)
        yield "    peak memory, GB", report["gb"], ("<=", 4)
        refined, whole = Scope.load(output), tifffile.imread(data / file)
        times = [frame_seconds(one, whole, 1) for one in (typed, refined)]
        yield "    a frame by tcd, refined, s", times[1], None
        yield "    over the ideal scope's", times[1] / times[0], ("<=", 2)

        frame, cropped = real.real_frame(name)
        before, after = (
            held_out_errors(frame, replace(cropped, aberrations=one.aberrations))[0]
            for one in (typed, refined)
        )
        floor = 100 * report["noise_floor"]
        yield "    tcd's error on hidden pixels, ideal, %", before, None
        yield "    refined", after, ("<=", round(before, 2))
        yield "    noise floor", floor, None
        yield (
            "    share of the variance above it that is removed",
            (before**2 - after**2) / (before**2 - floor**2),
            (">=", 0.5),
        )
