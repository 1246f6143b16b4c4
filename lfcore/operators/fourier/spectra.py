"""The Fourier transforms by which a Fourier microscope's operator convolves, whole or in tiles."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

# A tile keeps at least this share of its width, so that its overlap does not take most of the time.
_LEAST_CORE_SHARE = 0.4


@dataclass(frozen=True)
class Tiles:
    """A periodic image, cut into `counts` tiles down and across, each transformed at `size`.

    Each tile takes a `halo` from its neighbours, and drops it again after the convolution. So a
    kernel within the halo is applied exactly, from spectra that are far smaller than the image's. A
    single tile needs no halo.
    """

    counts: tuple[int, int]
    size: tuple[int, int]
    halo: int = 0

    @classmethod
    def covering(cls, shape: tuple[int, int], halo: int, most_frequencies: int) -> Self:
        """Return the fewest tiles that cover (height, width) with at most so many frequencies.

        If no tiles worth having are that small, return the smallest that are.
        """
        best = cls((1, 1), (_fast_size(shape[0]), _fast_size(shape[1])))
        for parts in count(2):
            core = math.ceil(max(shape) / parts)
            if best.frequencies <= most_frequencies or core < _LEAST_CORE_SHARE * (core + 2 * halo):
                break
            rows, columns = (math.ceil(side / core) for side in shape)
            height, width = (
                _fast_size(math.ceil(side / tiles) + 2 * halo)
                for side, tiles in zip(shape, (rows, columns), strict=True)
            )
            tiled = cls((rows, columns), (height, width), halo)
            best = tiled if tiled.frequencies < best.frequencies else best
        return best

    @property
    def frequencies(self) -> int:
        """The number of values in the spectrum of one tile."""
        return self.size[0] * (self.size[1] // 2 + 1)

    @property
    def period(self) -> tuple[int, int]:
        """The (height, width) of the whole image."""
        height, width = self._core
        return self.counts[0] * height, self.counts[1] * width

    def spectra(self, images: Tensor) -> Tensor:
        """Transform (batch, n, *period) images into (batch, n, tiles, frequencies) spectra."""
        if self.halo:
            images = pad(images, [self.halo] * 4, "circular")
            for axis in (0, 1):
                images = images.unfold(2 + axis, self.size[axis], self._core[axis])
        spectra: Tensor = torch.fft.rfft2(images)
        return spectra.reshape(*images.shape[:2], -1, self.frequencies)

    def images(self, spectra: Tensor) -> Tensor:
        """Transform `spectra` back into (batch, n, *period) images."""
        (height, width), halo, leading = self._core, self.halo, spectra.shape[:2]
        tiles: Tensor = torch.fft.irfft2(
            spectra.reshape(*leading, *self.counts, self.size[0], -1), self.size
        )
        cores = tiles[..., halo : halo + height, halo : halo + width]
        return cores.transpose(3, 4).reshape(*leading, *self.period)

    @property
    def _core(self) -> tuple[int, int]:
        return self.size[0] - 2 * self.halo, self.size[1] - 2 * self.halo


def _fast_size(least: int) -> int:
    """Return the first multiple of 8 from `least` on that has no prime factor above 7."""
    return next(n for n in count(8 * math.ceil(least / 8), 8) if pow(210, n.bit_length(), n) == 0)
