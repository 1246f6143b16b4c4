"""Read the metadata of a Lytro sensor frame, and unpack the frame's pixels.

The first-generation camera and the Illum name some things differently, and both forms are read.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_range
from lfcore.io.images import MAX_PIXELS

from .lfp import json_number, json_value

# The colours of a 2×2 Bayer block in row order, by its first. "gr" is the green in a red row.
_MOSAICS = {
    "r": ("r", "gr", "gb", "b"),
    "gr": ("gr", "r", "b", "gb"),
    "gb": ("gb", "b", "r", "gr"),
    "b": ("b", "gb", "gr", "r"),
}
# The first-generation camera packs 12 bits a pixel, and the Illum 10.
_ENDIANNESS = {12: "big", 10: "little"}


@dataclass(frozen=True)
class LytroMetadata:
    """This is what a Lytro camera records about one sensor frame.

    `shape` is the sensor's (height, width), and `pitch_px` the nominal distance between lenslets.
    `mosaic` names the colours of a 2×2 block of pixels in row order. The `black` and `white`
    levels, in counts, and the white-balance `gains` are in the same order.

    `colour_matrix` is the 3×3 matrix from sensor RGB to linear sRGB, row by row, and `orientation`
    is an EXIF code. The fields from `serial` on serve to choose a white image.
    """

    shape: tuple[int, int]
    bits: int
    mosaic: tuple[str, ...]
    black: tuple[float, ...]
    white: tuple[float, ...]
    pitch_px: float
    gains: tuple[float, ...] | None = None
    colour_matrix: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    gamma: float = 1 / 2.4
    orientation: int = 1
    serial: str = ""
    zoom_step: float = 0
    focus_step: float = 0
    exposure_s: float = 0
    geometry_hash: str = ""

    @classmethod
    def from_frame(cls, frame: Any) -> Self:
        """Read and check a frame's JSON, which has `metadata` and perhaps `privateMetadata`."""
        tree = json_value(frame, "metadata")
        image, lens = json_value(tree, "image"), json_value(tree, "devices", "lens")
        raw, colour = json_value(image, "rawDetails") or image, json_value(image, "color")
        shutter = json_value(tree, "devices", "shutter")
        shape, bits, mosaic = _sensor_shape(tree), _bits_per_pixel(raw), _mosaic(raw)
        black, white = _levels(raw, mosaic)
        return cls(
            shape=shape,
            bits=bits,
            mosaic=mosaic,
            black=black,
            white=white,
            pitch_px=_lenslet_pitch_px(tree),
            gains=_white_balance_gains(colour, mosaic),
            colour_matrix=_colour_matrix(colour),
            gamma=_gamma(colour),
            orientation=int(json_number(image, "orientation", default=1)),
            serial=str(json_value(frame, "privateMetadata", "camera", "serialNumber") or ""),
            zoom_step=json_number(lens, "zoomStep", default=0),
            focus_step=json_number(lens, "focusStep", default=0),
            exposure_s=json_number(shutter, "frameExposureDuration", default=0),
            geometry_hash=str(json_value(frame, "geometryCorrectionRef") or "").lower(),
        )

    @property
    def payload_bytes(self) -> int:
        """Return the size of the packed sensor data, in bytes."""
        return self.shape[0] * self.shape[1] * self.bits // 8

    def check_payload(self, size: int) -> None:
        """Raise InputError unless `size` bytes are exactly one packed frame."""
        if size != self.payload_bytes:
            raise InputError(
                f"holds {size:,} bytes of sensor data, but {self.shape[1]}×{self.shape[0]} pixels "
                f"of {self.bits} bits take {self.payload_bytes:,}"
                + ("; it is cut short" if size < self.payload_bytes else "")
            )

    def unpack(self, payload: bytes) -> NDArray[np.uint16]:
        """Unpack 10- or 12-bit sensor data into (height, width) counts."""
        self.check_payload(len(payload))
        count = 2 if self.bits == 12 else 4
        packed = np.frombuffer(payload, np.uint8).reshape(-1, count + 1)
        pixels = np.empty((len(packed), count), np.uint16)
        for start in range(0, len(packed), 2**16):  # in pieces that stay in the cache
            part = slice(start, start + 2**16)
            b = packed[part].T.astype(np.uint16, order="C")
            if self.bits == 12:
                pixels[part, 0], pixels[part, 1] = b[0] << 4 | b[1] >> 4, (b[1] & 15) << 8 | b[2]
            else:
                for i in range(4):
                    pixels[part, i] = b[i] << 2 | (b[4] >> 2 * i) & 3
        return pixels.reshape(self.shape)


