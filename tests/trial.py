"""Put an installed Plenoscope through each of its jobs, in the current folder.

`launch.py wheel`, `git` and `bundle` run it. It needs nothing that the installation lacks.
"""

import io
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OPTICS = """magnification: 40\nnumerical_aperture: 0.8\nmedium_index: 1.33\nwavelength_nm: 520
lenslet_pitch_um: 105\nlenslet_focal_length_um: 2500\npixel_size_um: 15
z_min_um: -6\nz_max_um: 6\nz_step_um: 3\n"""
TIMEOUT_S = 600


def command(line):
    from plenoscope.cli import main

    with redirect_stdout(io.StringIO()) as printed:
        assert main([*line.split(), "--json"]) == 0, line
    return json.loads(printed.getvalue().splitlines()[-1])


def every_module_and_resource():
    import lfcore
    import plenoscope

    assert not Path(lfcore.__file__).is_relative_to(ROOT / "lfcore"), "this is the checkout"
    for folder, package in (("app", "plenoscope"), ("lfcore", "lfcore")):
        for path in (ROOT / folder).rglob("[!_]*.py"):
            name = ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts))
            if path.stem != "cluster" or find_spec("distributed"):
                import_module(name)
    assert plenoscope.__version__ and all(getattr(plenoscope, name) for name in plenoscope.__all__)
    for path in (ROOT / "resources").glob("[!_]*"):
        assert (files("plenoscope_resources") / path.name).read_bytes() == path.read_bytes(), path


def the_doctor():
    from plenoscope.programs import program_path

    report = json.loads(subprocess.check_output([program_path("plenoscope"), "doctor", "--json"]))
    assert all(report[name]["ok"] for name in ("opengl", "cache", "data")), report
    assert report["camera"]["ok"] or "MICROMANAGER_PATH" not in os.environ, report


def a_volume_by_the_shipped_model():
    import numpy as np
    import tifffile

    Path("optics.yaml").write_text(OPTICS)
    command("calibrate optics.yaml --rectified 7 -o my.scope")
    for seed in (1, 2):
        made = f"--lenslets 12 12 --seed {seed} -o {seed}.tif --truth truth{seed}.tif"
        command(f"simulate --scope my.scope --specimen cells {made}")
    report = command("reconstruct 1.tif --scope my.scope -o volume.ome.tif")
    volume, truth = (tifffile.imread(name).ravel() for name in ("volume.ome.tif", "truth1.tif"))
    assert np.corrcoef(volume, truth)[0, 1] > 0.9 and not report["flagged_frames"], report


def every_format():
    import h5py
    import imagecodecs
    import tifffile
    import zarr

    frame = tifffile.imread("1.tif")
    Path("night").mkdir()
    for codec in ("lzw", "zstd", "packbits"):
        tifffile.imwrite(f"night/{codec}.tif", frame, compression=codec)
    Path("night/a.png").write_bytes(imagecodecs.png_encode(frame))
    zarr.create_array("night/a.zarr", data=frame, zarr_format=2)
    with h5py.File("night/a.h5", "w") as file:
        file["frame"] = frame
    extras = "--method rld --dtype uint16 --projections --movie"
    assert command(f"reconstruct night --scope my.scope -o night.ome.zarr {extras}")["frames"] == 6
    assert zarr.open_array("night.ome.zarr/0")[:].max() == 65535
    assert Path("night.preview.mp4").stat().st_size > 1000


def a_depth_map_and_more_views():
    import numpy as np

    from lfcore.plenoptic.io.images import read_map
    from lfcore.plenoptic.training.scenes import render_light_field

    views, truth = render_light_field(1, (5, 5), (64, 64), (-1, 1))
    np.save("field.npy", views.numpy())
    command("depth field.npy -o depth.pfm --order as-stored")
    assert np.median(np.abs(read_map(Path("depth.pfm")) - truth.numpy())) < 0.1
    command("upsample field.npy -o views --order as-stored")
    assert len(list(Path("views").glob("*.png"))) == 81


def a_camera():
    if "MICROMANAGER_PATH" not in os.environ:
        return "no adapters were given"
    from lfcore.acquisition.micromanager import MicroManagerSource

    lines = "Device,Cam,DemoCamera,DCam", "Property,Core,Initialize,1", "Property,Core,Camera,Cam"
    Path("demo.cfg").write_text("\n".join(lines))
    camera = MicroManagerSource(Path("demo.cfg"), 8)
    assert camera.snap().pixels.any()
    camera.close()


def a_cluster():
    if not find_spec("distributed"):
        return "the extra is not installed"
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with LocalCluster(n_workers=1, processes=False, **local) as cluster:
        address = cluster.scheduler_address
        command(f"reconstruct 1.tif --scope my.scope -o far.tif --scheduler {address}")


def the_program_without_a_console():
    from plenoscope.programs import program_path

    settings, end = Path("data/window.json"), time.monotonic() + TIMEOUT_S
    with subprocess.Popen([program_path("plenoscope-window"), "1.tif", "my.scope"]) as process:
        try:
            while not (settings.exists() and "my.scope" in settings.read_text()):
                assert process.poll() is None and time.monotonic() < end
                time.sleep(0.1)
        finally:
            # On Windows, pip's program is a wrapper, which takes its child with it.
            process.kill()
    settings.unlink()


def _in_the_window(window):
    """Look at a live volume, run a batch job and fine-tune, yielding what to wait for."""
    from lfcore.training.finetune.process import TuningProcess
    from plenoscope import Scope
    from plenoscope.gui.images import screenshot

    yield lambda: window.view_model.preview.volumes > 1
    window.view_model.poll(at_once=True)
    red, green, _ = screenshot(window.microscope.viewers.volume).astype(int).T
    assert (red > green + 40).sum() > 500, "the 3D view shows no volume"
    assert not window.windowIcon().pixmap(32).isNull()
    window.tabs.setCurrentWidget(window.batch)
    window.open_paths([Path("1.tif"), Path("my.scope").absolute()])
    for text in ("Add job", "Run"):
        window.batch.buttons[text].click()
    yield lambda: not window.batch.jobs.running
    assert Path("1-volumes.ome.tif").exists(), window.batch.jobs.all[0].notes
    tuning = TuningProcess(Scope.load("my.scope"), frames=["1.tif", "2.tif"], steps=1)
    yield lambda: not tuning.status.running
    assert tuning.status.report, tuning.status.message


def the_window_with_a_batch_job_and_a_fine_tuning():
    # The checkout itself must stay off the path, or its lfcore could stand in for a missing one.
    sys.path.append(str(ROOT / "tests" / "support"))
    from window_driver import run_scenario

    assert run_scenario(_in_the_window, poll_ms=100, timeout_s=TIMEOUT_S) == 0


if __name__ == "__main__":
    os.environ.update(PLENOSCOPE_DATA=str(Path.cwd() / "data"), PLENOSCOPE_CACHE="cache")
    for step in (
        every_module_and_resource,
        the_doctor,
        a_volume_by_the_shipped_model,
        every_format,
        a_depth_map_and_more_views,
        a_camera,
        a_cluster,
        the_program_without_a_console,
        the_window_with_a_batch_job_and_a_fine_tuning,
    ):
        start, why_not = time.monotonic(), step()
        outcome = f"skipped, as {why_not}" if why_not else f"ok in {time.monotonic() - start:.0f} s"
        print(f"{step.__name__.replace('_', ' ')}: {outcome}", flush=True)
    sys.exit(0)
