"""Read Lytro files: raw captures, in containers or as sensor dumps, and processed pictures."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from lfcore.common.errors import InputError, prefix_errors
from lfcore.io.damage import reading

from ..light_field import FloatMap
from .lfp import MAX_JSON_BYTES, LfpContainer, json_list, json_number, json_value, parse_json
from .lytro_metadata import CAMERA_DEFAULTS, LytroMetadata, first_frame

_SIDECAR_ENDINGS = ".txt", ".json", "_metadata.json", "_metadataref.json"
_PRIVATE_SIDECAR_ENDINGS = "_private_metadata.json", "_privatemetadataref.json"
# These limits bound the work for a small file, whose table may name one section over and over.
_MAX_PARTS, _MAX_STACK_PICTURES, _MAX_STACK_PIXELS = 32, 256, 400_000_000


@dataclass(frozen=True, eq=False)
class RawCapture:
    """A raw capture is one undecoded sensor frame, as (height, width) Bayer `counts`.

    `notes` tell the user how it was read.
    """

    counts: NDArray[np.uint16]
    metadata: LytroMetadata
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class ProcessedPicture:
    """A processed picture is what Lytro's software exports: a focal stack and a depth map.

    `pictures` are (height, width, 3), with one `focus` each, in ascending order. The maps may be
    coarser than the pictures. Focus and depth are in Lytro's unit, lambda, which is 0 in the plane
    of focus and grows with distance.
    """

    pictures: list[NDArray[np.uint8]]
    focus: list[float]
    depth: FloatMap | None
    confidence: FloatMap | None

    def describe(self) -> str:
        """Return a clause that says what the file holds, to follow the file's name in a message."""
        held = [f"a focal stack of {len(self.pictures)} pictures"] if self.pictures else []
        if self.depth is not None:
            held.append(f"a depth map of {self.depth.shape[1]}×{self.depth.shape[0]} pixels")
        return (
            "is a processed Lytro picture, without sensor data, so it gives no views; "
            f"it holds {' and '.join(held) or 'nothing else that can be shown'}"
        )


def read_lytro(path: Path) -> RawCapture | ProcessedPicture:
    """Read a .lfp or .lfr container, or a .raw sensor dump with its sidecars (metadata files).

    A container without sensor data gives a `ProcessedPicture`.
    """
    with reading(path):
        if path.suffix.lower() == ".raw":
            return _read_dump(path)
        container = LfpContainer(path)
        frame = first_frame(container.table)
        if json_value(frame, "imageRef") not in container:
            return _read_processed(container)
        frame = dict(frame)
        # The metadata lies either in the table itself, or in sections that it refers to.
        for key in ("metadata", "privateMetadata"):
            reference = frame.get(f"{key}Ref")
            if key not in frame and (key == "metadata" or reference in container):
                frame[key] = container.read_json(reference, "metadata")
        metadata = LytroMetadata.from_frame(frame)
        payload = container.read(frame["imageRef"], "sensor data")
        return RawCapture(metadata.unpack(payload), metadata)


def _read_dump(path: Path) -> RawCapture:
    """Read a .raw file by its sidecar, or else as a frame of the camera that its size fits."""
    size, notes = path.stat().st_size, []
    if sidecar := _find_sidecar(path, _SIDECAR_ENDINGS):
        frame = first_frame(_read_sidecar(sidecar))
        if private := _find_sidecar(path, _PRIVATE_SIDECAR_ENDINGS):
            frame = frame | {"privateMetadata": _read_sidecar(private)}
        with prefix_errors(f"sidecar {sidecar.name}"):
            metadata = LytroMetadata.from_frame(frame)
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


def _find_sidecar(dump: Path, endings: tuple[str, ...]) -> Path | None:
    """Return the first file beside a dump that has its stem and one of the endings, in any case."""
    beside = {file.name.lower(): file for file in dump.parent.iterdir()}
    stem = dump.stem.lower().removesuffix("_imageref0").removesuffix("_imageref")
    return next((beside[stem + ending] for ending in endings if stem + ending in beside), None)


def _read_sidecar(path: Path) -> Any:
    with path.open("rb") as file:
        return parse_json(file.read(MAX_JSON_BYTES), f"sidecar {path.name}")


def _read_processed(container: LfpContainer) -> ProcessedPicture:
    """Read the first focal stack and the largest depth map that a container's table lists."""
    parts = _processed_parts(container.table)
    depth = confidence = None
    for part in parts:
        for key in ("depthLut", "depthMap"):
            found = _read_map(container, part, key)
            if found is not None and (depth is None or found.size > depth.size):
                depth, confidence = found, _read_map(container, part, "confidenceMap")
    return ProcessedPicture(*_read_focal_stack(container, parts), depth, confidence)


def _processed_parts(table: Any) -> list[Any]:
    """Return the entries in a container's table that describe a focal stack or a depth map.

    Lytro calls such precomputed results "accelerations".
    """
    first_generation = json_list(table, "picture", "accelerationArray")
    parts = [json_value(part, "vendorContent") for part in first_generation]
    for view in json_list(table, "views"):
        parts += json_list(view, "accelerations")
    if not parts:
        if json_list(table, "files"):
            raise InputError("is a camera's calibration archive, and not a picture")
        raise InputError("holds no sensor data; it may be cut short")
    if len(parts) > _MAX_PARTS:
        raise InputError(f"claims {len(parts):,} processed parts; the limit is {_MAX_PARTS}")
    return parts


def _read_focal_stack(
    container: LfpContainer, parts: list[Any]
) -> tuple[list[NDArray[np.uint8]], list[float]]:
    """Return a focal stack's pictures and the focus of each, from near to far.

    Both lists are empty if a picture cannot be decoded, or if the sizes differ.
    """
    stack = sorted(_focal_stack_entries(parts), key=lambda entry: entry[0])
    if len(stack) > _MAX_STACK_PICTURES:
        raise InputError(
            f"claims a focal stack of {len(stack):,}; the limit is {_MAX_STACK_PICTURES}"
        )
    max_pixels = _MAX_STACK_PIXELS // max(8, len(stack))
    contents = (container.read(name, "focal stack", 4 * max_pixels) for _, name in stack)
    pictures = [_decode_picture(content, max_pixels) for content in contents]
    readable = [picture for picture in pictures if picture is not None]
    if len(readable) < len(stack) or len({picture.shape for picture in readable}) > 1:
        return [], []
    return readable, [focus for focus, _ in stack]


def _focal_stack_entries(parts: list[Any]) -> list[tuple[float, Any]]:
    """Return the focus and the section's name of each picture in the first focal stack."""
    for part in parts:
        for key, focus in (("imageArray", "lambda"), ("perImage", "focus")):
            entries = json_list(part, key)
            if entries and all(json_value(entry, focus) is not None for entry in entries):
                return [(json_number(e, focus), json_value(e, "imageRef")) for e in entries]
    return []


def _decode_picture(content: bytes, max_pixels: int) -> NDArray[np.uint8] | None:
    """Decode a JPEG or PNG to (height, width, 3). Return None for a stack stored as video."""
    try:
        with Image.open(io.BytesIO(content), formats=("JPEG", "PNG")) as image:
            if image.width * image.height > max_pixels:
                raise InputError(f"claims a focal stack of {image.width}×{image.height} pixels")
            return np.asarray(image.convert("RGB"))
    except UnidentifiedImageError:
        return None


def _read_map(container: LfpContainer, part: Any, key: str) -> FloatMap | None:
    """Return the (height, width) map that an entry of `_processed_parts` lists under `key`.

    Return None if there is none, or it is not stored as plain floats.
    """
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
