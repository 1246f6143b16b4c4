"""Where XY, XZ and YZ lie on one sheet, on which a unit is a micrometre."""

from dataclasses import dataclass
from typing import Self

from PySide6.QtCore import QPointF, QRectF

from lfcore.workflows.live.traces import Point


@dataclass(frozen=True)
class Panel:
    """It shows two of the axes (z, y, x) = (0, 1, 2), and its place is theirs plus `offset`."""

    name: str
    across: int
    down: int
    offset: tuple[float, float]

    @classmethod
    def three(cls, bounds: tuple[Point, Point]) -> list[Self]:
        """XZ lies below XY and shares its x. YZ lies to its right and shares its y."""
        (z, top, left), (_, bottom, right) = bounds
        gap = 0.07 * max(bottom - top, right - left)
        return [
            cls("XY", 2, 1, (0, 0)),
            cls("XZ", 2, 0, (0, bottom + gap - z)),
            cls("YZ", 0, 1, (right + gap - z, 0)),
        ]

    @property
    def through(self) -> int:
        return 3 - self.across - self.down

    def place(self, point: Point) -> QPointF:
        return QPointF(point[self.across] + self.offset[0], point[self.down] + self.offset[1])

    def rectangle(self, low: Point, high: Point) -> QRectF:
        return QRectF(self.place(low), self.place(high))

    def moved(self, point: Point, to: QPointF) -> Point:
        """The point, with this panel's two axes taken from a place on the sheet."""
        moved = list(point)
        moved[self.across], moved[self.down] = to.x() - self.offset[0], to.y() - self.offset[1]
        return moved[0], moved[1], moved[2]
