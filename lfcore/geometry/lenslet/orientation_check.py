"""Noticing a frame that was flipped, turned or transposed after its scope was calibrated.

A flipped grid of lenslets can lie within a pixel of the true one in the middle of the frame, where
the sum of all pupils does not show it. So the pupils' rims are matched with the scope's over the
whole frame, in each orientation.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lfcore.common.filters import gaussian_blur, hann_taper
from lfcore.lenslets.grid import LensletLayout
from lfcore.lenslets.resample import Resampler, to_sensor
from lfcore.operators.lenslet.kernel import Kernel


@dataclass(frozen=True)
class OrientationCheckSettings:
    """The tuned constants of the check for flipped and turned frames."""

    # The pupils' rims are the difference between Gaussian blurs with these two σ.
    rim_sigmas_lenslets: tuple[float, float] = (0.03, 0.08)
    # The optics tell a pupil's width only roughly, so a modelled one is blurred with this σ.
    modelled_blur_lenslets: float = 0.12
    # This power of a white frame's darkness flattens its pupils, and keeps the gaps between them.
    gap_emphasis: int = 3
    # Another orientation must fit better by as much as a shift of this size would spoil.
    max_misplaced_px: float = 0.42
    # It must also show this share of the white frame's contrast, and be this far beyond chance.
    min_contrast: float = 0.4
    standard_errors: float = 4
    # A specimen beyond the frame's edge lights one side of a few pupils, which then seem to have
    # moved. So the light must be spread over this many lenslets.
    min_lenslets: int = 40


_SETTINGS = OrientationCheckSettings()


class OrientationCheck:
    """A check that a frame was not flipped, turned or transposed after calibration.

    It compares the frame with a pattern that has the same mean pupil under every lenslet. The
    `white` frame only gives that pupil: as a pattern, its sharper parts would fit any frame better.
    Frames are (height, width), with 0 on their bad pixels.
    """

    def __init__(
        self, layout: LensletLayout, kernel: Kernel, white: Tensor | None, device: torch.device
    ) -> None:
        pitch_px = layout.grid.pitch_px
        pupils = to_sensor(layout, _mean_pupil(layout, kernel, white).repeat(layout.lenslets))
        pupils = pupils.to(device)
        fine, coarse = (
            gaussian_blur(pupils, (sigma * pitch_px,) * 2)
            for sigma in _SETTINGS.rim_sigmas_lenslets
        )
        rims = fine - coarse
        self._window = torch.outer(*(hann_taper(side, device) for side in pupils.shape)).sqrt()
        rims *= self._window
        rims -= self._window * rims.sum() / self._window.sum()
        match = (rims * pupils).sum().clamp(min=1e-30)
        moved = sum((rims * pupils.roll(step, axis)).sum() for step in (1, -1) for axis in (0, 1))
        self._loss_per_px2 = max(1 - float(moved / 4 / match), 1e-6)
        # In these units a white frame matches with a contrast of 1.
        rims *= (self._window * pupils).sum() / match
        self._rms = float(rims.norm() / self._window.norm())
        self._lenslet_area_px = pitch_px**2
        square = pupils.shape[0] == pupils.shape[1]
        self._rims = torch.cat([_quarters(one) for one in (rims, rims.T)[: 1 + square]])

    def __call__(self, light: Tensor) -> float:
        """Return a score that is over 1 if the frame clearly has another orientation."""
        products = (self._rims @ _quarters(light).T).cpu().view(-1, 4, 4)
        # Flipping a frame swaps its quarters, which are numbered by their two flips.
        quarter = torch.arange(4)
        own, *others = products[:, quarter[:, None] ^ quarter, quarter].sum(-1).flatten().tolist()
        windowed, best = light * self._window, max(others)
        total, spread = torch.stack([windowed.sum(), windowed.norm()]).tolist()
        gain = best - own
        if total <= 0 or gain <= 0:
            return 0.0
        return min(
            float(light.sum() / light.norm()) ** 2 / self._lenslet_area_px / _SETTINGS.min_lenslets,
            best / total / _SETTINGS.min_contrast,
            best / (self._rms * spread) / _SETTINGS.standard_errors,
            (gain / abs(best or 1) / self._loss_per_px2) ** 0.5 / _SETTINGS.max_misplaced_px,
        )


def _mean_pupil(layout: LensletLayout, kernel: Kernel, white: Tensor | None) -> Tensor:
    """Return the (N, N) image under a typical lenslet, made the same in every orientation."""
    n = layout.pixels
    pupil = kernel.white
    if white is not None:
        every_pixel = torch.ones_like(kernel.lit, device=white.device)
        pupil = Resampler.of(layout, every_pixel)(white).mean((0, 1)).view(n, n).cpu()
    pupil = pupil + pupil.T
    pupil = pupil + pupil.flip(0)
    pupil = pupil + pupil.flip(1)
    if white is None:
        return gaussian_blur(pupil, (_SETTINGS.modelled_blur_lenslets * n,) * 2)
    # A specimen shades the pupils, which looks like a shift, but leaves the gaps where they are.
    darkness = (pupil.max() - pupil) / (pupil.max() - pupil.min()).clamp(min=1e-30)
    return 1 - darkness**_SETTINGS.gap_emphasis


def _quarters(image: Tensor) -> Tensor:
    """Return the image's quarters as (4, pixels), each flipped to lie as the top left one does."""
    height, width = image.shape[0] // 2, image.shape[1] // 2
    top, bottom = image[:height], image[-height:]
    corners = top[:, :width], top[:, -width:].flip(1), bottom[:, :width].flip(0)
    return torch.stack([*corners, bottom[:, -width:].flip(0, 1)]).flatten(1)
