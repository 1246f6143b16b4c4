"""How well a Fourier microscope's volumes explain real frames, and what `refine` gains for them."""

import time
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from lfcore.calibration.derived_scopes import planes_covering, with_planes
from lfcore.calibration.fourier.arrangement import distances
from lfcore.common.choices import RLD_ITERATIONS
from lfcore.geometry.selection import geometry_of
from lfcore.reconstruction.rld import RichardsonLucy
from lfcore.reconstruction.tcd.first_estimate import first_estimate
from lfcore.reconstruction.tcd.model_files import load_model_for, shipped_model
from lfcore.reconstruction.weights import PixelWeights
from lfcore.refinement.fourier.optics import Rays
from plenoscope import calibrate, refine, suggest_depths
from tests.support import fourier_frames as real
from tests.support import fourier_reference as reference
from tests.support.fourier_flaws import FLAWS, SHAPE, exposures, mean_psnr, true_scope, typed_scope
from tests.support.reference import PHANTOMS

# Real views are binned 2×2, which their optics hardly resolve.
VOXELS = 2
RIG = replace(reference.SEVEN, stop=1)


class HiddenViews:
    """The views of one frame, each of which is in turn predicted from the others.

    Every prediction gets the gain that suits the hidden view best. It is scored where all the views
    measure, as the share of that view's amplitude by which it misses.
    """

    def __init__(self, scope, frame):
        self.scope, self.geometry = scope, geometry_of(scope, VOXELS, torch.device("cpu"))
        (self.values, self.weight), _ = self.geometry.preprocessor(frame.shape)(frame)()
        self.operator = self.geometry.forward_model(scope.view_shape(frame.shape))
        self.views = range(len(scope.views))
        seen = ndimage.binary_closing((self.weight[0] > 0.5).all(0), iterations=2)
        self.asked = self.weight[0].numpy() * ndimage.binary_erosion(seen, iterations=8)

    def error(self, view, prediction):
        true, asked = self.values[0, view].numpy(), self.asked[view]
        gain = (true * prediction * asked).sum() / (prediction**2 * asked).sum()
        return (
            100 * (((true - gain * prediction) ** 2 * asked).sum() / (true**2 * asked).sum()) ** 0.5
        )

    def by_volume(self, view, method):
        shown = self.weight.clone()
        shown[:, view] = 0
        values, weights = self.values * (shown > 0), PixelWeights.of(self.operator, shown)
        if method == "rld":
            volume = RichardsonLucy(self.operator, values, weights).after(RLD_ITERATIONS)
        else:
            solve = load_model_for(shipped_model(), self.scope).prepare(self.operator)
            # What lies outside the field is not returned, so it is taken from the deconvolution.
            outside, _ = first_estimate(self.operator, values, weights)
            volume = self.operator.from_zyx(solve(values, weights, None)[0].volume, outside)
        return self.error(view, self.operator.forward(volume)[0, view].numpy())

    def by_mean(self, view):
        """Each other view is moved by whichever shift suits the hidden one best, and has its gain.

        That knows more of the hidden view than a volume does.
        """
        pictures, weights = self.values[0].numpy(), self.weight[0].numpy()
        true, asked, finer = pictures[view], self.asked[view], 4
        size = [finer * n for n in true.shape]
        total, count = np.zeros((2, *true.shape))
        for other in (one for one in self.views if one != view):
            light, seen = pictures[other] * weights[other], weights[other]
            shared, own = (
                np.fft.irfft2(finer_spectrum(np.fft.rfft2(a) * np.fft.rfft2(b).conj(), size), size)
                for a, b in ((true * asked, light), (asked, light**2))
            )
            scores = shared / np.sqrt(own.clip(0.2 * own.max()))
            best = np.array(np.unravel_index(scores.argmax(), size))
            shift = ((best + np.array(size) // 2) % size - np.array(size) // 2) / finer
            light, seen = (ndimage.shift(one, shift, order=1) for one in (light, seen))
            total += light * (true * light * asked).sum() / (light**2 * asked).sum()
            count += seen
        return self.error(view, total / count.clip(0.1))

    def noise(self, view):
        """What the view has at its highest frequency in both y and x is taken for noise."""
        taps, true = np.array([1, -4, 6, -4, 1]) / 70**0.5, self.values[0, view].numpy()
        noise = ndimage.correlate1d(ndimage.correlate1d(true, taps, 0), taps, 1)
        asked = ndimage.binary_erosion(self.asked[view] > 0.99, np.ones((5, 5)))
        return 100 * np.linalg.norm(noise[asked]) / np.linalg.norm(true[asked])

    def mean(self, score, *arguments):
        return float(np.mean([score(view, *arguments) for view in self.views]))


def finer_spectrum(spectrum, size):
    """The spectrum of a real picture, with zeros up to the frequencies of a larger (y, x) size."""
    half, finer = len(spectrum) // 2, np.zeros((size[0], size[1] // 2 + 1), complex)
    finer[:half, : spectrum.shape[1]] = spectrum[:half]
    finer[-half:, : spectrum.shape[1]] = spectrum[-half:]
    return finer


def real_frames():
    for name in real.ZEBRAFISH_FRAMES:
        yield f"zebrafish {name}", *real.zebrafish(name)
    yield "mitochondria", *real.mito()


@torch.no_grad()
def run(folder):
    """Each figure is the mean over the views, for the planes that `--z auto` gives.

    `refine` and the choice of planes have seen all the views, but they hand on no volume.
    """
    for name in ("white", *real.ZEBRAFISH_FRAMES):
        kind = "white" if name == "white" else "sample"
        found = calibrate(real.ZEBRAFISH_OPTICS, **{kind: real.zebrafish_frame(name)})
        off_px = distances(real.ZEBRAFISH_CENTRES, found.views.centres_px).min(1).max()
        yield f"zebrafish {name}: the worst view's centre is off by, px", off_px, ("<=", 2)
    for name, scope, frame in real_frames():
        start = time.perf_counter()
        refined = refine(frame, scope).scope
        yield f"{name}: refine, s", time.perf_counter() - start, ("<=", 60)
        planes = planes_covering(scope, suggest_depths(scope, [frame]))
        before, after = (HiddenViews(with_planes(one, planes), frame) for one in (scope, refined))
        by_mean = before.mean(before.by_mean)
        yield "    a hidden view's error by the aligned mean of the others, %", by_mean, None
        for method in ("rld", "tcd"):
            for when, views in (("as calibrated", before), ("refined", after)):
                error = views.mean(views.by_volume, method)
                yield (
                    f"    by their {method} volume, {when}",
                    error,
                    ("<=", round(0.9 * by_mean, 2)),
                )
        yield "    noise floor", before.mean(before.noise), None


def run_refinement(folder):
    """Two frames of the second simulator refine the scope, and five others are scored."""
    flawed = replace(RIG, **FLAWS)
    fitted_to, scored = exposures(flawed, ("cells", "filaments"))[0], exposures(flawed, PHANTOMS, 2)
    typed, true = typed_scope(flawed), true_scope(flawed)
    refined = refine(fitted_to, typed).scope
    for method in ("rld", "tcd"):
        best = mean_psnr(true, true, *scored, method)
        yield f"flawed lenslets by {method}, with the true PSF, dB", best, None
        yield "    lost with the typed optics", best - mean_psnr(typed, true, *scored, method), None
        yield "    lost after refine", best - mean_psnr(refined, true, *scored, method), ("<=", 1.5)
    flawless = exposures(RIG, ("cells", "filaments"))[0]
    for name, frames, scope in (
        ("typed", flawless, typed_scope(RIG)),
        ("measured", fitted_to, true),
    ):
        yield f"a {name} PSF that is right is changed", refine(frames, scope).accepted, ("<=", 0)

    specimen = reference.specimen(flawed, "filaments", SHAPE)
    specimen[:2] = specimen[-2:] = 0
    sweep = [reference.frame(flawed, np.roll(specimen, planes, 0)) for planes in (-2, 0, 2)]
    mistyped = replace(typed, optics=replace(typed.optics, medium_index=1.47))
    swept = refine(list(map(reference.exposed, sweep)), mistyped, stage_step_um=2 * RIG.z_step_um)
    for name, scope, target in (
        ("index 1.47 for 1.33: the depth scale's error, %", mistyped, None),
        ("    after a stage sweep", swept.scope, ("<=", 3)),
    ):
        own, right = (np.linalg.norm(Rays.of(one).slopes) for one in (scope, true))
        yield name, 100 * abs(right / own - 1), target
