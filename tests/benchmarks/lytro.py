"""Light-field cameras: disparity on the HCI scenes beside two peers, and decoding at full size.

depthy brings a package called `tests`, so it is best kept out of the environment:
`pip install --no-deps --target peers depthy==0.4.0`, and then `PYTHONPATH=peers`.
"""

import contextlib
import importlib.util
import io
import logging
import sys
import time
import types
import warnings
from importlib.resources import files
from unittest import mock

import numpy as np

import plenoscope
from lfcore.plenoptic.decode.flat_field import find_grid
from lfcore.plenoptic.io.lytro import read_lytro
from tests.benchmarks.commands import plenoscope as command
from tests.support import lytro_files as made
from tests.support.lytro_files import DATA

_TARGETS = {
    ("cotton", "learned"): (0.55, 2.0),
    ("antinous", "learned"): (7, 15),
    ("cotton", "spo"): (1.6, 3.5),
}
_ROUNDS = 3


def run(folder):
    yield from _decoding(folder)
    if DATA.is_dir():
        yield from _real_grids(folder)
        yield from _disparity()


def _disparity():
    truth = DATA / "hci" / "cotton" / "gt_disp_lowres.pfm"
    theirs = plenoscope.score_disparity(DATA / "peers" / "spo_cotton.pfm", truth)
    yield (
        "the scorer on SPO's own map, MSE x100 off 1.313 by",
        abs(theirs["mse_x100"] - 1.313),
        ("<=", 0.001),
    )
    for scene in ("cotton", "antinous", "backgammon_crop256"):
        path = DATA / "hci" / scene
        for method, scores in (
            plenoscope.evaluate_depth(path, ("learned", "spo")).scores[scene].items()
        ):
            targets = [("<=", bound) for bound in _TARGETS.get((scene, method), ())] or [None] * 2
            yield f"{scene}, {method}: MSE x100", scores["mse_x100"], targets[0]
            yield f"{scene}, {method}: BadPix(0.07), %", scores["badpix_0.07"], targets[1]
            if method == "spo":
                yield f"{scene}, spo: s", scores["seconds"], targets[0] and ("<=", 60)
        if scene != "backgammon_crop256":
            yield from _race(scene, plenoscope.decode(path))


def _race(scene, field):
    """From views in memory to the map, in turns."""
    runners = {"learned": lambda: plenoscope.depth(field)}
    for name, peer in (("plenpy", _plenpy), ("depthy", _depthy)):
        if importlib.util.find_spec(name):
            runners[name] = peer(field)
    seconds, maps = {name: [] for name in runners}, {}
    for _ in range(_ROUNDS):
        for name, runner in runners.items():
            start = time.perf_counter()
            maps[name] = runner()
            seconds[name].append(time.perf_counter() - start)
    medians = {name: float(np.median(times)) for name, times in seconds.items()}
    ours = medians.pop("learned")
    yield f"{scene}, learned: s", ours, ("<=", 3)
    for name, theirs in medians.items():
        scores = plenoscope.score_disparity(maps[name], DATA / "hci" / scene / "gt_disp_lowres.pfm")
        yield f"{scene}, {name}: MSE x100", scores["mse_x100"], None
        yield f"{scene}, {name}: BadPix(0.07), %", scores["badpix_0.07"], None
        yield f"{scene}, {name}: s", theirs, None
        yield f"{scene}: learned's time over {name}'s", ours / theirs, ("<=", 1)


def _depthy(field):
    # Parts of depthy that light fields do not use want an old SciPy, Tk and further packages.
    unused = "scipy.misc", "tkinter", "requests", "depthy.stereo"
    with mock.patch.dict(sys.modules, dict.fromkeys(unused, mock.MagicMock())):
        from depthy.lightfield import epi_depth
    views = field.views / np.float32(255)
    return _quietly(lambda: epi_depth(views))


def _plenpy(field):
    # plenpy finds its data through a module that setuptools no longer has.
    finder = types.SimpleNamespace(resource_filename=lambda package, name: files(package) / name)
    sys.modules["pkg_resources"] = finder
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
        from plenpy.lightfields import LightField
    logging.getLogger("plenpy").disabled = True
    views = LightField(field.views / np.float32(255))
    return _quietly(lambda: views.get_disparity()[0])


def _quietly(estimate):
    def run():
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            return np.nan_to_num(np.squeeze(np.asarray(estimate())))

    return run


def _decoding(folder):
    """The whole command in a new process, from the time that torch is loaded."""
    for name, camera, limit in (("first generation", made.F01, 3), ("Illum", made.ILLUM, 10)):
        capture, archive = folder / "capture.lfp", folder / "whites.tar"
        capture.write_bytes(camera.capture(camera.expose(made.card_before_wall)))
        made.write_tar(archive, camera.white_files(0, camera.white()))
        for how, options in (("alone", ()), ("with a white image", ("--calibration", archive))):
            result = command("decode", capture, "-o", folder / "views", *options)
            yield f"{name}, {how}: decode and write, s", result["seconds"], ("<=", limit)
            yield f"{name}, {how}: peak memory, GB", result["gb"], ("<=", 3)
        result = command("depth", capture, "-o", folder / "depth.pfm")
        yield f"{name}: from the capture to a depth map, s", result["seconds"], None
        yield f"{name}: its peak memory, GB", result["gb"], ("<=", 3)


def _real_grids(folder):
    for name in ("IMG_1.jpg", "IMG_2.jpg"):
        (folder / "real.lfp").write_bytes(made.real_capture(name))
        distance = made.distance_from_authors(find_grid(read_lytro(folder / "real.lfp")))
        yield f"{name}: largest distance from the authors' grid, px", distance, ("<=", 0.5)
