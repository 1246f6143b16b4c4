"""Lytro files: raw captures, in containers or as sensor dumps, and processed pictures."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.damage import reading

from .lfp import MAX_JSON_BYTES, LfpContainer, json_list, json_number, json_value, parse_json
from .lytro_metadata import CAMERA_DEFAULTS, LytroMetadata, first_frame

_SIDECARS = ".txt", ".json", "_metadata.json", "_metadataref.json"
_PRIVATE_SIDECARS = "_private_metadata.json", "_privatemetadataref.json"
_MAX_STACK_PIXELS = 400_000_000
# A table may name one large section over and over.
_MAX_PARTS, _MAX_STACK = 32, 256


@dataclass(frozen=True, eq=False)
class RawCapture:
    counts: NDArray[np.uint16]
    metadata: LytroMetadata
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ProcessedPicture:
    """What Lytro's software left of a capture. Focus and depth are in its unit, lambda, which is
    0 in the plane of focus and grows with distance."""

    pictures: list[NDArray[np.uint8]]
    focus: list[float]
    depth: NDArray[np.float32] | None
    confidence: NDArray[np.float32] | None

    def describe(self) -> str:
        held = [f"a focal stack of {len(self.pictures)} pictures"] if self.pictures else []
        if self.depth is not None:
            held.append(f"a depth map of {self.depth.shape[1]}×{self.depth.shape[0]} pixels")
        return (
            "is a processed Lytro picture, without sensor data, so it gives no views; "
            f"it holds {' and '.join(held) or 'nothing else that can be shown'}"
        )


def read_lytro(path: Path) -> RawCapture | ProcessedPicture:
    with reading(path):
        if path.suffix.lower() == ".raw":
            return _read_dump(path)
        container = LfpContainer(path)
        frame = first_frame(container.table)
        if json_value(frame, "imageRef") not in container:
            return _read_processed(container)
        frame = dict(frame)
        for key in ("metadata", "privateMetadata"):
            reference = frame.get(f"{key}Ref")
            if key not in frame and (key == "metadata" or reference in container):
                frame[key] = container.json(reference, "metadata")
        metadata = LytroMetadata.of(frame)
        return RawCapture(
            metadata.unpack(container.read(frame["imageRef"], "sensor data")), metadata
        )


def _read_dump(path: Path) -> RawCapture:
    size, notes = path.stat().st_size, []
    beside = {file.name.lower(): file for file in path.parent.iterdir()}
    stem = path.stem.lower().removesuffix("_imageref0").removesuffix("_imageref")

    def sidecar(endings: tuple[str, ...]) -> tuple[str, Any] | None:
        for ending in endings:
            if file := beside.get(stem + ending):
                with file.open("rb") as stream:
                    what = f"sidecar {file.name}"
                    return what, parse_json(stream.read(MAX_JSON_BYTES), what)
        return None

    if found := sidecar(_SIDECARS):
        frame, private = first_frame(found[1]), sidecar(_PRIVATE_SIDECARS)
        with prefix_errors(found[0]):
            metadata = LytroMetadata.of(
                frame | {"privateMetadata": private[1]} if private else frame
            )
    elif cameras := [camera for camera in CAMERA_DEFAULTS if camera.payload_bytes == size]:
        metadata = cameras[0]
        notes.append(f"There is no {path.stem}.json or .txt beside it, so its colours are a guess.")
    else:
        raise InputError(
            f"has no sidecar {path.stem}.json or {path.stem}.txt, and its {size:,} bytes are not a "
            "whole frame of either Lytro camera"
        )
    metadata.check_payload(size)
    return RawCapture(metadata.unpack(path.read_bytes()), metadata, tuple(notes))


def _read_processed(container: LfpContainer) -> ProcessedPicture:
    table = container.table
    first_generation = json_list(table, "picture", "accelerationArray")
    parts = [json_value(part, "vendorContent") for part in first_generation]
    parts += [
        part for view in json_list(table, "views") for part in json_list(view, "accelerations")
    ]
    if not parts:
        if json_list(table, "files"):
            raise InputError("is a camera's calibration archive, and not a picture")
        raise InputError("holds no sensor data; it may be cut short")
    if len(parts) > _MAX_PARTS:
        raise InputError(f"claims {len(parts):,} processed parts; the limit is {_MAX_PARTS}")

    stack: list[tuple[float, Any]] = []
    depth = confidence = None
    for part in parts:
        for key, focus in (("imageArray", "lambda"), ("perImage", "focus")):
            entries = [] if stack else json_list(part, key)
            if all(json_value(entry, focus) is not None for entry in entries):
                stack += [
                    (json_number(entry, focus), json_value(entry, "imageRef")) for entry in entries
                ]
        for key in ("depthLut", "depthMap"):
            found = _read_map(container, part, key)
            if found is not None and (depth is None or found.size > depth.size):
                depth, confidence = found, _read_map(container, part, "confidenceMap")
    if len(stack) > _MAX_STACK:
        raise InputError(f"claims a focal stack of {len(stack):,}; the limit is {_MAX_STACK}")
    stack.sort(key=lambda entry: entry[0])
    budget = _MAX_STACK_PIXELS // max(8, len(stack))
    contents = (container.read(name, "focal stack", 4 * budget) for _, name in stack)
    pictures = [_picture(content, budget) for content in contents]
    readable = [picture for picture in pictures if picture is not None]
    if len(readable) < len(stack) or len({picture.shape for picture in readable}) > 1:
        stack, readable = [], []
    return ProcessedPicture(readable, [focus for focus, _ in stack], depth, confidence)


def _picture(content: bytes, most_pixels: int) -> NDArray[np.uint8] | None:
    """None for the stacks that are stored as video."""
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as image:
            if image.width * image.height > most_pixels:
                raise InputError(f"claims a focal stack of {image.width}×{image.height} pixels")
            return np.asarray(image.convert("RGB"))
    except UnidentifiedImageError:
        return None


def _read_map(container: LfpContainer, part: Any, key: str) -> NDArray[np.float32] | None:
    entry = json_value(part, key)
    if json_value(entry, "representation") not in ("raw", "packedFloat"):
        return None
    sized = entry if "width" in entry else part
    height, width = (int(json_number(sized, name)) for name in ("height", "width"))
    content = container.read(entry.get("imageRef"), "depth map")
    if min(height, width) < 2 or len(content) != 4 * height * width:
        raise InputError(f"is damaged: its depth map does not hold {width}×{height} values")
    values = np.frombuffer(content, "<f4").reshape(height, width)
    return np.where(np.isfinite(values), values, np.float32(0))