# The first-generation camera and the Illum. A dump without a sidecar is matched to one by its size.
CAMERA_DEFAULTS = (
    LytroMetadata((3280, 3280), 12, _MOSAICS["b"], (168,) * 4, (4095,) * 4, 13.9 / 1.4),
    LytroMetadata((5368, 7728), 10, _MOSAICS["gr"], (64,) * 4, (1023,) * 4, 20 / 1.4),
)


def first_frame(tree: Any) -> Any:
    """Return the first frame's JSON from a container's table, or from a sidecar of any layout."""
    return (
        json_value(tree, "picture", "frameArray", 0, "frame")
        or json_value(tree, "frames", 0, "frame")
        or json_value(tree, "master", "picture", "frameArray", 0, "frame")
        or (tree if json_value(tree, "metadata") else {"metadata": tree})
    )


def _sensor_shape(tree: Any) -> tuple[int, int]:
    height, width = (int(json_number(tree, "image", key)) for key in ("height", "width"))
    if min(height, width) < 64 or height % 2 or width % 4 or height * width > MAX_PIXELS:
        raise InputError(f"its metadata claims a sensor of {width}×{height} pixels")
    return height, width


def _bits_per_pixel(raw: Any) -> int:
    bits = int(json_number(raw, "pixelPacking", "bitsPerPixel"))
    endianness = json_value(raw, "pixelPacking", "endianness")
    if bits not in _ENDIANNESS or endianness != _ENDIANNESS[bits]:
        raise InputError("its pixels are not packed as either Lytro camera packs them")
    return bits


def _mosaic(raw: Any) -> tuple[str, ...]:
    mosaic = _MOSAICS.get(str(json_value(raw, "mosaic", "upperLeftPixel")))
    if mosaic is None:
        raise InputError("its metadata has no usable mosaic.upperLeftPixel")
    return mosaic


def _levels(raw: Any, mosaic: tuple[str, ...]) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the black levels and the white levels of the four colours, in counts."""
    black, white = (
        tuple(json_number(raw, "pixelFormat", level, colour) for colour in mosaic)
        for level in ("black", "white")
    )
    if max(black) + 1 > min(white):
        raise InputError("its metadata puts the black level above the white level")
    return black, white


def _lenslet_pitch_px(tree: Any) -> float:
    pixel_m = json_number(tree, "devices", "sensor", "pixelPitch")
    pitch_px = json_number(tree, "devices", "mla", "lensPitch") / max(pixel_m, 1e-12)
    check_range("the lenslet pitch in pixels", pitch_px, 7, 32)
    return pitch_px


def _white_balance_gains(colour: Any, mosaic: tuple[str, ...]) -> tuple[float, ...] | None:
    if json_value(colour, "whiteBalanceGain") is None:
        return None
    gains = tuple(json_number(colour, "whiteBalanceGain", name) for name in mosaic)
    for gain in gains:
        check_range("a white-balance gain", gain, 0.05, 20)
    return gains


def _colour_matrix(colour: Any) -> tuple[float, ...]:
    for key in ("ccm", "ccmRgbToSrgbArray"):
        if json_value(colour, key):
            return tuple(json_number(colour, key, index) for index in range(9))
    return LytroMetadata.colour_matrix


def _gamma(colour: Any) -> float:
    gamma = json_number(colour, "gamma", default=LytroMetadata.gamma)
    check_range("gamma", gamma, 0.1, 1)
    return gamma
