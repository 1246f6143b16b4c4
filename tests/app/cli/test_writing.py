"""Every command that writes, with outputs that are open on Windows, and with very long names."""

import sys
from pkgutil import resolve_name

import numpy as np
import pytest
import tifffile

from lfcore.calibration.scope import LensletScope
from lfcore.io import atomic
from lfcore.io.output_checks import check_output
from lfcore.io.volumes.reader import open_result
from lfcore.io.volumes.volume import VolumeInfo
from lfcore.training import loop
from plenoscope import InputError, Volume, simulate, train
from plenoscope.cli import main
from tests.support.lytro_files import write_views
from tests.support.microscopes import SMALL_KEYS, TINY, TINY_PIXELS, as_yaml
from tests.support.pretend_windows import OpenFiles
from tests.support.training import change_training
from tests.support.walls import wall

# Each command, the ending of its output, and the function that does its slow work.
RLD = "reconstruct frame.tif --scope my.scope --method rld --iterations 1"
COMMANDS = {
    "calibrate": (
        "calibrate optics.yaml --rectified 9",
        ".scope",
        "calibration.calibrate.calibrate_with_notes",
    ),
    "simulate": (
        "simulate --scope my.scope --specimen beads",
        ".tif",
        "simulation.simulate.simulate",
    ),
    "reconstruct": (RLD, ".ome.tif", "batch.runner.write_outputs"),
    "zarr": (RLD, ".ome.zarr", "batch.runner.write_outputs"),
    "train": ("train quick.yaml", ".safetensors", "training.run.fit"),
    "evaluate": (
        "evaluate --scope my.scope --specimens beads --each 1",
        ".png",
        "training.evaluation._trials",
    ),
    "decode": ("decode scene", "", "plenoptic.captures.CaptureOpener.open"),
    "upsample": ("upsample scene", "", "plenoptic.capture_files.with_new_views"),
    "depth": ("depth scene --no-upsample", ".pfm", "plenoptic.captures.DepthEstimator.estimate"),
}
every_command = pytest.mark.parametrize("kind", COMMANDS)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, scope = tmp_path_factory.mktemp("inputs"), LensletScope.rectified(TINY, TINY_PIXELS)
    scope.save(folder / "my.scope")
    tifffile.imwrite(folder / "frame.tif", simulate(scope, specimen="beads", lenslets=(8, 8)).frame)
    (folder / "optics.yaml").write_text(as_yaml(SMALL_KEYS))
    quick = "scope: my.scope\npreset: paper\nlenslets: 6\nwidth: 8\nsampling_steps: 1\nsteps: 1\n"
    (folder / "quick.yaml").write_text(quick)
    write_views(folder / "scene", wall(0.5, (3, 3)).views)
    return folder


@pytest.fixture
def run(inputs, monkeypatch, capsys):
    """Gives the exit status, and what the command has said on standard error."""
    monkeypatch.chdir(inputs)
    change_training(monkeypatch, frames_per_batch=2)

    def run(command, output, *options):
        status = main([*command.split(), "-o", str(output), *options])
        return status, capsys.readouterr().err

    return run


@pytest.fixture
def windows(monkeypatch):
    return OpenFiles(monkeypatch)


def old_output(folder, ending):
    """An output that an earlier run has left, and the file of it that a viewer would have open."""
    file = output = folder / f"out{ending}"
    if ending == ".ome.zarr":
        Volume(np.ones((1, 2, 2), np.float32), VolumeInfo((1, 1, 1), 0, {})).save(output)
        file = output / "0" / "zarr.json"
    elif not ending:
        output.mkdir()
        file = output / "input_Cam004.png"
    file.write_text("{}")
    return output, file


def before_the_work(monkeypatch, kind, action):
    target = f"lfcore.{COMMANDS[kind][2]}"
    work = resolve_name(target)
    monkeypatch.setattr(target, lambda *given, **named: (action(), work(*given, **named))[1])


@every_command
def test_an_open_output_is_refused_before_the_work(run, windows, monkeypatch, tmp_path, kind):
    command, ending, _ = COMMANDS[kind]
    output, file = old_output(tmp_path, ending)
    windows.hold(file)
    before_the_work(monkeypatch, kind, lambda: pytest.fail("the work was begun"))
    status, said = run(command, output, "--overwrite")
    assert status == 2 and "is open in another program" in said
    assert file.read_text() == "{}" and list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("kind", [kind for kind in COMMANDS if COMMANDS[kind][0] != RLD])
