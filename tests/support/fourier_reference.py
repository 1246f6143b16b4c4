"""A second simulator of a Fourier light-field microscope, which shares no code with the product.

A point sends plane waves into the objective, which puts the wave of direction θ at the height
n·sin θ·f/M on the lenslet array. The array multiplies that whole field by its apertures and lenses.
The field goes on to the sensor exactly, as an angular spectrum, and is summed over each pixel. So
views are never computed one by one, and their light interferes where it meets.

Pairs are (x, y). A pixel's centre has whole coordinates, and a voxel is as wide as a pixel. A
volume's centre is on the optical axis, and its x and y are as on the sensor.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft

from .reference import phantom

OVERSAMPLING = 3
# The field is computed this far past the frame, so that little of it wraps around.
MARGIN_PX = 24

_RING = [(np.cos(angle), np.sin(angle)) for angle in np.arange(6) * np.pi / 3]
# The lenslets' places, in pitches from the axis. No two are closer than one pitch.
ARRANGEMENTS = {
    "seven": [(0, 0), *_RING],
    "three": [(y / 3**0.5, x / 3**0.5) for x, y in _RING[::2]],
    "square": [(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)],
    "irregular": [(0.1, -0.05), (1.05, 0.35), (-0.3, 1), (-1, -0.2), (0.3, -1.05)],
}


@dataclass(frozen=True)
class Rig:
    """A microscope. By default its views are 100 pixels apart, on a frame of 320."""

    # A name in `ARRANGEMENTS`, or a tuple of places in pitches. It is turned by `turn` radians.
    arrangement: str | tuple = "seven"
    turn: float = 0.06
    frame_shape: tuple = (316, 324)
    # Where the axis meets the sensor, from the frame's centre.
    decentre_px: tuple = (1.3, -0.8)
    magnification: float = 12
    pixel_size_um: float = 6.5
    numerical_aperture: float = 0.8
    medium_index: float = 1.33
    wavelength_nm: float = 525
    lenslet_pitch_um: float = 650
    lenslet_focal_length_um: float = 16_000
    lenslet_shape: str = "round"
    # A lenslet's width, in pitches.
    fill: float = 1
    z_min_um: float = -12
    z_max_um: float = 12
    z_step_um: float = 2
    # The diameter of a round field stop, in pitches.
    stop: float | None = None
    # The share of the light that each lenslet passes.
    transmission: tuple | None = None
    # The depth at which each lenslet is about in focus, as in an XLFM. The default is 0.
    focus_um: tuple | None = None
    # Each lenslet's rms error in waves, as random defocus, astigmatism and coma.
    aberration_waves: float = 0
    # The rms error of each lenslet's place, in x and in y.
    misplaced_px: float = 0
    seed: int = 0

    @property
    def keys(self):
        """What a user types who has a measured PSF."""
        names = "magnification", "pixel_size_um", "z_min_um", "z_max_um", "z_step_um"
        return {"geometry": "fourier"} | {name: getattr(self, name) for name in names}

    @property
    def all_keys(self):
        """What a user types who has none."""
        names = "numerical_aperture", "medium_index", "wavelength_nm", "lenslet_pitch_um"
        names += "lenslet_focal_length_um", "lenslet_shape"
        keys = self.keys | {name: getattr(self, name) for name in names}
        if self.fill != 1:
            keys["lenslet_diameter_um"] = self.fill * self.lenslet_pitch_um
        return keys

    @property
    def depths_um(self):
        return np.arange(self.z_min_um, self.z_max_um + 1e-6, self.z_step_um)

    @property
    def pitch_px(self):
        return self.lenslet_pitch_um / self.pixel_size_um

    @property
    def voxel_um(self):
        return self.pixel_size_um / self.magnification

    @property
    def axis_px(self):
        return (np.array(self.frame_shape[::-1]) - 1) / 2 + self.decentre_px

    @property
    def lenslets_um(self):
        """(V, 2): where each lenslet truly is on the array, from the axis."""
        places = np.array(ARRANGEMENTS.get(self.arrangement, self.arrangement), float)
        cos, sin = np.cos(self.turn), np.sin(self.turn)
        errors = np.random.default_rng(self.seed).normal(0, self.misplaced_px, places.shape)
        return (places @ [[cos, sin], [-sin, cos]] * self.pitch_px + errors) * self.pixel_size_um

    @property
    def centres_px(self):
        """(V, 2): the images of a point on the axis at z = 0, each behind its lenslet's centre."""
        return self.axis_px + self.lenslets_um / self.pixel_size_um

    def nearest_view(self):
        """(H, W): the index of the view whose centre is nearest to each pixel."""
        y, x = np.indices(self.frame_shape)
        return np.argmin([np.hypot(x - cx, y - cy) for cx, cy in self.centres_px], 0)


SEVEN = Rig()


