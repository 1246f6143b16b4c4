"""Showing arrays as pictures, and taking pictures of widgets."""

from functools import cache
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtGui import QImage, QOpenGLContext, QPixmap
from PySide6.QtWidgets import QWidget

RgbArray = NDArray[np.uint8]

COLOUR_MAPS = "inferno", "viridis", "grey", "green", "magenta"

# These maps run straight from black to one colour.
_RAMPS = {"grey": (255, 255, 255), "green": (40, 255, 70), "magenta": (255, 40, 255)}
# Automatic contrast clips these tails, so that a few dead or hot pixels do not set it.
_CONTRAST_PERCENTILES = 0.5, 99.95


class ImageView(pg.GraphicsView):  # type: ignore[misc]
    """An image view shows pictures with square pixels and with row 0 at the top.

    `image` is pyqtgraph's ImageItem, and `box` is the ViewBox that holds it. The wheel zooms, a
    drag pans, and a double click shows everything.
    """

    def __init__(self, box: Any = None) -> None:
        super().__init__(background="k")
        self.box = pg.ViewBox() if box is None else box
        self.box.setAspectLocked()
        self.box.invertY()
        self.box.setMenuEnabled(False)
        self.image = self.add_image()
        self.setCentralItem(self.box)
        self.setMinimumSize(120, 90)
        self.scene().sigMouseClicked.connect(self._clicked)

    def add_image(self) -> Any:
        """Add a further ImageItem to the box, and return it."""
        image = pg.ImageItem(axisOrder="row-major", autoDownsample=True)
        self.box.addItem(image)
        return image

    def _clicked(self, event: Any) -> None:
        if event.double() and not event.isAccepted():
            self.box.enableAutoRange()


@cache
def colour_table(name: str) -> RgbArray:
    """Return a colour map as (256, 3) RGB. `name` is one of `COLOUR_MAPS`, or of pyqtgraph's."""
    if name in _RAMPS:
        return np.linspace((0, 0, 0), _RAMPS[name], 256).round().astype(np.uint8)
    return np.asarray(pg.colormap.get(name).getLookupTable(nPts=256, alpha=False), np.uint8)


def finite_sample(image: NDArray[Any]) -> NDArray[Any]:
    """Return enough of an image's finite values for its statistics, as a 1D array.

    An image with no finite value gives a single zero.
    """
    # The stride is prime, so that the sample does not lock on to the lenslets.
    values = image.ravel()[:: 1 if image.size < 100_000 else 7 if image.size < 10**6 else 67]
    values = values[np.isfinite(values)]
    return values if values.size else np.zeros(1)


def auto_levels(image: NDArray[Any]) -> tuple[float, float]:
    """Return the values to draw as black and as white, of which the second is always higher."""
    low, high = np.percentile(finite_sample(image), _CONTRAST_PERCENTILES)
    return float(low), float(high if high > low else low + 1)


def screenshot(widget: QWidget) -> RgbArray:
    """Return what a widget shows as (height, width, 3) RGB, at the screen's own resolution."""
    image = widget.grab().toImage().convertToFormat(QImage.Format.Format_RGBX8888)
    rgbx = np.frombuffer(image.constBits(), np.uint8).reshape(image.height(), image.width(), 4)
    return rgbx[..., :3].copy()


def to_pixmap(picture: RgbArray) -> QPixmap:
    """Convert a (height, width, 3) RGB array to a pixmap."""
    pixels = np.ascontiguousarray(picture)
    return QPixmap.fromImage(pg.functions.ndarray_to_qimage(pixels, QImage.Format.Format_RGB888))


def has_opengl() -> bool:
    """Return whether the display offers the OpenGL that vispy needs: version 2, and not ES.

    Without it, a vispy canvas would turn the whole window black. Windows without a graphics driver,
    or over a remote desktop, offers version 1.1, which has no shaders.
    """
    context = QOpenGLContext()
    return context.create() and not context.isOpenGLES() and context.format().majorVersion() >= 2