def test_a_result_is_kept_if_its_output_is_opened_meanwhile(
    run, windows, monkeypatch, tmp_path, kind
):
    command, ending, _ = COMMANDS[kind]
    output, file = old_output(tmp_path, ending)
    before_the_work(monkeypatch, kind, lambda: windows.hold(file))
    status, said = run(command, output, "--overwrite")
    kept = tmp_path / f"out (2){ending}"
    assert status == 2 and f"The result is in {kept} instead" in said
    assert len(list(kept.glob("*.png"))) >= 9 if kept.is_dir() else kept.stat().st_size > 100
    assert file.read_text() == "{}" and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("kind", ["reconstruct", "zarr"])
@pytest.mark.parametrize("when", ["runner.write_outputs", "journal.WorkFolder.publish"])
def test_a_job_whose_output_is_opened_meanwhile_is_not_computed_twice(
    run, windows, monkeypatch, tmp_path, kind, when
):
    output, file = old_output(tmp_path, COMMANDS[kind][1])
    with monkeypatch.context() as patch:
        patch.setitem(COMMANDS, kind, (RLD, "", f"batch.{when}"))
        before_the_work(patch, kind, lambda: windows.hold(file))
        status, said = run(RLD, output, "--overwrite")
    assert status == 2 and "is open in another program" in said and file.read_text() == "{}"
    windows.held.clear()
    monkeypatch.setattr("lfcore.batch.engine.LocalEngine.process", None)
    assert run(RLD, output, "--overwrite")[0] == 0
    with open_result(output) as volumes:
        assert volumes[0].data.any() and list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("kind", ["calibrate", "reconstruct", "zarr", "decode"])
def test_a_scanners_brief_lock_is_waited_out(run, windows, monkeypatch, tmp_path, kind):
    command, ending, _ = COMMANDS[kind]
    output, file = old_output(tmp_path, ending)
    windows.scanner_refusals = 3
    windows.hold(file, 3)
    before_the_work(monkeypatch, kind, lambda: windows.hold(file, 3))
    assert run(command, output, "--overwrite", *["--dtype=uint16"] * (command == RLD))[0] == 0
    assert file.stat().st_size > 100 and list(tmp_path.iterdir()) == [output]


def test_an_open_checkpoint_does_not_end_a_training(run, windows, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
    windows.hold(checkpoint := tmp_path / "m.checkpoint")
    assert train(tmp_path / "m", "quick.yaml", steps=3).steps == 3
    assert "keeps an earlier step" in caplog.text
    assert set(tmp_path.iterdir()) == {tmp_path / "m", checkpoint}


def test_a_result_that_cannot_even_be_renamed_stays_where_it_is(windows, tmp_path):
    windows.scanner_refusals = float("inf")
    with pytest.raises(atomic.KeptElsewhere) as refusal:  # noqa: SIM117
        with atomic.atomic_write(tmp_path / "a") as partial:
            partial.write_text("finished")
    assert refusal.value.kept.read_text() == "finished"


@every_command
@pytest.mark.skipif(sys.platform == "win32", reason="the whole path is too long for Windows")
def test_a_name_of_250_bytes_is_written(run, tmp_path, kind):
    command, ending, _ = COMMANDS[kind]
    output = tmp_path / ("ü" * 100 + ending.rjust(50, "a"))
    assert run(command, output)[0] == 0
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize("place", ["{}", "new/{}", "{}/short"])
@pytest.mark.parametrize("kind", [*COMMANDS, "finetune"])
def test_a_name_that_is_too_long_is_refused(run, tmp_path, kind, place):
    command, ending, _ = COMMANDS.get(kind, ("finetune --scope my.scope", ".safetensors", ""))
    status, said = run(command, tmp_path / (place.format("a" * 260) + ending))
    assert status == 2 and "too long" in said and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "option"),
    [("reconstruct", "--projections"), ("reconstruct", "--movie"), ("depth", "--confidence")],
)
def test_a_name_that_leaves_no_room_for_the_files_beside_it_is_refused(run, tmp_path, kind, option):
    command, ending, _ = COMMANDS[kind]
    status, said = run(command, tmp_path / ("a" * (254 - len(ending)) + ending), option)
    assert status == 2 and "too long" in said and not list(tmp_path.iterdir())


def test_a_path_that_is_too_long_for_windows_is_refused(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "winreg", None)
    longest = tmp_path / ("a" * (258 - len(str(tmp_path))))
    check_output(longest, (), overwrite=False)
    with pytest.raises(InputError, match="is 2 characters too long for Windows"):
        check_output(longest.with_suffix(".x"), (), overwrite=False)
