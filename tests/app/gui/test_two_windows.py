"""Two windows share the data folder, and neither undoes what the other has stored."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from lfcore.io.places import data_folder
from plenoscope.gui import preferences
from plenoscope.gui.batch.job_file import JobStatus
from plenoscope.gui.batch.process import ReconstructProcess
from plenoscope.gui.batch.tab import BatchTab
from plenoscope.gui.microscope.remembered import RecentSources
from plenoscope.gui.preferences import Preferences

RESULT = {
    "failed": [],
    "notes": [],
    "flagged_frames": [],
    "frames": 3,
    "bytes": 9,
    "seconds_per_frame": 1.0,
}


@pytest.fixture
def started(monkeypatch):
    """The stand-ins for the jobs' processes: the command and the input's name of each run."""
    runs = []

    def start(command, arguments):
        if "--dry-run" not in arguments:
            runs.append((command, Path(arguments[0]).stem))

    monkeypatch.setattr(ReconstructProcess, "start", start)
    return runs


@pytest.fixture
def new_tab(qtbot, started):
    def new_tab():
        qtbot.addWidget(tab := BatchTab())
        return tab

    return new_tab


def add(tab, *names):
    for name in names:
        tab.open_paths([Path(f"{name}.tif")])
        tab.buttons["Add job"].click()


def listed(tab):
    return "".join(Path(job.inputs[0]).stem for job in tab.jobs.all)


def test_both_add_and_remove_on_one_list(new_tab, qtbot):
    one, two = new_tab(), new_tab()
    add(one, "a", "b")
    add(two, "c")
    one.jobs.remove(one.jobs.all[0])
    add(two, "d")
    assert listed(new_tab()) == listed(two) == "bcd"
    qtbot.waitUntil(lambda: listed(one) == "bcd", timeout=30_000)
    for tab in (two, one):
        tab.shut_down()
    assert listed(new_tab()) == "bcd"


def test_the_chosen_job_stays_chosen_when_another_window_removes_one(new_tab):
    add(one := new_tab(), "a", "b", "c")
    one.table.setCurrentItem(one.table.topLevelItem(1))
    two = new_tab()
    two.jobs.remove(two.jobs.all[0])
    one.jobs.look()
    one.buttons["Remove"].click()
    assert listed(one) == "c"


def test_each_job_runs_once_and_only_its_own_window_can_change_it(new_tab, started):
    one, two = new_tab(), new_tab()
    add(one, "a")
    add(two, "b")
    theirs = two.jobs.all[0]
    one.jobs.run()
    for change in (two.jobs.cancel, two.jobs.remove):
        change(theirs)
    add(two, "a")
    two.jobs.run()
    assert "a running job writes it" in two.banner.text()
    assert two.table.topLevelItem(0).text(4) == "Running in another window"
    assert [name for _, name in started] == ["a"] and listed(two) == "ab"

    one.jobs.pause()
    started[0][0].ended.emit(RESULT, "")
    two.jobs.look()
    started[1][0].ended.emit(RESULT, "")
    one.jobs.run()
    assert [name for _, name in started] == ["a", "b"]
    for tab in (one, two, new_tab()):
        assert [job.state for job in tab.jobs.all] == [JobStatus.DONE] * 2 and not tab.jobs.running


def test_the_job_of_a_window_that_crashed_can_be_resumed(new_tab, started):
    add(tab := new_tab(), "a")
    script = """
import os
from plenoscope.gui.batch.job_file import JobStatus as State
from plenoscope.gui.batch.job_file import JobFile
(job,) = (file := JobFile()).merge([], None)
assert file.take_turn()
job.state = State.RUNNING
file.merge([job], job)
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    tab.jobs.look()
    assert tab.table.topLevelItem(0).text(4) == "Paused"
    tab.jobs.run()
    assert [name for _, name in started] == ["a"]


def test_a_damaged_job_does_not_take_the_others_with_it(new_tab):
    add(new_tab(), "a", "b")
    stored = json.loads((path := data_folder() / "jobs.json").read_text())
    del stored["jobs"][0]["state"]
    path.write_text(json.dumps(stored))
    assert listed(new_tab()) == "b"


def test_recent_files_and_settings_of_both_are_kept():
    one, two = Preferences(), Preferences()
    first, second = RecentSources(one), RecentSources(two)
    first.add((Path("a.tif"),), Path("a.scope"))
    one.set("theme", "Light")
    assert second.scope_of([Path("a.tif")]) == Path("a.scope")
    second.add((Path("b.tif"),), None)
    two.set("recordings", "night")
    one.set("docks", "x")
    later = Preferences()
    assert RecentSources(later).paths == [[Path("b.tif")], [Path("a.tif")]]
    assert [later.get(key, "") for key in ("theme", "recordings")] == ["Light", "night"]


def test_a_change_that_could_not_be_written_joins_the_file_later(monkeypatch):
    monkeypatch.setattr(preferences, "_LOCK_TIMEOUT_S", 0)
    one, two = Preferences(), Preferences()
    with FileLock(data_folder() / ".window.json.lock"):
        one.change("list", [], lambda old: [*old, 1])
    assert (one.get("list", []), Preferences().get("list", [])) == ([1], [])
    two.change("list", [], lambda old: [*old, 2])
    one.sync()
    assert Preferences().get("list", []) == [2, 1]
