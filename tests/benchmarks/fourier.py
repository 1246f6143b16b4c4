"""A Fourier microscope beside the whole-frame Richardson-Lucy that its labs run."""

import time

import numpy as np
import tifffile
import torch

from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.weights import PixelWeights
from lfcore.simulation.camera import camera_for
from lfcore.training.metrics import psnr
from plenoscope import Reconstructor, Scope, calibrate, simulate
from tests.benchmarks.commands import plenoscope
from tests.benchmarks.setups import seconds
from tests.support import fourier_reference as reference
from tests.support.fourier_scopes import fourier_scope
from tests.support.microscopes import as_yaml
from tests.support.reference import PHANTOMS

# Its views are 120 pixels apart, and a specimen fills a disc of 113.
RIG = reference.Rig(
    frame_shape=(372, 384),
    magnification=14.4,
    lenslet_pitch_um=780,
    lenslet_focal_length_um=22_000,
    z_min_um=-15,
    z_max_um=15,
    z_step_um=1.5,
    transmission=(1, 0.9, 0.75, 0.95, 0.8, 1, 0.7),
    aberration_waves=0.04,
    misplaced_px=1,
    seed=7,
)
SIDE, PHOTONS, MOST_ITERATIONS, PATIENCE = 113, (2000, 200), 1000, 20
SENSOR = {
    "frame_shape": (2048, 2048),
    "magnification": 14.4,
    "lenslet_pitch_um": 4290,
    "lenslet_focal_length_um": 119_000,
    "z_min_um": -30,
    "z_max_um": 30,
    "z_step_um": 1.5,
}


def best_iterate_db(frame, truth):
    best, best_at = -np.inf, 0
    for done, volume in enumerate(reference.richardson_lucy(RIG, frame - 100.0, truth.shape), 1):
        if (db := psnr(torch.tensor(volume), truth)) > best:
            best, best_at = db, done
        if done >= min(best_at + PATIENCE, MOST_ITERATIONS):
            return best, best_at


def run_quality(folder):
    """The second simulator's specimens, through a scope from its noisy bead stack."""
    scope = calibrate(RIG.keys, psf=reference.bead_stack(RIG, bleaching=0.1))
    methods = {name: Reconstructor(scope, RIG.frame_shape, method=name) for name in ("tcd", "rld")}
    disc = np.hypot(*np.indices((SIDE, SIDE)) - SIDE // 2) < SIDE / 2
    gains = {name: [] for name in methods}
    for seed, (photons, kind) in enumerate((one, kind) for one in PHOTONS for kind in PHANTOMS):
        specimen = reference.specimen(RIG, kind, (SIDE, SIDE), seed) * disc
        light = reference.frame(RIG, specimen)
        frame = reference.exposed(light, photons, seed=seed)
        truth = torch.tensor(specimen * photons / light.max())
        best, iteration = best_iterate_db(frame, truth)
        for name, reconstructor in methods.items():
            volume = torch.tensor(reconstructor(frame))
            inside = slice(first := volume.shape[1] // 2 - SIDE // 2, first + SIDE)
            gains[name].append(psnr(volume[:, inside, inside], truth) - best)
        label = f"{kind}, {photons} photons: tcd over RLD's best, no. {iteration}, dB"
        yield label, gains["tcd"][-1], (">=", -0.5)
    yield "tcd over the best plain RLD with the true PSF, dB", np.mean(gains["tcd"]), (">=", 1)
    yield "rld, dB", np.mean(gains["rld"]), None


def whole_frame_iterations(stack, frame):
    """Plain Richardson-Lucy on the whole sensor, with no padding and the transfer functions kept.

    It goes plane by plane and sums in the Fourier domain, which is its fastest form on a CPU.
    """
    transfer = [torch.fft.rfft2(torch.fft.ifftshift(page)) for page in stack]
    volume = torch.full(stack.shape, float(frame.mean()) / len(stack))
    while True:
        spectrum = torch.zeros_like(transfer[0])
        for plane, one in zip(volume, transfer, strict=True):
            spectrum.addcmul_(torch.fft.rfft2(plane), one)
        ratio = torch.fft.rfft2(frame / torch.fft.irfft2(spectrum, frame.shape).clamp_(min=1e-3))
        for plane, one in zip(volume, transfer, strict=True):
            plane *= torch.fft.irfft2(ratio * one.conj(), frame.shape)
        yield volume


def run_speed(folder):
    """A whole sensor with 7 views and 41 planes, from its bead stack."""
    true = fourier_scope(stop="none", **SENSOR)
    camera, planes = camera_for(true, true.frame_shape, 4), true.optics.planes
    point, pages = torch.zeros(planes, *np.multiply(true.view_shape(true.frame_shape), 4)), []
    for z in range(planes):
        point.zero_()[z, point.shape[1] // 2, point.shape[2] // 2] = 1
        pages.append(camera.light(point))
    stack = torch.stack(pages)
    frame = simulate(true, specimen="tubulin").frame
    del camera, pages, point

    typed, beads, raw, scope = (folder / name for name in ("o.yaml", "b.tif", "f.tif", "scope"))
    typed.write_text(as_yaml({key: SENSOR.get(key, usual) for key, usual in RIG.keys.items()}))
    tifffile.imwrite(beads, reference.exposed(stack.numpy()), photometric="minisblack")
    tifffile.imwrite(raw, frame)
    start = time.perf_counter()
    plenoscope("calibrate", typed, "--psf", beads, "-o", scope, start=("-m", "plenoscope"))
    yield "calibrate from the bead stack, from process start, s", time.perf_counter() - start, None

    geometry = geometry_of(Scope.load(scope), 4, torch.device("cpu"))
    operator = geometry.forward_model(true.view_shape(frame.shape))
    (values, weight), _ = geometry.preprocessor(frame.shape)(frame)()
    weights = PixelWeights.of(operator, weight)
    plain, usual = (RichardsonLucy(operator, values, weights, plain=one) for one in (True, False))
    labs = whole_frame_iterations(stack, torch.tensor(frame - np.float32(100)).clamp(min=0))
    usual.after(2)  # Momentum begins with the third.
    # They take turns, so that a busy spell of the machine slows all three.
    rounds = [[seconds(one) for one in (labs.__next__, plain.step, usual.step)] for _ in range(5)]
    theirs, own, with_momentum = np.median(rounds, 0)
    yield "an iteration on the whole frame, s", theirs, None
    yield "a plain iteration on the views' fields, s", own, None
    yield "    times as fast", theirs / own, (">=", 5)
    yield "with momentum and view gains, as rld makes it, s", with_momentum, None
    yield "    times as fast", theirs / with_momentum, (">=", 5)
    del labs, stack, operator, weights, plain, usual

    for method in ("tcd", "rld", "refocus"):
        options = "--scope", scope, "--method", method, "-o", folder / "volume.tif"
        facts = plenoscope("reconstruct", raw, *options)
        yield f"{method} by the command: set-up, s", facts["setup_seconds"], None
        yield "    a frame, s", facts["seconds_per_frame"], None
        yield "    peak memory, GB", facts["gb"], ("<=", 4)
