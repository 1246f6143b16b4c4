"""That a narrow z range gives a wide one's planes, and what that costs a specimen within it."""

import time
from dataclasses import replace

import numpy as np

from lfcore.calibration.scope import LensletScope
from lfcore.reconstruction.depth_survey import suggest_depths
from lfcore.reconstruction.tcd.model_files import shipped_model
from plenoscope import Reconstructor
from tests.benchmarks.setups import PAPERS, SENSOR, seconds
from tests.support import reference
from tests.support.deep_specimens import DEEP, agreement, images_of, layer
from tests.support.microscopes import DATA, real_frame

_OPTICS = replace(DEEP.optics, z_min_um=-30, z_max_um=30, z_step_um=2.5)
# Planes with less of the light hold only the blur of the others, so there is nothing to compare.
_LEAST_SHARE = 0.03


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
