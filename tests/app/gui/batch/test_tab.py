"""The Batch tab, with its jobs in real processes."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QAbstractButton, QComboBox

from lfcore.io.places import data_folder
from plenoscope.cli import main
from plenoscope.gui.batch import tab as tab_module
from plenoscope.gui.batch.job_file import JobStatus
from plenoscope.gui.batch.process import ReconstructProcess, command_line
from plenoscope.gui.batch.tab import BatchTab
from tests.support.paths import STORED
from tests.support.time_series import SCOPE, batches_done, record, series, volumes

PATIENCE_MS = 120_000


@pytest.fixture
def tab(qtbot):
    qtbot.addWidget(tab := BatchTab())
    tab.form.method.setCurrentText("Richardson-Lucy")
    tab.form.iterations.setValue(2)
    yield tab
    tab.shut_down()


def press(tab, text):
    assert tab.buttons[text].isEnabled()
    tab.buttons[text].click()


def test_a_job_is_timed_paused_finished_and_opened(tab, qtbot, tmp_path):
    record(path := tmp_path / "l'été & <b>.tif", np.concatenate([series(27)] * 30))
    tab.open_paths([path])
    tab.form.typed["--region"].setText("0, 0, 70, 63")
    tab.form.typed["--z"].setText("-4.5 8")
    press(tab, "Add job")
    (job,) = tab.jobs.all
    qtbot.waitUntil(lambda: job.estimate is not None, timeout=PATIENCE_MS)
    row = tab.table.topLevelItem(0)
    assert [row.text(i) for i in range(3)] == ["l'été & <b>-volumes.ome.tif", "810", "24.9 MB"]
    assert row.text(3).endswith(" s") and not tab.unfinished_work()
    assert row.text(4) == "Waiting: z from -4.5 to 7.5 µm in steps of 3"

    press(tab, "Run")
    # A batch is reported while it is still being written.
    qtbot.waitUntil(lambda: bool(job.share and batches_done(job.output)), timeout=PATIENCE_MS)
    assert "left" in row.text(4) and tab.unfinished_work()
    press(tab, "Pause")
    assert job.state is JobStatus.PAUSED and not job.output.exists() and batches_done(job.output)
    press(tab, "Run")
    qtbot.waitUntil(lambda: not tab.jobs.running, timeout=PATIENCE_MS)
    assert job.state is JobStatus.DONE
    with qtbot.waitSignal(tab.view_requested) as asked:
        press(tab, "Open in viewer")
    assert asked.args == [job.output]

    press(tab, "Copy command")
    made = volumes(job.output)
    job.output.unlink()
    if sys.platform != "win32":
        assert main(shlex.split(QGuiApplication.clipboard().text())[1:]) == 0
        np.testing.assert_array_equal(volumes(job.output), made)


def test_a_failure_and_a_cancel_do_not_hold_up_the_other_jobs(tab, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr(tab_module, "confirm", lambda *_: True)
    press(tab, "Add job")
    assert "Choose the files" in tab.banner.text()
    SCOPE.save(tmp_path / "my.scope")
    (tmp_path / "a.tif").write_text("no image")
    tifffile.imwrite(tmp_path / "b.tif", np.concatenate([series(27)] * 60))
    tifffile.imwrite(tmp_path / "c.tif", series(11))
    tab.open_paths(sorted(tmp_path.iterdir()))
    tab.form.apart.setChecked(True)
    press(tab, "Add job")
    press(tab, "Run")
    bad, long, _ = tab.jobs.all
    qtbot.waitUntil(lambda: bool(long.share), timeout=PATIENCE_MS)
    tab.table.setCurrentItem(tab.table.topLevelItem(1))
    press(tab, "Cancel job")
    qtbot.waitUntil(lambda: not tab.jobs.running, timeout=PATIENCE_MS)
    assert [job.state for job in tab.jobs.all] == [
        JobStatus.FAILED,
        JobStatus.CANCELLED,
        JobStatus.DONE,
    ]
    assert bad.notes.startswith(f"{tmp_path / 'a.tif'}: is not a TIFF")
    qtbot.waitUntil(lambda: [p.name for p in tmp_path.glob("*-vol*")] == ["c-volumes.ome.tif"])
    tab.table.setCurrentItem(tab.table.topLevelItem(2))
    for _ in range(3):
        press(tab, "Remove")
    assert not tab.jobs.all and (tmp_path / "c-volumes.ome.tif").exists()


def test_no_job_and_no_work_goes_unasked(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(ReconstructProcess, "start", lambda *_: None)
    monkeypatch.setattr(tab_module, "confirm", lambda *_: False)
    tab.form.folder.setText(str(tmp_path))
    for mouse in ("one", "one", "two"):
        assert not tab.banner.text()
        tab.open_paths([tmp_path / mouse / "run.tif"])
        press(tab, "Add job")
    (job,) = tab.jobs.all
    assert job.inputs == [str(tmp_path / "one" / "run.tif")] and "other inputs" in tab.banner.text()
    job.share = 0.0  # It has begun its frames.
    press(tab, "Cancel job")
    assert job.state is JobStatus.WAITING


def test_a_kept_file_stays_named_after_a_failure_and_a_pause(tab, qtbot, tmp_path, monkeypatch):
    note = "The 8 frames that it had finished are kept in a.kept.tif"
    # A dry run waits. The job names its file, and fails the first time.
    script = f"""if 1:
        import json, pathlib, sys, time
        tried = pathlib.Path({str(tmp_path / "tried")!r})
        if "--dry-run" not in sys.argv and not tried.exists():
            tried.touch()
            print(json.dumps({{"kept": {note!r}}}))
            sys.exit("no luck")
        time.sleep(60)"""
    monkeypatch.setattr(
        "plenoscope.gui.batch.process.plenoscope_command",
        lambda *arguments: [sys.executable, "-c", script, *arguments],
    )
    tab.open_paths([tmp_path / "a.tif"])
    press(tab, "Add job")
    press(tab, "Run")
    (job,) = tab.jobs.all
    qtbot.waitUntil(lambda: job.state is JobStatus.FAILED, timeout=PATIENCE_MS)
    assert tab.details.toPlainText().startswith(f"no luck\n{note}\n")
    for text in ("Try again", "Run", "Pause"):
        press(tab, text)
    assert tab.details.toPlainText().startswith(f"{note}\n")
    tab.shut_down()
    qtbot.addWidget(later := BatchTab())
    assert later.table.topLevelItem(0).text(4) == f"Paused: {note}"


def test_the_command_for_windows_quotes_what_its_shell_acts_on(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shutil.which", lambda name: name)
        patch.setattr(sys, "platform", "win32")
        line = command_line(["C:\\R&D\\", "-o", "C:\\é\\b.tif", "--scope", "a (1).scope"])
    assert line == r'plenoscope reconstruct "C:\R&D\\" -o C:\é\b.tif --scope "a (1).scope"'


def test_it_is_small_explained_and_light(tab):
    assert tab.minimumSizeHint().width() < 1200 and tab.minimumSizeHint().height() < 600
    controls = [*tab.findChildren(QComboBox), *tab.form.typed.values(), *tab.buttons.values()]
    controls += tab.form.findChildren(QAbstractButton)
    assert all(control.toolTip() for control in controls)
    script = "import sys, plenoscope.gui.batch.tab; assert not {'torch', 'zarr'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_list_outlives_the_window(tab, qtbot, tmp_path, monkeypatch):
    monkeypatch.setattr(ReconstructProcess, "start", lambda *_: None)
    for name in ("a", "b"):
        tab.open_paths([tmp_path / f"{name}.tif"])
        press(tab, "Add job")
    tab.form.folder.setText(f'"{tmp_path / "as Windows copies it"}"')
    press(tab, "Add job")
    press(tab, "Run")
    qtbot.addWidget(later := BatchTab())  # As after a crash.
    assert [job.state for job in later.jobs.all] == [
        JobStatus.PAUSED,
        JobStatus.WAITING,
        JobStatus.WAITING,
    ]
    assert [job.arguments for job in later.jobs.all] == [job.arguments for job in tab.jobs.all]
    assert later.jobs.all[2].output.parent == tmp_path / "as Windows copies it"
    assert not later.jobs.running and later.buttons["Run"].isEnabled()


def test_stored_damaged_and_newer_lists(qtbot, monkeypatch):
    monkeypatch.setattr(ReconstructProcess, "start", lambda *_: None)
    stored = (STORED / "version-1-jobs.json").read_text()
    newer = stored.replace('"version": 1', '"version": 2')
    for text, rows in ((stored, 2), (stored.replace('"-o"', "3"), 0), ("[", 0), (newer, 0)):
        (data_folder() / "jobs.json").write_text(text)
        qtbot.addWidget(tab := BatchTab())
        assert tab.table.topLevelItemCount() == rows
    tab.open_paths([Path("a.tif")])
    assert "newer Plenoscope" in tab.banner.text()
    press(tab, "Add job")
    assert (data_folder() / "jobs.json").read_text() == newer
