"""The pane of the reconstruction's settings."""

from datetime import datetime
from pathlib import Path

from PySide6.QtCore import QSignalBlocker
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from lfcore.calibration.scope import FourierScope
from lfcore.common.choices import METHOD_LABELS
from lfcore.optics.parameters import BLOCK_PX

from ... import dialogs
from ...stable_layout import ElidedLabel, action_button
from ...widgets import ComboBox, SpinBox, button, fill, form, row, set_silently
from ..remembered import ModelChoice
from ..view_model import ViewModel
from .depth_suggestion import DepthSuggestion

_METHODS = {label: method for method, label in METHOD_LABELS.items()} | {"Off": None}
_VOXELS = 2, 3, 4, 6
_DETAILS = {"Automatic": None} | {f"{count} voxels/lenslet": count for count in _VOXELS}
_FOURIER_DETAILS = "Automatic", *(f"{count / BLOCK_PX:g} voxel/pixel" for count in _VOXELS)
_FLAGGED = {"Mark": "keep", "Show RLD": "rld", "Reject": "reject"}
_THRESHOLDS = {"Usual limit": None, "95th percentile": 95, "85th (paper)": 85}
_OTHER = "other"
_DEPTH_RANGE_UM = -10_000, 10_000


class ReconstructionPane(QWidget):
    """The reconstruction pane sets the preview's scope, method, model, depths and detail.

    It also sets what becomes of flagged frames. Each setting takes effect while the preview runs.
    """

    def __init__(
        self, view_model: ViewModel, models: ModelChoice, choose_scope: QAction, calibrate: QAction
    ) -> None:
        super().__init__()
        self._view_model, self._models, change = view_model, models, view_model.change_preview
        self._scope = ElidedLabel()
        self.method = ComboBox(_METHODS, "TCD is the sharpest. The others use no learned prior.")
        self.method.activated.connect(lambda: change(method=self.method.currentData()))
        self.model = ComboBox({}, "The networks that TCD runs. Fine-tuned ones stay listed.")
        self.model.activated.connect(self._choose_model)
        self.depths = [
            SpinBox(
                *_DEPTH_RANGE_UM, f"The {end} plane; positive is away from the objective", "µm", 1
            )
            for end in ("first", "last")
        ]
        for number in self.depths:
            number.valueChanged.connect(self._set_depths)
        reset = button("↺", "Back to the scope's own planes", lambda: change(depths_um=None))
        reset.setFixedWidth(24)
        self.suggestion = DepthSuggestion(view_model)
        self.detail = ComboBox(
            _DETAILS,
            "Automatic lowers the detail as far as needed to hold the rate, and shows full detail "
            "when paused. Recordings and saved volumes are not affected.",
        )
        self.detail.activated.connect(lambda: change(voxels=self.detail.currentData()))
        self.rate = SpinBox(0.1, 100, "The volumes a second that automatic detail holds", "/s", 1)
        self.rate.valueChanged.connect(lambda rate: change(volumes_per_second=rate))
        self.flagged = ComboBox(_FLAGGED, "What to show of a frame that is flagged")
        self.flagged.activated.connect(lambda: change(flagged=self.flagged.currentData()))
        self.threshold = ComboBox(
            _THRESHOLDS,
            "When a specimen counts as unfamiliar. The paper's flags 15% of good frames.",
        )
        self.threshold.activated.connect(lambda: change(percentile=self.threshold.currentData()))
        self._range = row(*self.depths, reset)
        rows = (
            ("Scope", self._scope),
            row(action_button(choose_scope), action_button(calibrate)),
            ("Method", self.method),
            ("Model", self.model),
            ("z", self._range),
            self.suggestion,
            ("Detail", row(self.detail, self.rate, stretch=0)),
            ("Flagged", row(self.flagged, self.threshold)),
        )
        fill(self, form(*rows), 6)
        view_model.watch(
            self,
            lambda: (view_model.preview_settings, view_model.feed.scope, view_model.queue.models),
            self._draw,
        )
        # The user's z range belongs to one scope's planes, so other planes reset it.
        view_model.watch(None, self._scope_depths, lambda: change(depths_um=None))

    def _scope_depths(self) -> object:
        scope = self._view_model.feed.scope
        return scope and (scope.optics.z_min_um, scope.optics.z_max_um, scope.optics.z_step_um)

    def _choose_model(self) -> None:
        name = self.model.currentData()
        if name != _OTHER:
            self._models.use(Path(name) if name else None)
        elif path := dialogs.ask_for_file(
            self, "Model", dialogs.name_filter("Models", [".safetensors"])
        ):
            self._models.use(path)
        self._draw()

    def _set_depths(self) -> None:
        low, high = sorted(number.value() for number in self.depths)
        self._view_model.change_preview(depths_um=(low, high))

    def _draw(self) -> None:
        settings, scope = self._view_model.preview_settings, self._view_model.feed.scope
        self._scope.setText(scope.name if scope else "none")
        models: dict[Path | None, str] = {None: "Shipped"}
        if settings.model is not None:
            models[settings.model] = settings.model.stem
        for tuned in self._view_model.queue.models:
            made = datetime.fromtimestamp(tuned.made)
            models[tuned.path] = f"Tuned {made:%d %b, %H:%M}, {tuned.gain_db:+.1f} dB"
        self.model.clear()
        for path, text in models.items():
            self.model.addItem(text, path and str(path))
        self.model.addItem("Open…", _OTHER)
        set_silently(self.model, settings.model and str(settings.model))
        set_silently(self.flagged, settings.flagged)
        set_silently(self.threshold, settings.percentile)
        self.threshold.setEnabled(settings.method == "tcd")
        self.model.setEnabled(settings.method == "tcd")
        set_silently(self.method, settings.method)
        for index, text in enumerate(
            _FOURIER_DETAILS if isinstance(scope, FourierScope) else _DETAILS
        ):
            self.detail.setItemText(index, text)
        set_silently(self.detail, settings.voxels)
        set_silently(self.rate, settings.volumes_per_second)
        self.rate.setEnabled(settings.voxels is None)
        self._range.setEnabled(scope is not None)
        if scope is not None:
            own = scope.optics.z_min_um, scope.optics.depths_um[-1]
            for number, depth in zip(self.depths, settings.depths_um or own, strict=True):
                number.setSingleStep(scope.optics.z_step_um)
                with QSignalBlocker(number):  # A PSF from a file has only its own planes.
                    number.setRange(*(own if scope.psf else _DEPTH_RANGE_UM))
                set_silently(number, depth)
