"""The views of the volume and of the frame, and regions."""

import csv

import numpy as np
import pytest
import tifffile
from PySide6.QtCore import QPoint, Qt
from scipy import ndimage

from lfcore.io.volumes.volume import VolumeInfo
from plenoscope import Volume
from tests.support.drawn_volumes import ball, bar_and_ball, draw
from tests.support.windows import glowing, needs_display, pixels

pytestmark = needs_display


def test_a_ball_is_drawn_round_though_its_voxels_are_not_cubes(qtbot):
    rows, columns = np.nonzero(draw(ball(), (2, 0.5, 0.5), glowing))
    assert np.ptp(rows) == pytest.approx(np.ptp(columns), rel=0.05)


def test_the_iso_surface_is_as_wide_as_the_scale_bar_says(qtbot):
    assert bar_and_ball(ball())[2] == pytest.approx(20, rel=0.08)


def test_the_volume_lies_as_the_frame_does(qtbot):
    # From largest to smallest: the frame's top left, its top right and its bottom left.
    data = np.zeros((5, 80, 80))
    data[2, 4:20, 4:20] = data[2, 6:18, 62:74] = data[2, 65:71, 9:15] = 1
    labels, count = ndimage.label(draw(ndimage.gaussian_filter(data, (0, 1, 1)), judge=glowing))
    order = np.argsort(-np.bincount(labels.ravel())[1:])[:3] + 1
    corner, right, below = np.array(ndimage.center_of_mass(labels > 0, labels, order))
    assert count >= 3
    assert (right - corner)[1] > abs((right - corner)[0])
    assert (below - corner)[0] > abs((below - corner)[1])


@pytest.mark.parametrize("rendering", ["mip", "attenuated_mip", "iso"])
def test_colour_by_depth_and_clipping(qtbot, rendering):
    data = np.zeros((30, 40, 40))
    data[1:4, 15:25, 2:12] = data[26:29, 15:25, 28:38] = 1

    def near_and_far(**look):
        red, _, blue = np.moveaxis(draw(data, rendering=rendering, by_depth=True, **look), -1, 0)
        return np.nonzero(blue > red + 50)[1], np.nonzero(red > blue + 50)[1]

    near, far = near_and_far()
    assert min(len(near), len(far)) > 300 and near.mean() < 200 < far.mean()
    near, far = near_and_far(clip=((0, 1), (0, 1), (0.5, 1)))
    assert len(near) == 0 and len(far) > 300


def test_attenuation_and_contrast(qtbot):
    data = np.zeros((30, 60, 60))
    data[:15], data[22:28, 25:35, 25:35] = 0.4, 1
    plain, veiled = (draw(data, rendering=r, colours="grey") for r in ("mip", "attenuated_mip"))
    assert plain.max() > 250 and (veiled > 240).sum() < 0.3 * (plain > 240).sum()
    assert draw(data, colours="grey", white=2, gamma=1).max() == pytest.approx(128, abs=4)
    assert set(draw(data, colours="grey", black=0.5)[100:130, 190:210].ravel()) == {0}


def test_linked_slices_and_a_region_from_a_double_click_to_csv(user, tmp_path):
    data = np.zeros((4, 12, 40, 60), np.float32)
    data[:, 8:11, 8:14, 44:50] = np.reshape([100, 100, 160, 100], (4, 1, 1, 1))
    Volume(data, VolumeInfo((2, 1, 1), -10)).save(tmp_path / "cell.ome.tif")
    tab = user.open(tmp_path / "cell.ome.tif")
    tab.viewers.tabs.setCurrentIndex(2)
    user.wait(lambda: user.view_model.scene)
    user.bot.wait(100)
    assert not glowing(tab.viewers.slices).any()

    tab.viewers.tabs.setCurrentIndex(1)
    view = tab.viewers.projections
    user.wait(lambda: view.panels and glowing(view).any())

    def on_screen(point):
        return view.mapFromScene(view.box.mapViewToScene(view.panels[0].place(point)))

    for click in (user.bot.mouseClick, user.bot.mouseDClick, user.bot.mouseRelease):
        click(view.viewport(), Qt.MouseButton.LeftButton, pos=on_screen((0, 11, 47)))
    user.wait(lambda: user.view_model.regions)
    user.wait(
        lambda: (
            user.view_model.regions
            and len(user.view_model.session.preview.traces.read()[0].frame) == 4
        )
    )
    assert user.view_model.cursor == pytest.approx((6, 11, 47), abs=0.5)
    user.wait(lambda: (pixels(tab.traces.plot) == (0x4D, 0xD0, 0xE1)).all(-1).sum() > 100)
    user.save(tab.commands.export, tmp_path / "traces.csv")
    with (tmp_path / "traces.csv").open(encoding="utf-8-sig") as file:
        changes = [float(row["dF/F Region 1"]) for row in csv.DictReader(file)]
    assert changes == pytest.approx([0, 0, 0.6, 0], abs=1e-5)

    before = user.view_model.regions[0].low_um
    user.bot.mouseMove(view.viewport(), on_screen((0, 11, 47)))
    user.drag(view, on_screen((0, 11, 47)), on_screen((0, 21, 27)))
    assert np.subtract(user.view_model.regions[0].low_um, before) == pytest.approx(
        (0, 10, -20), abs=1
    )
    tab.viewers.tabs.setCurrentIndex(2)
    tab.display.axes.setChecked(False)
    user.wait(lambda: ndimage.label(glowing(tab.viewers.slices))[1] == 3)


def test_one_saturated_pixel_of_a_large_frame_shows_red(user, tmp_path):
    frame = np.random.default_rng(0).integers(100, 900, (2048, 2000), np.uint16)
    frame[1700, 301] = 4095
    tifffile.imwrite(tmp_path / "a.tif", frame)
    pane = user.open(tmp_path / "a.tif").frame
    user.wait(lambda: "1 saturated" in pane.about.text())
    user.wait(lambda: (pixels(pane.view) == (255, 0, 0)).all(-1).any())
    y, x = np.argwhere((pixels(pane.view) == (255, 0, 0)).all(-1))[0]
    place = pane.view.box.mapSceneToView(pane.view.mapToScene(x, y))
    assert (place.x(), place.y()) == pytest.approx((301, 1700), abs=30)
    edges, heights = pane.histogram.listDataItems()[0].getData()
    assert edges[:-1][heights > 0][[0, -1]] == pytest.approx((100, 900), abs=8)
    assert (pixels(pane.histogram)[:30, :, 2] > 140).any(0).sum() > 100


def test_the_sub_aperture_view_tilts_with_a_drag(user, frame_and_scope):
    tab = user.open(*frame_and_scope)
    tab.docks["Sub-aperture"].raise_()
    user.wait(lambda: "0° off" in tab.aperture.about.text())
    view = tab.aperture.view
    before, middle = pixels(view), view.rect().center()
    user.drag(view, middle, middle + QPoint(100, 0))
    user.wait(lambda: " 0° off" not in tab.aperture.about.text())
    assert (np.abs(pixels(view) - before) > 40).mean() > 0.01