def _lenslet_array(rig, x, y):
    """The array's complex transmission at the places (y, x), in µm from the axis."""
    step, radius = x[1] - x[0], rig.fill * rig.lenslet_pitch_um / 2
    wavelength, focal = rig.wavelength_nm / 1000, rig.lenslet_focal_length_um
    rng = np.random.default_rng(rig.seed + 1)
    array = np.zeros((len(y), len(x)), complex)
    for index, (cx, cy) in enumerate(rig.lenslets_um):
        rows, columns = (np.flatnonzero(abs(at) < 1.5 * radius) for at in (y - cy, x - cx))
        local = (x[columns] - cx + 1j * (y[rows, None] - cy)) / radius
        r = abs(local)
        straight = local * np.exp(-1j * rig.turn)
        reach = (
            r
            if rig.lenslet_shape == "round"
            else np.maximum(*np.abs([straight.real, straight.imag]))
        )
        aperture = (0.5 + (1 - reach) * radius / step).clip(0, 1)
        waves = (focal - np.hypot(focal, r * radius)) / wavelength
        if rig.focus_um:
            sine = r * radius * rig.magnification / focal
            waves += rig.focus_um[index] * sine**2 / (2 * rig.medium_index * wavelength)
        astigmatism, coma = 6**0.5 * local**2, 8**0.5 * (3 * r**2 - 2) * local
        terms = [3**0.5 * (2 * r**2 - 1), astigmatism.real, astigmatism.imag, coma.real, coma.imag]
        weights = rng.normal(size=len(terms))
        waves += np.tensordot(rig.aberration_waves * weights / np.linalg.norm(weights), terms, 1)
        amplitude = np.sqrt(rig.transmission[index]) if rig.transmission else 1
        # Where misplaced lenslets would overlap, the earlier one has the glass.
        box = np.ix_(rows, columns)
        free = 1 - abs(array[box]).clip(0, 1)
        array[box] += np.minimum(amplitude * aperture, free) * np.exp(2j * np.pi * waves)
    return array


def psf_stack(rig=SEVEN, point_px=(0, 0)):
    """(z, H, W): the frames of a point that is `point_px` off the axis. Each sums to 1."""
    return _psf_stack(replace(rig, stop=None), tuple(point_px))


@lru_cache(12)
def _psf_stack(rig, point_px):
    step, wavelength = rig.pixel_size_um / OVERSAMPLING, rig.wavelength_nm / 1000
    focal, (height, width) = rig.lenslet_focal_length_um, rig.frame_shape
    grid = [OVERSAMPLING * fft.next_fast_len(size + 2 * MARGIN_PX) for size in (width, height)]
    x, y = (
        ((np.arange(size) + 0.5) / OVERSAMPLING - 0.5 - MARGIN_PX - axis) * rig.pixel_size_um
        for size, axis in zip(grid, rig.axis_px, strict=True)
    )
    # The sine condition gives each place its ray, and the conservation of energy its amplitude.
    aperture = np.hypot(x, y[:, None]) * rig.magnification / focal
    rim = 0.5 + (rig.numerical_aperture - aperture) * focal / rig.magnification / step
    cosine = np.sqrt(1 - (aperture.clip(0, rig.numerical_aperture) / rig.medium_index) ** 2)
    tilt = (x * point_px[0] + y[:, None] * point_px[1]) * rig.pixel_size_um / focal / wavelength
    at_focus = _lenslet_array(rig, x, y) * rim.clip(0, 1)
    lit = at_focus != 0
    at_focus = at_focus[lit] * np.exp(2j * np.pi * tilt[lit]) / np.sqrt(cosine[lit])

    fx, fy = (fft.fftfreq(size, step) for size in grid)
    axial = np.sqrt(wavelength**-2 - fx**2 - fy[:, None] ** 2)
    transfer = np.exp(2j * np.pi * (focal * axial % 1)).astype(np.complex64)
    stack, field = [], np.zeros(lit.shape, np.complex64)
    for z_um in rig.depths_um:
        # From a point further off, each wave has z·cos θ more to go to the focal plane.
        path = z_um * rig.medium_index * cosine[lit]
        field[lit] = at_focus * np.exp(2j * np.pi * path / wavelength)
        light = abs(fft.ifft2(fft.fft2(field) * transfer)) ** 2
        light = sum(
            light[i::OVERSAMPLING, j::OVERSAMPLING] for i, j in np.ndindex((OVERSAMPLING,) * 2)
        )
        image = light[MARGIN_PX : MARGIN_PX + height, MARGIN_PX : MARGIN_PX + width]
        stack.append(image / image.sum())
    stack = np.array(stack)
    stack.flags.writeable = False
    return stack


