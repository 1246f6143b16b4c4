"""Jobs and commands with a Fourier scope, on frames of the independent simulator."""

import json
from contextlib import closing
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import tifffile
from PIL import Image

import plenoscope
from lfcore.acquisition.files import FileSource
from lfcore.calibration.scope import FourierScope
from lfcore.common.errors import InputError
from lfcore.common.progress import Progress
from lfcore.io.volumes.reader import open_result
from lfcore.optics.fourier_psf import computed_psf
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import Views
from lfcore.training.finetune.queue import TuningQueue, enqueue
from tests.support import fourier_reference as reference

RIG = reference.Rig("three", frame_shape=(216, 224), z_min_um=-12, z_max_um=12, z_step_um=6, stop=1)
RLD = {"method": "rld", "iterations": 12}
# The plane of each frame's bead, and its (y, x) in pixels from the axis.
BEADS = (1, (-9, 14)), (3, (6, -11))
SIDE = 64


@cache
def whole_scope():
    optics = FourierOptics(**RIG.all_keys, dark_level=100)
    field_um = RIG.pitch_px * RIG.voxel_um
    views = Views(RIG.centres_px, (field_um, field_um), "round", RIG.lenslets_um)
    return FourierScope(optics, views, frame_shape=RIG.frame_shape)


@cache
def frames():
    found = []
    for plane, (y, x) in BEADS:
        volume = np.zeros((len(RIG.depths_um), 65, 65), np.float32)
        volume[plane, 32 + y, 32 + x] = 1
        found.append(reference.exposed(reference.frame(RIG, volume)))
    return np.array(found)


@cache
def cut():
    """The scope of the frames once their views are cut out, and those as (T, V, y, x)."""
    scope, corners = whole_scope(), np.rint(RIG.centres_px - SIDE / 2).astype(int)
    pictures = np.stack([frames()[:, y : y + SIDE, x : x + SIDE] for x, y in corners], 1)
    centres_px = RIG.centres_px - corners + np.arange(3)[:, None] * (0, SIDE)
    views = Views(centres_px, (SIDE * RIG.voxel_um,) * 2, "square", RIG.lenslets_um)
    optics = replace(scope.optics, cut_views=3, lenslet_angles_deg=(93.4, -26.6, 213.4))
    return FourierScope(optics, views, frame_shape=(3 * SIDE, SIDE)), pictures


def assert_shows_the_beads(volumes, first_plane=0):
    for volume, (plane, place) in zip(volumes, BEADS, strict=True):
        z, *found = np.unravel_index(volume.argmax(), volume.shape)
        assert z + first_plane == plane
        assert np.abs(np.subtract(found, (np.array(volume.shape[1:]) - 1) / 2) - place).max() < 1


@pytest.mark.parametrize("name", ["out.tif", "out.zarr"])
def test_cut_views_from_files_and_a_lost_one_filled_in(tmp_path, name):
    (scope, pictures), output = cut(), tmp_path / name
    paths = [tmp_path / f"t{t}_view{v}.tif" for t, v in np.ndindex(2, 3)]
    for path, picture in zip(paths, pictures.reshape(6, SIDE, SIDE), strict=True):
        tifffile.imwrite(path, picture)
    intact = paths[1].read_bytes()
    paths[1].write_bytes(intact[:-2000])
    assert len(plenoscope.reconstruct_to_file(paths, scope, output, **RLD).failed) == 1
    paths[1].write_bytes(intact)
    assert not plenoscope.reconstruct_to_file(paths, scope, output, **RLD).failed
    with open_result(output) as file:
        assert_shows_the_beads([file[t].data for t in range(2)])
        assert file[0].info.voxel_size_um == pytest.approx((6, RIG.voxel_um, RIG.voxel_um))
        assert json.dumps(file.metadata["scope"]["optics"]["lenslet_angles_deg"])[:5] == "[93.4"


