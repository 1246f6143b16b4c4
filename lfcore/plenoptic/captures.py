"""The Python functions that turn one capture into views, into more views, or into a depth map."""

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
    """These keyword options say how to read a capture, and on which `device` to work.

    `ReadSettings` explains `calibration`, `views`, `order` and `interleaved`.
    """

    calibration: str | Path | None
    views: int | None
    order: str | None
    interleaved: int | None
    device: str | torch.device | None


def decode(source: LightFieldInput, **options: Unpack[CaptureOptions]) -> LightField:
    """Return the light field of a Lytro capture, an ESLF image, a folder of views or an array.

    An array may be in memory, or in a .npy, .mat or .h5 file.
    """
    return CaptureOpener(options).open(source, Progress())


def upsample(
    source: LightFieldInput, model: str | Path | None = None, **options: Unpack[CaptureOptions]
) -> LightField:
    """Return the light field of `source` with new views between the measured ones.

    `model` is the file of a view model; by default the shipped one turns n×m views into
    (2n−1)×(2m−1).
    """
    opener = CaptureOpener(options)
    view_model = load_view_model(model, opener.device)
    field = opener.open(source, Progress())
    with prefix_errors(_source_name(source)):
        return with_new_views(without_dark_views(field), view_model, Progress())


def depth(
    source: LightFieldInput,
    method: str = "learned",
    span: Span | None = None,
    *,
    upsample: bool | None = None,
    model: str | Path | None = None,
    **options: Unpack[CaptureOptions],
) -> DepthMap:
    """Estimate the disparity of the centre view of `source`, in pixels per step between views.

    `method` is "learned" or "spo". `span` is the (low, high) range of disparities to search, which
    is found by default. `upsample` says whether new views revise the map: by default they do for
    grids of up to 5×5, and for any grid if a view `model` is given.
    """
    opener = CaptureOpener(options)
    estimator = DepthEstimator(method, span, upsample, model, opener.device)
    field = opener.open(source, Progress())
    with prefix_errors(_source_name(source)):
        return estimator.estimate(without_dark_views(field), Progress())


class CaptureOpener:
    """An opener checks a set of options once, and opens any number of captures with them."""

    def __init__(self, options: CaptureOptions) -> None:
        if unknown := options.keys() - CaptureOptions.__annotations__.keys():
            raise TypeError(f"unknown option {min(unknown)!r}")
        calibration = Path(given) if (given := options.get("calibration")) else None
        self._settings = ReadSettings(
            calibration, options.get("views"), options.get("order"), options.get("interleaved")
        )
        self.device = choose_device(options.get("device"))

    def open(self, source: LightFieldInput, progress: Progress) -> LightField:
        """Return the light field of a path, an array or a `LightField`.

        A processed Lytro picture has no views, and raises InputError.
        """
        settings = self._settings
        if isinstance(source, LightField):
            if settings.order is None:
                return source.central(settings.views) if settings.views else source
            return select_and_order_views(source, settings, self.device, fixed_order=True)
        if not isinstance(source, str | Path):
            with prefix_errors(_source_name(source)):
                field = LightField(to_view_array(np.asarray(source)))
                return select_and_order_views(field, settings, self.device, fixed_order=True)
        found = open_path(Path(source), settings, self.device, progress)
        if isinstance(found, ProcessedPicture):
            raise InputError(f"{source}: {found.describe()}, which the window shows")
        return found


class DepthEstimator:
    """An estimator checks the arguments of `depth` once, and serves any number of light fields."""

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

    def estimate(self, field: LightField, progress: Progress) -> DepthMap:
        """Return the centre view's depth map, revised with new views where those are wanted."""
        measured = estimate_disparity(field, self._method, self._span, self._device, progress)
        if not wants_new_views(field, self._upsample):
            return measured
        model = self._model or load_view_model(None, self._device)
        return revise_with_new_views(measured, field, self._method, model, progress)


def _source_name(source: LightFieldInput) -> str:
    """Return what an error message calls the source."""
    if isinstance(source, str | Path):
        return str(source)
    return "the light field" if isinstance(source, LightField) else "the array"
