"""The simulated microscope: its specimen, brightness and drift."""

from PySide6.QtWidgets import QWidget

from lfcore.acquisition.simulation_settings import EVEN_FIELD, SimulationSettings
from lfcore.common.choices import SPECIMENS, UNFAMILIAR_SPECIMENS

from ...widgets import ComboBox, SpinBox, button, fill, form, plain_label, row, set_silently
from ..sources import SourceController
from ..view_model import ViewModel


class SimulationPane(QWidget):
    def __init__(self, hub: ViewModel, sources: SourceController) -> None:
        super().__init__()
        self._view_model, self._sources, usual = hub, sources, SimulationSettings()
        self._seed = usual.seed
        kinds = {kind: kind for kind in (*SPECIMENS, *UNFAMILIAR_SPECIMENS, EVEN_FIELD)}
        self.specimen = ComboBox(
            kinds, "The model has never seen muscle or epithelium. An even field is a white frame."
        )
        self.photons = SpinBox(0, 200_000, "The light in the brightest pixel", "photons")
        self.photons.setSingleStep(200)
        self.drift = SpinBox(0, 20, "How fast the specimen moves; 0 holds it still", "×", 1)
        self.drift.setSingleStep(0.5)
        self.rate = SpinBox(0.1, 200, "The rate of its camera", "frames/s", 1)
        set_silently(self.specimen, usual.specimen)
        self.photons.setValue(usual.photons)
        self.drift.setValue(usual.drift)
        self.rate.setValue(usual.frames_per_second)
        self.specimen.activated.connect(self._changed)
        for number in (self.photons, self.drift, self.rate):
            number.valueChanged.connect(self._changed)
        self.show_button = button("Show", "Go back to the simulation", self.simulate)
        rows = (
            plain_label("A simulated 40×/0.8 water objective, to try things out."),
            ("Specimen", self.specimen),
            ("Brightness", self.photons),
            ("Drift", self.drift),
            ("Rate", self.rate),
            row(
                button("Another", "Draw a new specimen of this kind", self._another),
                self.show_button,
            ),
        )
        fill(self, form(*rows), 6)

        def shown() -> bool:
            return isinstance(hub.feed.status, SimulationSettings)

        hub.watch(self, shown, lambda: self.show_button.setEnabled(not shown()))
        hub.watch(self, lambda: hub.is_recording, lambda: self.setDisabled(hub.is_recording))

    def simulate(self) -> None:
        numbers = self.photons.value(), self.drift.value(), self.rate.value()
        self._sources.simulate(
            SimulationSettings(self.specimen.currentData(), *numbers, self._seed)
        )

    def _changed(self, *_: object) -> None:
        """Only the button takes another source's place."""
        if self._view_model.feed.status is None or isinstance(
            self._view_model.feed.status, SimulationSettings
        ):
            self.simulate()

    def _another(self) -> None:
        self._seed += 1
        self._changed()
