"""A Fourier microscope's frames, as real cameras and rigs spoil them."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch

from lfcore.calibration.derived_scopes import with_binning, with_region
from lfcore.calibration.scope import FourierScope
from lfcore.calibration.sensor import SensorRegion, bin_frame
from lfcore.geometry.selection import geometry_of
from lfcore.optics.parameters import FourierOptics
from lfcore.optics.views import Views
from plenoscope import InputError, Reconstructor
from tests.support import fourier_reference as reference
from tests.support.fourier_flaws import typed_scope

RIG = reference.Rig(stop=0.96, z_step_um=4)
WHOLE = SensorRegion(0, 0, *RIG.frame_shape[::-1])


def scope_of(rig=RIG, **frames):
    field_um = rig.stop * rig.pitch_px * rig.voxel_um
    views = Views(rig.centres_px, (field_um, field_um), "round", rig.lenslets_um)
    optics = FourierOptics(**rig.all_keys, dark_level=100)
    return FourierScope(optics, views, frame_shape=rig.frame_shape, **frames)


@cache
def light(kind="filaments"):
    return reference.frame(RIG, reference.specimen(RIG, kind, (112, 112), seed=3))


def result(frame, scope=None, **options):
    return Reconstructor(scope or scope_of(), frame.shape, method="rld", **options).process(
        [frame]
    )[0]


@cache
def clean():
    return result(reference.exposed(light()))


def difference(volume):
    return np.linalg.norm(volume - clean().volume) / np.linalg.norm(clean().volume)


@pytest.mark.parametrize("kind", ["filaments", "beads", "cells"])
def test_sound_frames_pass(kind):
    assert result(reference.exposed(light(kind), 200)).verdict.trusted


@pytest.mark.parametrize("offset", [40, 160])
def test_another_offset_than_the_scopes_is_read_outside_the_views(offset):
    assert difference(result(reference.exposed(light(), offset=offset)).volume) < 0.01


def test_the_white_frame_takes_out_vignetting_and_dust():
    y, x = np.indices(RIG.frame_shape)
    response = 1 - 0.6 * np.exp(-(np.hypot(x - 150, y - 170) ** 2) / 200)
    response *= 1 - 0.5 * np.exp(-(np.hypot(x - 270, y - 150) ** 2) / 200)
    response *= 1 - 0.7 * np.exp(-(np.hypot(x - 100, y - 230) ** 2) / 200)
    white = reference.exposed(reference.white_frame(RIG) * response, 20_000) - np.float32(100)
    frame = (reference.exposed(light()) - np.float32(100)) * response + 100
    corrected = difference(result(frame, scope_of(white=white)).volume)
    assert corrected < 0.4 * difference(result(frame).volume)


def test_hot_and_saturated_pixels_are_left_out():
    frame = reference.exposed(light())
    frame[150, 160], frame[60:62, 110:112] = 40_000, 65535
    assert difference(result(frame).volume) < 0.02


def test_views_that_have_turned_or_been_flipped_are_flagged():
    turned = scope_of(replace(RIG, turn=RIG.turn + 0.03))  # The outer views move by 3 pixels.
    frame = reference.exposed(light())
    for verdict in (result(frame, turned).verdict, result(frame[::-1]).verdict):
        assert verdict.cause == "calibration"
        assert "out of line" in verdict.finding


def test_a_field_stop_that_the_scope_lacks_is_flagged_where_the_specimen_reaches_it():
    scope = scope_of(replace(RIG, stop=1))
    scope = replace(scope, views=replace(scope.views, stop="none"))
    hazy = light() + 0.1 * light().max() * reference.white_frame(RIG)
    assert "field stop" in result(reference.exposed(hazy), scope).verdict.finding
    small = reference.frame(RIG, reference.specimen(RIG, "cells"))
    assert result(reference.exposed(small), scope).verdict.trusted


@pytest.mark.parametrize("kind", ["cells", "vessels", "shells", "filaments"])
def test_a_round_specimen_is_not_taken_for_a_field_stop(kind):
    rig = replace(RIG, stop=None, z_step_um=3)
    preprocess = geometry_of(typed_scope(rig), 4, torch.device("cpu")).preprocessor(rig.frame_shape)
    disc = np.hypot(*np.indices((63, 63)) - 31) < 31
    for seed in range(4):
        light = reference.frame(rig, reference.specimen(rig, kind, disc.shape, seed) * disc)
        assert preprocess(reference.exposed(light))()[1].unknown_stop < 1


def test_dark_inverted_and_bright_field_frames_are_named():
    noise = np.random.default_rng(0).normal(100, 2, RIG.frame_shape).round().astype(np.uint16)
    shadows = reference.white_frame(RIG) * (1 - 0.5 * light("beads") / light("beads").max())
    assert result(noise).verdict.cause == "dark"
    assert result(3000 - reference.exposed(light())).verdict.cause == "levels"
    assert result(reference.exposed(shadows, 5000)).verdict.cause == "bright-field"


def test_a_binned_frame_gives_the_volume_of_coarser_voxels():
    frame = reference.exposed(light())
    binned = result(bin_frame(frame, 2, None), with_binning(scope_of(), frame.shape, 2))
    coarse = result(frame, voxels_per_lenslet=2)
    assert binned.info.voxel_size_um == coarse.info.voxel_size_um
    # The two grids lie half a pixel apart.
    assert np.corrcoef(binned.volume.ravel(), coarse.volume.ravel())[0, 1] > 0.9


def test_a_region_must_keep_the_field_in_two_views():
    strip = SensorRegion(0, 100, WHOLE.width, 120)
    frame = reference.exposed(light())[100:220]
    volume = result(frame, with_region(scope_of(), WHOLE, strip)).volume
    assert np.corrcoef(volume.ravel(), clean().volume.ravel())[0, 1] > 0.75
    with pytest.raises(InputError, match="two views or more"):
        with_region(scope_of(), WHOLE, SensorRegion(115, 110, 96, 96))
