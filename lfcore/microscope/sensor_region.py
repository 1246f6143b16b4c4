"""The part of a camera's sensor that frames show."""

from dataclasses import dataclass

from ..errors import check_count

_WIDEST_SENSOR = 100_000


@dataclass(frozen=True)
class SensorRegion:
    """A rectangle in the sensor's own pixels, of which `binning`² make one pixel of a frame."""

    x: int
    y: int
    width: int
    height: int
    binning: int = 1

    def __post_init__(self) -> None:
        check_count("the binning", self.binning, 1, 64)
        for name, least in (("x", 0), ("y", 0), ("width", self.binning), ("height", self.binning)):
            check_count(f"the region's {name}", getattr(self, name), least, _WIDEST_SENSOR)

    def __str__(self) -> str:
        binned = f", binned by {self.binning}" if self.binning > 1 else ""
        return f"{self.width}×{self.height} pixels at ({self.x}, {self.y}){binned}"

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.height // self.binning, self.width // self.binning

    def holds(self, other: "SensorRegion") -> bool:
        """Binning rounds a region's edges, so they may lie less than one bin outside."""
        slack = self.binning - 1
        return (
            self.x - slack <= other.x
            and self.y - slack <= other.y
            and other.x + other.width <= self.x + self.width + slack
            and other.y + other.height <= self.y + self.height + slack
        )
