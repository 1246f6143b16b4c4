"""What a Lytro camera says of a frame. The two generations name some things differently."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lfcore.common.errors import InputError, check_range
from lfcore.io.images import MAX_PIXELS

from .lfp import json_number, json_value

# The colours of a 2×2 block of pixels, by the first of them.
_MOSAICS = {
    "r": ("r", "gr", "gb", "b"),
    "gr": ("gr", "r", "b", "gb"),
    "gb": ("gb", "b", "r", "gr"),
    "b": ("b", "gb", "gr", "r"),
}
_PACKINGS = {12: "big", 10: "little"}


@dataclass(frozen=True)
class LytroMetadata:
    """`mosaic`, `black`, `white` and `gains` follow a 2×2 block of pixels in row order."""

    shape: tuple[int, int]
    bits: int
    mosaic: tuple[str, ...]
    black: tuple[float, ...]
    white: tuple[float, ...]
    pitch_px: float
    gains: tuple[float, ...] | None = None
    colour_matrix: tuple[float, ...] = (1, 0, 0, 0, 1, 0, 0, 0, 1)
    gamma: float = 1 / 2.4
    orientation: int = 1  # as in EXIF
    serial: str = ""
    zoom_step: float | None = None
    focus_step: float = 0
    exposure_s: float = 0
    geometry_hash: str = ""

    @classmethod
    def of(cls, frame: Any) -> Self:
        """From an object with `metadata`, and perhaps `privateMetadata`."""
        tree = json_value(frame, "metadata")
        image, lens = json_value(tree, "image"), json_value(tree, "devices", "lens")
        raw = json_value(image, "rawDetails") or image
        height, width = (int(json_number(tree, "image", key)) for key in ("height", "width"))
        if min(height, width) < 64 or height % 2 or width % 4 or height * width > MAX_PIXELS:
            raise InputError(f"its metadata claims a sensor of {width}×{height} pixels")
        bits = int(json_number(raw, "pixelPacking", "bitsPerPixel"))
        if (
            bits not in _PACKINGS
            or json_value(raw, "pixelPacking", "endianness") != _PACKINGS[bits]
        ):
            raise InputError("its pixels are not packed as either Lytro camera packs them")
        mosaic = _MOSAICS.get(str(json_value(raw, "mosaic", "upperLeftPixel")))
        if mosaic is None:
            raise InputError("its metadata has no usable mosaic.upperLeftPixel")
        black, white = (
            tuple(json_number(raw, "pixelFormat", level, colour) for colour in mosaic)
            for level in ("black", "white")
        )
        if max(black) + 1 > min(white):
            raise InputError("its metadata puts the black level above the white level")
        pixel_m = json_number(tree, "devices", "sensor", "pixelPitch")
        pitch_px = json_number(tree, "devices", "mla", "lensPitch") / max(pixel_m, 1e-12)
        check_range("the lenslet pitch in pixels", pitch_px, 7, 32)

        colour, gains = json_value(image, "color"), None
        if json_value(colour, "whiteBalanceGain") is not None:
            gains = tuple(json_number(colour, "whiteBalanceGain", name) for name in mosaic)
            for gain in gains:
                check_range("a white-balance gain", gain, 0.05, 20)
        key = "ccm" if json_value(colour, "ccm") else "ccmRgbToSrgbArray"
        matrix = cls.colour_matrix
        if json_value(colour, key):
            matrix = tuple(json_number(colour, key, index) for index in range(9))
        gamma = json_number(colour, "gamma", default=cls.gamma)
        check_range("gamma", gamma, 0.1, 1)
        shutter = json_value(tree, "devices", "shutter")
        return cls(
            (height, width),
            bits,
            mosaic,
            black,
            white,
            pitch_px,
            gains,
            matrix,
            gamma,
            int(json_number(image, "orientation", default=1)),
            str(json_value(frame, "privateMetadata", "camera", "serialNumber") or ""),
            None if json_value(lens, "zoomStep") is None else json_number(lens, "zoomStep"),
            json_number(lens, "focusStep", default=0),
            json_number(shutter, "frameExposureDuration", default=0),
            str(json_value(frame, "geometryCorrectionRef") or "").lower(),
        )

    @property
    def payload_bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.bits // 8

    def check_payload(self, size: int) -> None:
        if size != self.payload_bytes:
            raise InputError(
                f"holds {size:,} bytes of sensor data, but {self.shape[1]}×{self.shape[0]} pixels "
                f"of {self.bits} bits take {self.payload_bytes:,}"
                + ("; it is cut short" if size < self.payload_bytes else "")
            )

    def unpack(self, payload: bytes) -> NDArray[np.uint16]:
        """The (height, width) sensor counts."""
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


# A bare sensor dump tells its camera by its size.
CAMERA_DEFAULTS = (
    LytroMetadata((3280, 3280), 12, _MOSAICS["b"], (168,) * 4, (4095,) * 4, 13.9 / 1.4),
    LytroMetadata((5368, 7728), 10, _MOSAICS["gr"], (64,) * 4, (1023,) * 4, 20 / 1.4),
)


def first_frame(tree: Any) -> Any:
    """The first frame of a container's table, or of a sidecar in any of its layouts."""
    return (
        json_value(tree, "picture", "frameArray", 0, "frame")
        or json_value(tree, "frames", 0, "frame")
        or json_value(tree, "master", "picture", "frameArray", 0, "frame")
        or (tree if json_value(tree, "metadata") else {"metadata": tree})
    )
