"""Side by side with pyolaf 0.2.1: the same frames and planes, on the CPU."""

import contextlib
import io
import os
import shutil
import time

import numpy as np
import scipy.fft
import tifffile
import torch
import yaml

from plenoscope import Reconstructor, calibrate
from tests.benchmarks.setups import seconds
from tests.support import microscopes as real
from tests.support.microscopes import DATA

VOXELS, ITERATIONS, THEIR_ITERATIONS = 5, 16, 8


def run(folder):
    scenes = {
        "vesicle": (real.VESICLE, (real.VESICLE_FRAME, real.VESICLE_WHITE, real.VESICLE_DARK)),
        "urchin": (real.URCHIN, (real.URCHIN_FRAME, real.URCHIN_WHITE, real.URCHIN_DARK)),
    }
    for name, (optics, paths) in scenes.items():
        # Below these rows, a dust speck sends pyolaf's calibration into an endless loop.
        frame, white, dark = (tifffile.imread(DATA / path)[:1900] for path in paths)
        shutil.rmtree(os.environ["PLENOSCOPE_CACHE"], ignore_errors=True)
        ours = plenoscope(optics, frame, white, dark)
        quiet = io.StringIO()
        with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
            theirs = pyolaf(optics, frame, white, folder)
        targets = {
            "set-up, s": 4 if name == "vesicle" else None,
            "iteration, s": 200,
            "default frame, s": 200,
        }
        for key, value in ours.items():
            yield f"{name}: {key}, Plenoscope", value, None
            yield f"{name}: {key}, pyolaf", theirs[key], None
            if key in targets:
                yield "    times faster", theirs[key] / value, targets[key] and (">=", targets[key])


def plenoscope(optics, frame, white, dark):
    """An iteration is a whole frame's time, correction included, over its iterations. The default
    frame is by TCD, with its verdict, and has 4 voxels per lenslet where the others have 5."""
    start = time.perf_counter()
    scope = calibrate(optics, white=white, dark=dark)
    options = {"iterations": ITERATIONS, "voxels_per_lenslet": VOXELS, "device": "cpu"}
    reconstructor = Reconstructor(scope, frame.shape, method="rld", **options)
    setup, voxels = time.perf_counter() - start, np.prod(reconstructor.volume_shape)
    iteration = seconds(lambda: reconstructor(frame), 3) / ITERATIONS
    reconstructor = None
    reconstructor = Reconstructor(scope, frame.shape, device="cpu")
    return {
        "megavoxels": voxels / 1e6,
        "set-up, s": setup,
        "iteration, s": iteration,
        "default frame, s": seconds(lambda: reconstructor(frame), 3),
    }


def pyolaf(optics, frame, white, folder):
    """An iteration is its two projections alone, with all cores offered to its FFTs. One is
    timed, and a frame counts as 8 of them."""
    from pyolaf import geometry, lf, project, transform

    settings = {
        "gridType": "reg",
        "focus": "single",
        "plenoptic": 1,
        "uLensMask": 1,
        "M": optics.magnification,
        "NA": optics.numerical_aperture,
        "n": optics.medium_index,
        "WaveLength": optics.wavelength_um,
        "ftl": 200_000,
        "fm": optics.lenslet_focal_length_um,
        "lensPitch": optics.lenslet_pitch_um,
        "pixelPitch": optics.pixel_size_um,
        "tube2mla": 0,
        "mla2sensor": 0,
    }
    (folder / "pyolaf.yaml").write_text(yaml.safe_dump(settings))
    with scipy.fft.set_workers(torch.get_num_threads()):
        start = time.perf_counter()
        camera = geometry.LFM_setCameraParams(folder / "pyolaf.yaml", 15)
        depths = [optics.z_min_um, optics.z_max_um], optics.z_step_um
        centres, resolution, found, wanted = geometry.LFM_computeGeometryParameters(
            camera, white, *depths, VOXELS
        )
        forward, backward = lf.LFM_computeLFMatrixOperators(camera, resolution, centres)
        setup = time.perf_counter() - start

        warp = transform.format_transform(transform.LFM_retrieveTransformation(found, wanted))
        image = transform.transform_img(frame.astype(np.float32), warp, centres["offset"])
        size = np.array(image.shape)
        lateral = np.ceil(size * resolution["texScaleFactor"]).astype(int) | 1
        volume = np.ones((*lateral, optics.planes), np.float32)
        common = centres, resolution
        start = time.perf_counter()
        guess = project.LFM_forwardProject(forward, volume, *common, size, camera["range"])
        ratio = image / np.maximum(guess, 1e-6)
        project.LFM_backwardProject(backward, ratio, *common, lateral, camera["range"])
        iteration = time.perf_counter() - start
    return {
        "megavoxels": volume.size / 1e6,
        "set-up, s": setup,
        "iteration, s": iteration,
        "default frame, s": THEIR_ITERATIONS * iteration,
    }
