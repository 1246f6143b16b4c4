"""Light-field captures to views, to more views, and to depth."""

from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np
import torch

from lfcore.common.devices import choose_device
from lfcore.common.errors import InputError, prefix_errors
from lfcore.common.progress import Progress

from .depth.depth_map import DepthMap
from .depth.estimation import (
    check_disparity_method,
    estimate_disparity,
    revise_with_new_views,
    wants_new_views,
)
from .io.arrays import to_view_array
from .io.lytro import ProcessedPicture
from .light_field import LightField, Span, ViewArray, without_dark_views
from .opening import ReadSettings, open_path, select_and_order_views
from .views.btas import with_new_views
from .views.models import load_view_model

LightFieldInput = str | Path | LightField | ViewArray


class CaptureOptions(TypedDict, total=False):
    """How to read a capture, and where to work."""

    calibration: str | Path | None
    views: int | None
    order: str | None
    interleaved: int | None
    device: str | torch.device | None


def decode(source: LightFieldInput, **options: Unpack[CaptureOptions]) -> LightField:
    """The views of a capture, an ESLF image, a folder of views, or an array or its file."""
    return CaptureOpener(options).open(source, Progress())


def upsample(
    source: LightFieldInput, model: str | Path | None = None, **options: Unpack[CaptureOptions]
) -> LightField:
    """The light field with new views between its own, by the shipped model or by this one."""
    opener = CaptureOpener(options)
    maker = load_view_model(model, opener.device)
    field = opener.open(source, Progress())
    with prefix_errors(_name(source)):
        return with_new_views(without_dark_views(field), maker, Progress())


def depth(
    source: LightFieldInput,
    method: str = "learned",
    span: Span | None = None,
    *,
    upsample: bool | None = None,
    model: str | Path | None = None,
    **options: Unpack[CaptureOptions],
) -> DepthMap:
    """The centre view's disparity. Without a `span` to search, it finds its own.

    By default, new views are made for grids of up to 5×5, and for any if a `model` is given.
    """
    opener = CaptureOpener(options)
    finder = DepthEstimator(method, span, upsample, model, opener.device)
    field = opener.open(source, Progress())
    with prefix_errors(_name(source)):
        return finder.find(without_dark_views(field), Progress())


class CaptureOpener:
    """Checks the options once, for any number of captures."""

    def __init__(self, options: CaptureOptions) -> None:
        if unknown := options.keys() - CaptureOptions.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}")
        calibration = Path(given) if (given := options.get("calibration")) else None
        self._reading = ReadSettings(
            calibration, options.get("views"), options.get("order"), options.get("interleaved")
        )
        self.device = choose_device(options.get("device"))

    def open(self, source: LightFieldInput, progress: Progress) -> LightField:
        reading = self._reading
        if isinstance(source, LightField):
            if reading.order is None:
                return source.central(reading.views) if reading.views else source
            return select_and_order_views(source, reading, self.device, conventional=True)
        if not isinstance(source, str | Path):
            with prefix_errors(_name(source)):
                field = LightField(to_view_array(np.asarray(source)))
                return select_and_order_views(field, reading, self.device, conventional=True)
        found = open_path(Path(source), reading, self.device, progress)
        if isinstance(found, ProcessedPicture):
            raise InputError(f"{source}: {found.describe()}, which the window shows")
        return found


class DepthEstimator:
    """Checks the settings once, and decides for each light field whether to make new views."""

    def __init__(
        self,
        method: str,
        span: Span | None,
        upsample: bool | None,
        model: str | Path | None,
        device: torch.device,
    ) -> None:
        check_disparity_method(method, span)
        if model and upsample is False:
            raise InputError(f"{model}: is a model for new views, but none are to be made")
        self._method, self._span, self._device = method, span, device
        self._upsample = True if model else upsample
        self._model = load_view_model(model, device) if model else None

    def find(self, field: LightField, progress: Progress) -> DepthMap:
        first = estimate_disparity(field, self._method, self._span, self._device, progress)
        if not wants_new_views(field, self._upsample):
            return first
        model = self._model or load_view_model(None, self._device)
        return revise_with_new_views(first, field, self._method, model, progress)


def _name(source: LightFieldInput) -> str:
    if isinstance(source, str | Path):
        return str(source)
    return "the light field" if isinstance(source, LightField) else "the array"
