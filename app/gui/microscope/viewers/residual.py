"""The viewer of the residual, which shows where the volume leaves its frame unexplained."""

from PySide6.QtWidgets import QLabel, QWidget

from ...images import ImageView, colour_table, to_pixmap
from ...stable_layout import ElidedLabel
from ...widgets import column, fill, plain_label, row, with_tooltip
from ..view_model import ViewModel

# The scale is fixed, so that a good fit looks dark and two frames can be compared. It ends at about
# twice the share at which a whole frame is flagged.
_FULL_SCALE = 0.4
_COLOUR_MAP = "inferno"
_TIP = (
    "The share of the light at each place in the field that the volume does not explain, beyond "
    "the noise. A wrong PSF shows wherever the specimen is sharp, and a fault of the lenslets or "
    "the sensor stays in one place."
)


class ResidualViewer(QWidget):
    """This viewer shows the residual of the volume on show, with a value for each view pixel."""

    def __init__(self, view_model: ViewModel) -> None:
        super().__init__()
        self._view_model, self._shape = view_model, (0, 0)
        self.view, self.about = with_tooltip(ImageView(), _TIP), ElidedLabel()
        colours, self.scale = colour_table(_COLOUR_MAP), QLabel()
        self.view.image.setLookupTable(colours)
        self.scale.setFixedSize(100, 8)
        self.scale.setPixmap(to_pixmap(colours[None]).scaled(self.scale.size()))
        low, high = (plain_label(text, wrap=False) for text in ("0", f"{_FULL_SCALE:.0%}"))
        legend = row(QWidget(), low, self.scale, high, stretch=0)
        fill(self, column(self.view, legend, self.about, stretch=0), 2)
        view_model.watch(self, lambda: view_model.preview.result, self._draw)

    def _draw(self) -> None:
        result = self._view_model.preview.result
        if result is None or result.residual is None or result.verdict is None:
            self.view.image.clear()
            self.about.setText("This view needs a frame, and TCD or RLD.")
            return
        self.view.image.setImage(result.residual, levels=(0, _FULL_SCALE))
        if result.residual.shape != self._shape:
            self._shape = result.residual.shape
            self.view.box.enableAutoRange()
        detail = "" if result.detail is None else ", at preview detail"
        self.about.setText(f"{result.verdict.misfit:.0%} is unexplained{detail}")
