"""What a Fourier scope's calibration found, for the command and the window to show."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lfcore.common.errors import InputError
from lfcore.optics.views import Rows

from ..scope import FourierScope, Scope, as_scope
from .arrangement import distances, neighbour_distance

# The report lists no more views than this, one on each line.
_MOST_LISTED = 32


@dataclass(frozen=True, eq=False)
class ViewsReport:
    """The views of a Fourier `scope`, and what they can be expected to resolve.

    `brightness` is (V,) with a maximum of 1, or None if it was not measured. `parallax_px_per_um`
    is (V, 2): how each view moves in x and y as z rises. `lateral_um` is the period of the finest
    grating that a view shows at its best. `axial_um` is the step in z that moves the two most
    different views against each other by as much, or None if they do not move.
    """

    scope: FourierScope
    brightness: Rows | None
    parallax_px_per_um: Rows
    lateral_um: float
    axial_um: float | None

    def lines(self) -> list[str]:
        """Return the report as sentences, with one subject on each line."""
        views, pixel_um = self.scope.views, self.scope.optics.sample_pixel_um
        height_um, width_um = views.field_um
        stop = "no field stop" if views.stop == "none" else f"a {views.stop} field stop"
        apart = f"{neighbour_distance(views.centres_px):.1f} px apart"
        lines = [
            f"Views: {len(views)}, {'one on each page' if self.scope.optics.cut_views else apart}, "
            f"with a {self._psf_source} PSF."
        ]
        for i, (x, y) in enumerate(views.centres_px[:_MOST_LISTED]):
            light = "" if self.brightness is None else f", brightness {self.brightness[i]:.2f}"
            across, down = self.parallax_px_per_um[i].round(2) + 0
            lines.append(
                f"  {i + 1}: centre ({x:.1f}, {y:.1f}) px{light}, "
                f"parallax ({across:+.2f}, {down:+.2f}) px/µm"
            )
        if len(views) > _MOST_LISTED:
            lines.append(f"  and {len(views) - _MOST_LISTED} more")
        axial = f", and {self.axial_um:.2g} µm in z" if self.axial_um else ""
        return [
            *lines,
            f"Field: {width_um:.4g}×{height_um:.4g} µm, or {width_um / pixel_um:.0f}×"
            f"{height_um / pixel_um:.0f} px, with {stop}.",
            f"Resolution: at best about {self.lateral_um:.2g} µm in x and y{axial}.",
        ]

    def summary(self) -> dict[str, Any]:
        """Return the report as plain values, as `calibrate --json` prints them."""
        views = self.scope.views
        return {
            "views": len(views),
            **self.scope.summary(),
            "field_um": list(views.field_um[::-1]),
            "stop": views.stop,
            "psf": self._psf_source,
            "brightness": None if self.brightness is None else self.brightness.tolist(),
            "parallax_px_per_um": self.parallax_px_per_um.tolist(),
            "resolution_um": {"lateral": self.lateral_um, "axial": self.axial_um},
            "dark_level": self.scope.optics.dark_level,
            "planes": self.scope.optics.planes,
        }

    @property
    def _psf_source(self) -> str:
        return "computed" if self.scope.psf is None else "measured"


def views_report(scope: Scope | str | Path) -> ViewsReport:
    """Describe a Fourier scope's views, from its measured PSF or else from its optics' rays."""
    if not isinstance(scope := as_scope(scope), FourierScope):
        raise InputError(f"{scope.name} has lenslets in the image plane; see white_report")
    optics, views, psf = scope.optics, scope.views, scope.psf
    light = psf.brightness if psf and views.brightness is None else views.brightness
    slopes = scope.psf_slopes + views.arrays().get("tilts", 0)
    lateral_um = max(1 / (psf or scope.pupils).cutoff_per_um, 2 * optics.sample_pixel_um)
    baseline = float(distances(slopes, slopes).max())
    return ViewsReport(
        scope,
        None if light is None else light / light.max(),
        slopes / optics.sample_pixel_um,
        lateral_um,
        lateral_um / baseline if baseline > 1e-6 else None,
    )
