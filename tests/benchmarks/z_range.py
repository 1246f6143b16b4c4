"""That a narrow z range gives a wide one's planes, and what that costs a specimen within it."""

import time
from dataclasses import replace

import numpy as np

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.depth_survey import suggest_depths
from lfcore.reconstruction.tcd.model_files import shipped_model
from plenoscope import Reconstructor
from tests.benchmarks.setups import PAPERS, SENSOR, seconds
from tests.support import deep_fourier, fourier_frames, fourier_reference, reference
from tests.support.deep_specimens import DEEP, agreement, images_of, layer
from tests.support.microscopes import DATA, real_frame

_OPTICS = replace(DEEP.optics, z_min_um=-30, z_max_um=30, z_step_um=2.5)
# Planes with less of the light hold only the blur of the others, so there is nothing to compare.
_LEAST_SHARE = 0.03
# Fourier microscopes whose views are 160 pixels across, and solved from -12 to 12 µm.
_SEVEN = replace(
    deep_fourier.RIG, lenslet_pitch_um=1040, lenslet_focal_length_um=25_600, frame_shape=(512, 524)
)
_THREE = replace(
    _SEVEN, arrangement="three", lenslet_focal_length_um=17_600, frame_shape=(400, 400)
)
_FAR_LAYERS, _FAR_SHARE = ((16, 22), (-32, -22)), 0.4


def compared(label, scope, frames, z, method):
    first, last = map(scope.optics.depths_um.index, z)
    wide, narrow = (
        Reconstructor(scope, frames[0].shape, method=method, z=one) for one in (None, z)
    )
    pairs = []
    for frame in frames:
        whole = wide(frame)
        if whole[first : last + 1].sum() > _LEAST_SHARE * whole.sum():
            pairs.append(agreement(narrow(frame), whole[first : last + 1]))
    lights, correlations = zip(*pairs, strict=True)
    label = f"{label}, {z[0]:g} to {z[1]:g} µm, {method}"
    yield f"{label}: light off by, %", 100 * np.abs(np.array(lights) - 1).max(), ("<=", 20)
    yield f"{label}: correlation", min(correlations), (">=", 0.9)


def costs(setup):
    (frame,) = setup.frames(1)
    draft = {"model": shipped_model("draft"), "voxels_per_lenslet": 2}
    for name, options in (("rld", {"method": "rld"}), ("draft", draft)):
        reconstructor = Reconstructor(setup.scope, frame.shape, **options)
        yield f"{setup}: {name} pays, %", added_percent(reconstructor, frame), ("<=", 20)
    start = time.perf_counter()
    suggest_depths(setup.scope, [frame])
    yield f"{setup}: finding the range, s", time.perf_counter() - start, None


def added_percent(reconstructor, frame):
    measurement, _ = reconstructor._preprocess(frame)()
    added = seconds(lambda: reconstructor._solver._beyond.remove(measurement))
    return 100 * added / (seconds(lambda: reconstructor(frame), 1) - added)


def run(folder):
    """Each figure of agreement is the worst of its specimens."""
    rng = np.random.default_rng(0)
    volumes = [layer(kind, -30, 30, 1, rng, _OPTICS) for kind in reference.PHANTOMS]
    dim, bright = (
        layer("cells", -5, 20, 1, rng, _OPTICS),
        layer("vessels", -30, -20, 5, rng, _OPTICS),
    )
    frames = rng.poisson(images_of([*volumes, dim + bright], _OPTICS)).astype(np.float32)
    scope = LensletScope.rectified(_OPTICS, DEEP.pixels)
    for method in ("tcd", "rld"):
        for z in ((-7.5, 7.5), (5, 17.5)):
            yield from compared("second simulator", scope, frames, z, method)
        if DATA.is_dir():
            frame, real = real_frame("vesicle")
            yield from compared("vesicle", real, [frame], (-4, 4), method)
    for setup in (PAPERS, SENSOR):
        yield from costs(setup)


def fourier_figures(label, rig, scope, truths, within, far):
    """`within` and `far` are the images of each kind's layers, and `truths` its first layer."""
    usual, blind = (Reconstructor(scope, rig.frame_shape, method="rld") for _ in range(2))
    blind._solver._beyond = None
    rows, shares = [], []
    for truth, (inside, *_), outside in zip(truths, within, far, strict=True):
        for image in outside:
            whole = (1 - _FAR_SHARE) * inside + _FAR_SHARE * image
            scale = (1 - _FAR_SHARE) * 2000 / whole.max()
            frame = fourier_reference.exposed(whole)
            alone = blind(fourier_reference.exposed(inside, scale * inside.max()))
            (result,), kept = usual.process([frame]), blind(frame)
            shares.append(result.verdict.beyond_share)
            rows.append(
                [
                    (*deep_fourier.against_truth(rig, one, scale * truth), agreement(one, alone)[1])
                    for one in (result.volume, kept, alone)
                ]
            )
    lights, true, as_alone = np.transpose(rows)
    for index, name in enumerate(("removed", "not removed", "no far light")):
        off, judged = 100 * np.abs(lights[index] - 1), name == "removed"
        yield f"{label}, {name}: light off by, %", np.median(off), ("<=", 20) if judged else None
        yield f"{label}, {name}: at worst, %", off.max(), None
        yield f"{label}, {name}: correlation", np.median(true[index]), None
        if name != "no far light":
            target = (">=", 0.9) if judged else None
            yield f"{label}, {name}: with the clean volume", np.median(as_alone[index]), target
    yield f"{label}: flagged as range, %", 100 * np.mean(np.array(shares) > 0.2), None
    frames = [
        fourier_reference.exposed(image, photons)
        for image in within.reshape(-1, *rig.frame_shape)
        for photons in (2000, 20)
    ]
    yield f"{label}: false alarms, %", 100 * np.mean(false_alarms(usual, frames)), ("<=", 10)


def false_alarms(reconstructor, frames):
    measurements = (reconstructor._preprocess(frame)()[0] for frame in frames)
    return [reconstructor._solver._beyond.remove(one)[0] is not one for one in measurements]


def run_fourier(folder):
    """Each figure is the median of ten specimens, which have 40% of their light beyond the range.

    Light and correlation are against the truth. The clean volume is that of a frame without the far
    light. Half of the specimens for false alarms lie in the last three planes.
    """
    spans = deep_fourier.NARROW, (8, 12), *_FAR_LAYERS
    for name, rig in (("7 views", _SEVEN), ("3 views", _THREE)):
        volumes = [
            deep_fourier.layer(rig, kind, *span, seed=500 + 10 * i + j)
            for i, kind in enumerate(reference.PHANTOMS)
            for j, span in enumerate(spans)
        ]
        images = deep_fourier.images_of(rig, volumes).reshape(-1, len(spans), *rig.frame_shape)
        for psf in ("computed", "measured"):
            scope = deep_fourier.scope_of(rig, psf == "measured")
            yield from fourier_figures(
                f"{name}, {psf}", rig, scope, volumes[:: len(spans)], images[:, :2], images[:, 2:]
            )
    if DATA.is_dir():
        scope, frame = fourier_frames.zebrafish()
        reconstructor = Reconstructor(scope, frame.shape, method="rld", z=(0, 180))
        yield "zebrafish: rld pays, %", added_percent(reconstructor, frame), ("<=", 10)