def test_arrays_of_cut_views():
    scope, pictures = cut()
    volumes = plenoscope.reconstruct(pictures, scope, z=(-6, 6), **RLD).data
    assert_shows_the_beads(volumes, first_plane=1)
    assert plenoscope.reconstruct(pictures[0], scope, **RLD).data.shape == (5, SIDE, SIDE)


def test_a_region_that_cuts_off_a_view_gives_the_volume_or_a_message(caplog):
    two_views = 0, 0, 224, 140
    volumes = plenoscope.reconstruct(frames(), whole_scope(), region=two_views, **RLD).data
    assert_shows_the_beads(volumes)
    assert "keeps 2 of the 3 views" in caplog.text
    with pytest.raises(InputError, match="too many of the views"):
        plenoscope.reconstruct(frames(), whole_scope(), region=(0, 0, 100, 100), **RLD)


def test_a_measured_psf_without_a_wavelength_serves_every_channel(tmp_path, caplog):
    scope = whole_scope()
    psf = computed_psf(scope.optics, scope.views, scope.optics.depths_um)
    scope = replace(scope, optics=FourierOptics(**RIG.keys, dark_level=100), psf=psf)
    path, output = tmp_path / "two.tif", tmp_path / "out.tif"
    tifffile.imwrite(path, frames(), imagej=True, metadata={"axes": "CYX", "mode": "composite"})
    plenoscope.reconstruct_to_file(path, scope, output, **RLD)
    assert "used for all 2 channels" in caplog.text
    assert_shows_the_beads(tifffile.imread(output).reshape(2, 5, 100, 100))
    with pytest.raises(InputError, match="wavelength"):
        plenoscope.reconstruct(path, scope, wavelengths_nm=(0.5, 0.6), **RLD)


def test_colour_frames_open_with_a_fourier_scope(tmp_path):
    for t, frame in enumerate(frames()):
        green = ((frame - 100.0) / 9).clip(0).round()
        pixels = np.dstack([green / 4, green, 0 * green]).astype(np.uint8) + 5
        Image.fromarray(pixels).save(tmp_path / f"{t}.png")
    scope = replace(whole_scope(), optics=replace(whole_scope().optics, dark_level=5))
    assert_shows_the_beads(plenoscope.reconstruct(tmp_path, scope, **RLD).data)


def test_the_window_and_the_queue_take_cut_views(tmp_path):
    scope, pictures = cut()
    tifffile.imwrite(path := tmp_path / "run.tif", pictures.reshape(6, SIDE, SIDE))
    with closing(FileSource([path], Progress())) as source:
        assert len(source) == 6
        with pytest.raises(InputError):
            source.use_scope(whole_scope())
        source.use_scope(scope)
        assert len(source) == 2
        np.testing.assert_array_equal(source.snap().pixels, np.concatenate(pictures[0]))
    with closing(FileSource([path], Progress(), usual=scope)) as source:
        assert source.snap().scope is scope
    queue = TuningQueue(tmp_path)
    assert enqueue(queue, scope, [path]) == 2
    assert enqueue(queue, scope, [pictures[0] + 1]) == 0
    assert enqueue(queue, scope, pictures[1]) == 0


def test_a_simulated_specimen_lies_in_the_field_behind_the_scopes_dust():
    white = reference.white_frame(RIG)
    x, y = np.rint(RIG.centres_px[0]).astype(int)
    dusty = white.copy()
    dusty[y - 10 : y + 10, x - 10 : x + 10] /= 2
    clean = plenoscope.simulate(whole_scope(), specimen="diffuse")
    across = np.hypot(*np.indices((100, 100)) - 49.5)
    assert not clean.truth.data[:, across > 53].any()
    assert clean.truth.data[:, across < 45].all()
    plain, behind_dust = (
        plenoscope.simulate(replace(whole_scope(), white=one), volume=clean.truth).frame - 100
        for one in (None, dusty)
    )
    assert behind_dust[y, x] / plain[y, x] == pytest.approx(0.5, abs=0.02)
    assert behind_dust[y + 25, x] / plain[y + 25, x] == pytest.approx(1, abs=0.02)
