"""Specimens that are cut from stacks."""

from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch

from lfcore.io.volumes.volume import VolumeInfo
from lfcore.training.data.stacks import StackSpecimens
from plenoscope import Volume
from tests.support.microscopes import TINY
from tests.support.training import tiny_microscopes

pytestmark = pytest.mark.usefixtures("scope_folder")


@pytest.fixture(scope="module")
def grid():
    return tiny_microscopes()(0, np.random.default_rng(0)).grid


def test_a_stack_keeps_its_size_in_micrometres_and_loses_its_offset(grid):
    z, y, x = np.ogrid[-6:6:25j, -20:20:101j, -20:20:101j]
    ball = (z**2 + y**2 + x**2 < 4**2) * np.float32(500) + 100
    Volume(ball.astype(np.float32), VolumeInfo((0.5, 0.4, 0.4), 0)).save("ball.tif")
    stacks = StackSpecimens([Path("ball.tif")])
    pieces = islice(stacks.pieces(Path("ball.tif"), grid, np.random.default_rng(0)), 21)
    sheet = sorted(pieces, key=torch.sum)[10].amax(0)
    area = float((sheet > 0.5 * sheet.max()).sum()) * TINY.voxel_size_um(8)[1] ** 2
    assert area == pytest.approx(np.pi * 4**2, rel=0.15) and sheet.median() == 0


@pytest.mark.parametrize("files", [1, 3])
def test_held_out_pieces_share_nothing_with_the_others(grid, files):
    # Only what is held out has light in more than one plane.
    for number in range(files):
        stack = np.zeros((TINY.planes, 40, 40), np.uint8)
        stack[2] = 3
        if number == files - 1:
            stack[:3, :, 32 * (files == 1) :] = 1
        tifffile.imwrite(f"{number}.TIF", stack, photometric="minisblack")
    stacks, rng = StackSpecimens([Path()]), np.random.default_rng(0)
    for held_out in (False, True):
        pieces = islice(stacks(grid, rng, held_out=held_out), 10)
        assert {int(piece.any((1, 2)).sum()) for piece in pieces} == {3 if held_out else 1}


@pytest.mark.parametrize("held_out", [False, True])
def test_pieces_of_a_wide_noisy_stack_show_its_one_cell(grid, held_out):
    z, y, x = np.ogrid[-15:15, -200:200, -200:200]
    stack = np.random.default_rng(0).poisson(100 + 400 * ((4 * z) ** 2 + y**2 + x**2 < 14**2))
    tifffile.imwrite("cell.tif", stack.astype(np.uint16))
    pieces = StackSpecimens([Path("cell.tif")])(grid, np.random.default_rng(0), held_out=held_out)
    for piece in islice(pieces, 20):
        assert piece[:, :64, :64].max() > 8 * piece.median()
