"""A refinement's report and figure say what was found, in the user's units."""

import json
from dataclasses import replace

import numpy as np
import pytest

from lfcore.analysis.beads import BeadRow
from lfcore.io.figures import round_ticks
from lfcore.optics.aberrations import NAMES, Aberrations
from lfcore.refinement.figure import refinement_figure
from lfcore.refinement.report import report_lines, report_values
from lfcore.refinement.result import Refinement


@pytest.fixture
def refinement(scope):
    fitted = Aberrations(
        coma_x_nm=52, pupil_size=0.9, sensor_distance=1.08, relay_blur_lenslets=0.1
    )
    return Refinement(
        scope=replace(scope, aberrations=fitted),
        before=replace(scope, aberrations=Aberrations(pupil_size=0.95)),
        accepted=True,
        message="The PSF was refined.",
        uncertainties=dict.fromkeys(NAMES, 0.01) | {"coma_x_nm": 2.6, "depth_scale": np.inf},
        error_before=0.111,
        error_after=0.069,
        noise_floor=0.03,
        depths_um=(-14.0, 8.0),
        stage_depths_um=(0.0, 2.5),
        stage_frames=(0, 1),
        beads=(
            BeadRow(-5.0, (-7.0, -3.0), 4, (3.0, 1.2, 1.1), (4.0, 1.5, 1.4)),
            BeadRow(5.0, (2.0, 8.0), 5, (3.5, 1.3, 1.2), (4.5, 1.6, 1.5)),
        ),
    )


def test_values_are_in_the_units_that_users_type(refinement):
    report = json.loads(json.dumps(report_values(refinement), allow_nan=False))
    assert len(report["values"]) == len(NAMES)
    for key, numbers in {
        "coma_x_waves": (0, 0, 0.1, 0.005),
        "numerical_aperture": (0.8, 0.76, 0.72, 0.008),
        "sensor_distance_um": (2500, 2500, 2700, 25),
        "relay_blur_px": (0, 0, 0.9, 0.09),
        "depth_scale": (1, 1, 1, None),
    }.items():
        found = [report["values"][key][n] for n in ("typed", "before", "value", "uncertainty")]
        assert found == pytest.approx(numbers)
    assert report["wavefront_rms_waves"] == pytest.approx(0.1)
    assert report["beads"][0]["fwhm_um"] == {"x": 1.1, "y": 1.2, "z": 3.0}


def test_the_text_has_every_finding_and_fits_a_windows_console(refinement):
    text = "\n".join(report_lines(refinement))
    words = " ".join(text.split())
    for part in (
        "11.1% with the old PSF, 6.9% with the fitted one; noise alone gives up to 3.0%",
        "Effective NA 0.800 0.760 0.720 ± 0.008",
        "z = -14 to 8 µm",
        "0.00, 2.50 µm",
        "x y z x before y before z before -7.0 to -3.0 4 1.10 1.20 3.00 1.40 1.50 4.00",
    ):
        assert part in words
    for code_page in ("cp437", "cp850", "cp1252"):
        assert text.encode(code_page).decode(code_page) == text


def test_a_refinement_that_changed_nothing_claims_no_values(scope):
    kept = Refinement(scope, scope, False, "The frames show only noise.", {"coma_x_nm": 3.0})
    assert report_lines(kept) == [kept.message]
    assert report_values(kept)["values"] == {}
    assert refinement_figure(kept).height < 200


def test_the_map_shows_the_wavefront_the_right_way_round(refinement):
    """Coma along x is high, and so red, at the right of the rim, and low and blue at the left."""
    picture = np.asarray(refinement_figure(refinement), int)[:, :325]
    redness = picture[..., 0] - picture[..., 2]
    dark_red, dark_blue = ((picture[..., 1] < 60) & (sign * redness > 50) for sign in (1, -1))
    (red_y, red_x), (blue_y, blue_x) = (np.argwhere(one).mean(0) for one in (dark_red, dark_blue))
    assert red_x - blue_x > 250
    assert red_y == pytest.approx(blue_y, abs=2)


def test_only_beads_add_their_panels(refinement):
    def has_the_axial_curve(one):
        return (np.asarray(refinement_figure(one)) == (0, 158, 115)).all(-1).any()

    alone = replace(refinement.beads[0], before_um=None)
    assert has_the_axial_curve(replace(refinement, beads=(alone,)))
    assert not has_the_axial_curve(replace(refinement, beads=()))


def test_an_axis_is_marked_at_round_numbers():
    assert round_ticks(-130, 123) == [-100, -50, 0, 50, 100]
    assert round_ticks(0, 0.3) == pytest.approx([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3])