class Convolution:
    """The whole-frame convolution of (z, y, x) volumes of one shape, and its adjoint.

    `share` is (H, W), and keeps only that part of the PSF.
    """

    def __init__(self, rig, volume_shape, share=1):
        self.frame_shape, self.volume_shape = rig.frame_shape, volume_shape[-2:]
        # The voxel at half the shape is half a pixel off the axis where that shape is even.
        stack = psf_stack(rig, tuple(0.5 * (1 - size % 2) for size in self.volume_shape[::-1]))
        halves = [size // 2 for size in self.volume_shape]
        self.grid = [fft.next_fast_len(int(n), True) for n in np.add(self.frame_shape, halves)]
        padding = [(0, 0), *((0, n) for n in np.subtract(self.grid, self.frame_shape))]
        self.otf = fft.rfft2(np.roll(np.pad(stack * share, padding), np.negative(halves), (1, 2)))

    def forward(self, volume):
        spectrum = (fft.rfft2(np.float32(volume), self.grid) * self.otf).sum(0)
        height, width = self.frame_shape
        return fft.irfft2(spectrum, self.grid)[:height, :width].clip(0)

    def adjoint(self, image):
        spectra = fft.rfft2(np.float32(image), self.grid) * self.otf.conj()
        height, width = self.volume_shape
        return fft.irfft2(spectra, self.grid)[:, :height, :width].clip(0)


def frame(rig, volume):
    """(H, W): the noiseless frame of a (z, y, x) volume.

    A field stop lies in an image plane, so it cuts each view off at a circle around its centre.
    """
    if rig.stop is None:
        return Convolution(rig, volume.shape).forward(volume)
    nearest = rig.nearest_view()
    return sum(
        _disc(rig, centre, rig.stop)
        * Convolution(rig, volume.shape, nearest == view).forward(volume)
        for view, centre in enumerate(rig.centres_px)
    )


def _disc(rig, centre, pitches):
    y, x = np.indices(rig.frame_shape, np.float32)
    distance = np.hypot(x - centre[0], y - centre[1])
    return np.float32(0.5 + pitches * rig.pitch_px / 2 - distance).clip(0, 1)


def white_frame(rig):
    """(H, W): an even sheet of dye, with a peak of 1. Without a stop, it is one pitch across."""
    light = np.bincount(rig.nearest_view().ravel(), psf_stack(rig).sum(0).ravel())
    discs = [_disc(rig, centre, rig.stop or 1) for centre in rig.centres_px]
    return np.tensordot(light / light.max(), discs, 1).astype(np.float32)


def specimen(rig, kind, shape=(64, 64), seed=0):
    """(z, y, x): one of the `PHANTOMS` of `reference`, with the rig's planes."""
    full = len(rig.depths_um), *shape
    return phantom(kind, full, 4, rig.z_step_um / rig.voxel_um, np.random.default_rng(seed))


def exposed(light, photons=2000, offset=100, read_noise=1.6, gain=1, seed=0):
    """A camera's uint16 counts, with `photons` in the brightest pixel and `gain` counts to each."""
    rng = np.random.default_rng(seed)
    electrons = rng.poisson(light.clip(0) * (photons / light.max()))
    counts = offset + gain * (electrons + rng.normal(0, read_noise, light.shape))
    return counts.round().clip(0, 65535).astype(np.uint16)


def bead_light(rig=SEVEN, bead_um=0.3, bead_px=(0, 0), bleaching=0):
    """(z, H, W): the noiseless frames of a bead of that diameter, `bead_px` off the axis.

    By the last page it has lost the share `bleaching` of its light. A bead is far smaller than a
    view's depth of field, so it blurs only sideways.
    """
    fy, fx = fft.fftfreq(rig.frame_shape[0]), fft.rfftfreq(rig.frame_shape[1])
    q = (np.pi * np.hypot(fy[:, None], fx) * bead_um / rig.voxel_um).clip(1e-3)
    ball = np.float32(3 * (np.sin(q) - q * np.cos(q)) / q**3)
    light = fft.irfft2(fft.rfft2(psf_stack(rig, bead_px)) * ball, rig.frame_shape).clip(0)
    return light * np.geomspace(1, 1 - bleaching, len(light), dtype=np.float32)[:, None, None]


def bead_stack(rig=SEVEN, photons=2000, bead_um=0.3, bead_px=(0, 0), bleaching=0, **camera):
    """(z, H, W) uint16: a recorded bead, with z ascending. `camera` has options of `exposed`."""
    return exposed(bead_light(rig, bead_um, bead_px, bleaching), photons, **camera)


def richardson_lucy(rig, image, volume_shape):
    """Yield the (z, y, x) iterates of plain Richardson-Lucy with the true PSF, without end.

    `image` has had its offset taken off. The field stop is not modelled.
    """
    convolution = Convolution(rig, volume_shape)
    image = np.float32(image).clip(0)
    seen = convolution.adjoint(np.ones_like(image)).clip(1e-6)
    volume = np.full_like(seen, image.sum() / seen.sum())
    floor = 1e-6 * image.max()
    while True:
        volume = volume * convolution.adjoint(image / (convolution.forward(volume) + floor)) / seen
        yield volume


def on_frames(psf, centres_px, frame_shape):
    """(z, H, W): the product's patches of a PSF, which lie on whole pixels, added up on frames."""
    corners = psf.corners_um / psf.pixel_um + centres_px
    assert abs(corners - corners.round()).max() < 1e-3
    pad = max(max(plane.shape[1:]) for plane in psf.planes)
    frames = np.zeros((len(corners), *np.add(frame_shape, 2 * pad)), np.float32)
    for page, plane, places in zip(frames, psf.planes, corners.round().astype(int), strict=True):
        for patch, (x, y) in zip(plane, places + pad, strict=True):
            page[y : y + patch.shape[0], x : x + patch.shape[1]] += patch
    return frames[:, pad:-pad, pad:-pad]
