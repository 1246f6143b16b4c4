"""The pane of the simulated microscope."""

from PySide6.QtWidgets import QWidget

from lfcore.acquisition.simulation_settings import EVEN_FIELD, FOURIER, LENSLET, SimulationSettings
from lfcore.common.choices import SPECIMENS, UNFAMILIAR_SPECIMENS

from ...widgets import ComboBox, SpinBox, button, fill, form, row, set_silently
from ..sources import SourceController
from ..view_model import ViewModel

_MICROSCOPES = {"Lenslets in the image plane": LENSLET, "Fourier, with seven views": FOURIER}


class SimulationPane(QWidget):
    """The simulation pane sets the microscope, the specimen, its light and drift, and the rate."""

    def __init__(self, view_model: ViewModel, sources: SourceController) -> None:
        super().__init__()
        self._view_model, self._sources, defaults = view_model, sources, SimulationSettings()
        self._seed = defaults.seed
        self.microscope = ComboBox(
            _MICROSCOPES, "A simulated 0.8 NA water objective, to try things out"
        )
        kinds = {kind: kind for kind in (*SPECIMENS, *UNFAMILIAR_SPECIMENS, EVEN_FIELD)}
        self.specimen = ComboBox(
            kinds, "The model has never seen muscle or epithelium. An even field is a white frame."
        )
        self.photons = SpinBox(0, 200_000, "The light in the brightest pixel", "photons")
        self.photons.setSingleStep(200)
        self.drift = SpinBox(0, 20, "How fast the specimen moves; 0 holds it still", "×", 1)
        self.drift.setSingleStep(0.5)
        self.rate = SpinBox(0.1, 200, "The rate of its camera", "frames/s", 1)
        set_silently(self.specimen, defaults.specimen)
        self.photons.setValue(defaults.photons)
        self.drift.setValue(defaults.drift)
        self.rate.setValue(defaults.frames_per_second)
        for choice in (self.microscope, self.specimen):
            choice.activated.connect(self._changed)
        for number in (self.photons, self.drift, self.rate):
            number.valueChanged.connect(self._changed)
        self.show_button = button("Show", "Go back to the simulation", self.simulate)
        rows = (
            ("Microscope", self.microscope),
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
            return isinstance(view_model.feed.status, SimulationSettings)

        view_model.watch(self, shown, lambda: self.show_button.setEnabled(not shown()))
        view_model.disable_while_recording(self)

    def simulate(self) -> None:
        """Show the simulation with the pane's settings, in place of any other source."""
        numbers = self.photons.value(), self.drift.value(), self.rate.value()
        specimen, microscope = self.specimen.currentData(), self.microscope.currentData()
        self._sources.simulate(SimulationSettings(specimen, *numbers, self._seed, microscope))

    def _changed(self, *_: object) -> None:
        """Apply the settings, unless another source is on show. Only the button replaces that."""
        if self._view_model.feed.status is None or isinstance(
            self._view_model.feed.status, SimulationSettings
        ):
            self.simulate()

    def _another(self) -> None:
        self._seed += 1
        self._changed()
