"""The Display pane, whose controls say how volumes are drawn."""

from PySide6.QtWidgets import QWidget

from ...images import COLOUR_MAPS
from ...widgets import ComboBox, Slider, checkbox, fill, form, row
from ..display import DisplaySettings
from ..view_model import ViewModel

_RENDERINGS = {"Maximum": "mip", "Attenuated": "attenuated_mip", "Iso-surface": "iso"}
_BY_DEPTH = "by depth"


class DisplayPane(QWidget):
    """This pane has a control for each of the `DisplaySettings`, and sets the view model's."""

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, defaults = view_model, DisplaySettings()
        self.rendering = ComboBox(_RENDERINGS, "Attenuated dims what lies behind something bright.")
        self.colours = ComboBox(
            {name: name for name in (*COLOUR_MAPS, _BY_DEPTH)}, "The colour map"
        )
        self.automatic = checkbox("Follow the brightness", "Off holds the contrast as it is", True)
        self.black = Slider(0, 100, round(100 * defaults.black), "Light below this is black")
        self.white = Slider(
            1, 200, round(100 * defaults.white), "Light above this is at full colour"
        )
        self.gamma = Slider(20, 200, round(100 * defaults.gamma), "Left brings out what is dim")
        self.surface = Slider(1, 99, round(100 * defaults.surface), "The iso-surface's brightness")
        self.clip = [
            (Slider(0, 100, 0, f"Cut off low {axis}"), Slider(0, 100, 100, f"Cut off high {axis}"))
            for axis in "zyx"
        ]
        self.axes = checkbox("Axes", "The box and its labels", defaults.axes)
        self.scale_bar = checkbox("Scale bar", "It holds at any zoom", defaults.scale_bar)
        for choice in (self.rendering, self.colours):
            choice.currentIndexChanged.connect(self._apply)
        for slider in (self.black, self.white, self.gamma, self.surface, *sum(self.clip, ())):
            slider.valueChanged.connect(self._apply)
        for box in (self.automatic, self.axes, self.scale_bar):
            box.toggled.connect(self._apply)
        rows = (
            ("Look", row(self.rendering, self.colours)),
            ("Contrast", row(self.black, self.white)),
            ("", self.automatic),
            ("Gamma", self.gamma),
            ("Surface", self.surface),
            *((f"Clip {'zyx'[axis]}", row(*self.clip[axis])) for axis in (2, 1, 0)),
            ("", row(self.axes, self.scale_bar)),
        )
        fill(self, form(*rows), 6)
        self._apply()

    def _apply(self, *_: object) -> None:
        colours = self.colours.currentData()
        self._view_model.display = display = DisplaySettings(
            rendering=self.rendering.currentData(),
            colours=DisplaySettings.colours if colours == _BY_DEPTH else colours,
            by_depth=colours == _BY_DEPTH,
            automatic=self.automatic.isChecked(),
            black=self.black.value() / 100,
            white=self.white.value() / 100,
            gamma=self.gamma.value() / 100,
            surface=self.surface.value() / 100,
            clip=tuple((low.value() / 100, high.value() / 100) for low, high in self.clip),
            axes=self.axes.isChecked(),
            scale_bar=self.scale_bar.isChecked(),
        )
        self.surface.setEnabled(display.rendering == "iso")
