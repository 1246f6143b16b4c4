"""The Batch tab, in which jobs are added, timed and run."""

from pathlib import Path

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import (
    QHeaderView,
    QPlainTextEdit,
    QProgressBar,
    QTreeWidget,
    QTreeWidgetItem,
    QWidget,
)

from lfcore.batch.journal import discard_unfinished
from lfcore.common.errors import InputError
from lfcore.common.units import format_bytes, format_duration

from ..dialogs import confirm
from ..stable_layout import ElidedLabel, MessageArea, TaskRow, scroll_area
from ..tasks import TaskBar
from ..widgets import Banner, button, column, fill, row, with_tooltip
from .job_file import JobStatus, QueuedJob
from .job_form import JobForm
from .job_queue import JobQueue
from .process import command_line

_COLUMNS = "Output", "Frames", "Size", "Time", "State"
_DUE = JobStatus.WAITING, JobStatus.PAUSED, JobStatus.RUNNING


class BatchTab(QWidget):
    """The Batch tab shows the form for a new job beside the list of jobs and its buttons.

    `view_requested` carries the Path of a finished result that the user wants to see.
    """

    view_requested = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self.jobs, self.form = JobQueue(self), JobForm()
        self.banner, self._tasks = Banner(), TaskBar()
        self.table = with_tooltip(QTreeWidget(), "The jobs, in the order that they run")
        self.table.setRootIsDecorated(False)
        self.table.setHeaderLabels(_COLUMNS)
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        self.details = with_tooltip(QPlainTextEdit(readOnly=True), "The chosen job")
        self.details.setFixedHeight(130)
        self._total, self._bar = ElidedLabel(), QProgressBar(maximum=1000, textVisible=False)
        self.buttons = {
            text: button(text, tip, action)
            for text, tip, action in (
                ("Add job", "Check the settings, and time one batch of frames", self._add),
                ("Run", "Run the jobs that wait, one after another", self.jobs.run),
                ("Pause", "Stop now. Run goes on from the same frame", self.jobs.pause),
                ("Cancel job", "Stop the chosen job, and delete what it has done", self._cancel),
                (
                    "Try again",
                    "Go on with the chosen job, or fill in its mended files",
                    self._retry,
                ),
                ("Remove", "Take the chosen job off the list. Its files stay", self._remove),
                ("Copy command", "Copy the chosen job's command line", self._copy),
                ("Open in viewer", "Show the chosen job's volumes", self._view),
            )
        }
        self.message_area = MessageArea(self.table, self.banner)
        self._lay_out()
        self._listed: list[QueuedJob] = []
        self.banner.show_text(self.jobs.file.problem)
        self.jobs.changed.connect(self._refresh)
        self.jobs.abandoned.connect(self._discard)
        self._tasks.failed.connect(self.banner.show_text)
        self.table.itemSelectionChanged.connect(self._refresh)
        self.table.itemDoubleClicked.connect(self.buttons["Open in viewer"].click)
        self._refresh()

    def open_paths(self, paths: list[Path]) -> None:
        """Put dropped or opened paths into the form, as its scope, its model or its inputs."""
        scopes = [path for path in paths if path.suffix.lower() == ".scope"]
        models = [path for path in paths if path.suffix.lower() == ".safetensors"]
        for line, found in ((self.form.scope, scopes), (self.form.model, models)):
            line.setText(str(found[0]) if found else line.text())
        self.form.set_inputs([path for path in paths if path not in scopes + models])

    def ask_to_open(self) -> None:
        """Let the user choose a job's input files in a dialog."""
        self.form.ask_for_inputs()

    def unfinished_work(self) -> str:
        """Return a warning of what closing the window would interrupt, or ""."""
        if not self.jobs.running:
            return ""
        return "A batch job is running. Next time, Run goes on where it stopped."

    def shut_down(self) -> None:
        """Pause any running job and end its process, as the window closes."""
        self.jobs.shut_down()

    @property
    def _chosen(self) -> QueuedJob | None:
        index = self.table.currentIndex().row()
        return self._listed[index] if 0 <= index < len(self._listed) else None

    def _choose(self, job: QueuedJob) -> None:
        place = self._listed.index(job) if job in self._listed else -1
        self.table.setCurrentIndex(self.table.model().index(place, 0))

    def _lay_out(self) -> None:
        scroll = scroll_area(self.form)
        scroll.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll.setFixedWidth(max(self.form.minimumSizeHint().width() + 24, 360))
        add, run, pause, *others = self.buttons.values()
        jobs = column(
            row(run, pause, TaskRow(self._total, [self._tasks]), stretch=2),
            self._bar,
            self.message_area,
            row(*others, QWidget(), stretch=len(others)),
            self.details,
            stretch=2,
        )
        fill(self, row(column(scroll, add, stretch=0), jobs, stretch=1), 8)

    def _add(self) -> None:
        self.banner.show_text("")
        try:
            for job in self.form.jobs():
                self.jobs.add(job)
                self._choose(job)
        except InputError as error:
            self.banner.show_text(str(error))

    def _cancel(self) -> None:
        if (job := self._chosen) is None:
            return
        question = f"Cancel {job.output.name}, and delete the volumes that it has made?"
        self.jobs.look()  # Another window may have begun its frames.
        if job.share is None or confirm(self, question):
            self.jobs.cancel(job)

    def _retry(self) -> None:
        if job := self._chosen:
            self.jobs.retry(job)

    def _remove(self) -> None:
        if job := self._chosen:
            self.jobs.remove(job)

    def _copy(self) -> None:
        if job := self._chosen:
            QGuiApplication.clipboard().setText(command_line(job.arguments))

    def _view(self) -> None:
        if job := self._chosen:
            self.view_requested.emit(job.output)

    def _discard(self, output: Path) -> None:
        self._tasks.run("Deleting unfinished volumes", lambda _: discard_unfinished(output))

    def _refresh(self) -> None:
        chosen, jobs = self._chosen, list(self.jobs.all)
        moved, self._listed = jobs != self._listed, jobs
        with QSignalBlocker(self.table):  # A row that goes changes the selection, which calls this.
            while self.table.topLevelItemCount() < len(jobs):
                self.table.addTopLevelItem(QTreeWidgetItem())
            while self.table.topLevelItemCount() > len(jobs):
                self.table.takeTopLevelItem(len(jobs))
            if moved and chosen is not None and chosen in jobs:
                self._choose(chosen)  # Another window may have removed a job above it.
        for index, job in enumerate(jobs):
            if item := self.table.topLevelItem(index):
                for place, text in enumerate(_row_texts(job)):
                    item.setText(place, text)
        due = [job for job in jobs if job.state in _DUE]
        self._total.setText(
            _total_text(due) if jobs else "Choose frames on the left, and add a job."
        )
        self._bar.setValue(
            round(1000 * sum(j.share or 0 for j in due if j.state is JobStatus.RUNNING))
        )
        self._show_chosen(self._chosen)
        self.buttons["Run"].setEnabled(bool(due) and not self.jobs.running)
        self.buttons["Pause"].setEnabled(self.jobs.running)

    def _show_chosen(self, job: QueuedJob | None) -> None:
        allowed = {
            "Cancel job": (*_DUE, JobStatus.FAILED),
            "Try again": (JobStatus.FAILED, JobStatus.CANCELLED, JobStatus.INCOMPLETE),
            "Remove": set(JobStatus) - {JobStatus.RUNNING},
            "Copy command": set(JobStatus),
            "Open in viewer": (JobStatus.DONE, JobStatus.INCOMPLETE),
        }
        for text, states in allowed.items():
            self.buttons[text].setEnabled(
                job is not None
                and job.state in states
                and (not job.elsewhere or text == "Copy command")
            )
        text = "" if job is None else f"{job.all_notes}\n\n{command_line(job.arguments)}".strip()
        if text != self.details.toPlainText():
            self.details.setPlainText(text)


def _row_texts(job: QueuedJob) -> list[str]:
    figures = ["…" if job.state is JobStatus.WAITING else ""] * 3
    if known := job.estimate:
        seconds = format_duration(max(known["seconds"], 1))
        figures = [f"{known['frames']:,}", format_bytes(known["bytes"]), seconds]
    state = ": ".join(filter(None, (job.state.value, job.text or job.all_notes.partition("\n")[0])))
    return [job.output.name, *figures, "Running in another window" if job.elsewhere else state]


def _total_text(due: list[QueuedJob]) -> str:
    """Return a line on the time and the disk space that these unfinished jobs still need."""
    known = [(job.estimate, 1 - (job.share or 0)) for job in due if job.estimate]
    if not known:
        return ""
    size, seconds = (sum(one[key] * left for one, left in known) for key in ("bytes", "seconds"))
    least = "about" if len(known) == len(due) else "at least"
    return f"To do: {least} {format_duration(max(seconds, 1))} and {format_bytes(size)}"
