"""The form for a new job, whose controls become the arguments of a `reconstruct` command."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtWidgets import QLineEdit, QWidget

from lfcore.common import choices
from lfcore.common.errors import InputError
from lfcore.io.frames.formats import FRAME_SUFFIXES
from lfcore.optics.parameters import BLOCK_PX

from ..dialogs import ask_for_file, ask_for_files, ask_for_folder, name_filter, typed_path
from ..stable_layout import ElidedLabel
from ..widgets import (
    ComboBox,
    SpinBox,
    button,
    checkbox,
    column,
    fill,
    form,
    group_box,
    row,
    with_tooltip,
)
from .job_file import QueuedJob

# The options that are typed as on the command line: title, placeholder and tooltip.
_TYPED_OPTIONS = {
    "--z": ("z, µm", "the scope's", "MIN MAX, MIN MAX STEP, or auto to find them in the frames"),
    "--frames": ("Frames", "all", "START:STOP or START:STOP:STEP, from 0 and short of STOP"),
    "--region": ("Region", "whole frame", "X Y WIDTH HEIGHT, in the frame's pixels"),
    "--channels": ("Channels", "all", "Their numbers, from 0"),
    "--wavelengths": ("Wavelengths", "as the files say", "Each channel's emission, in nm"),
    "--axes": ("Axes", "as the files say", "Such as TCYX: T is time, and C the channel"),
    "--dataset": ("Data set", "the only one", "The array to read, of several in HDF5 or Zarr"),
    "--position": ("Position", "the only one", "The stage position to read, from 0"),
    "--lost-frames": ("Lost frames", "ask", "The time points in each missing or bad file"),
    "--frame-interval": ("Interval", "as the files say", "The seconds from frame to frame"),
    "--percentile": ("Percentile", "the model's", "Of familiar frames that ICD lets pass"),
    "--scheduler": ("Scheduler", "this computer", "The address of a Dask scheduler"),
}
_VOXELS_TIP = f"Voxels across a lenslet, or across {BLOCK_PX} camera pixels of a Fourier microscope"
_SUFFIXES = *FRAME_SUFFIXES, ".nd"
# The typed options that take several values.
_LIST_OPTIONS = "--z", "--region", "--channels", "--wavelengths"


class JobForm(QWidget):
    """The job form holds the inputs, the method and the outputs of the next jobs to be added."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Path] = []
        self._inputs_label = ElidedLabel("Drop files or folders here.")
        self.apart = checkbox("A job for each", "Else they make one time series")
        self.scope = _line_edit("a recording's own", "The calibrated microscope")
        self.model = _line_edit("the shipped one", "A model file, for TCD")
        self.folder = _line_edit("beside the input", "Where the volumes go")
        self.name = _line_edit("from the input", "The output's name, less its ending")
        methods = {label: method for method, label in choices.METHOD_LABELS.items()}
        self.method = ComboBox(methods, "TCD is the learned one, and refocusing the fastest")
        self.iterations = SpinBox(1, choices.MAX_ITERATIONS, "More sharpen, and amplify noise")
        self.iterations.setValue(choices.RLD_ITERATIONS)
        self.voxels = SpinBox(1, choices.MAX_VOXELS_PER_LENSLET, _VOXELS_TIP)
        self.voxels.setValue(choices.VOXELS_PER_LENSLET)
        handlings = zip(
            ("Keep", "Redo with RLD", "Leave empty"), choices.FLAGGED_HANDLINGS, strict=True
        )
        self.flagged = ComboBox(dict(handlings), "What becomes of a frame that is flagged")
        self.ending = ComboBox({"OME-TIFF": ".ome.tif", "OME-Zarr": ".ome.zarr"}, "The format")
        self.dtype = ComboBox({"float32": "float32", "uint16": "uint16"}, "uint16 is half the size")
        self.switches = {
            "--projections": checkbox("Projections", "Also write the three maximum projections"),
            "--movie": checkbox("Movie", "Also write a preview movie"),
            "--overwrite": checkbox(
                "Replace", "Replace an output of this name, or start it afresh"
            ),
        }
        self.in_order = checkbox("In order", "Each file follows the last, whatever its name says")
        self.typed = {
            flag: _line_edit(hint, tip) for flag, (_, hint, tip) in _TYPED_OPTIONS.items()
        }
        self.method.currentIndexChanged.connect(self._update_enabled)
        self.apart.toggled.connect(self._update_enabled)
        fill(self, column(*self._groups(), QWidget(), stretch=4))
        self._update_enabled()

    def set_inputs(self, paths: list[Path]) -> None:
        """Take these files and folders as the inputs. An empty list changes nothing."""
        if paths:
            self.inputs = [path.absolute() for path in paths]
            more = f" and {len(paths) - 1:,} more" if len(paths) > 1 else ""
            self._inputs_label.setText(f"{self.inputs[0].name}{more}")
            self.name.clear()
            self._update_enabled()

    def ask_for_inputs(self) -> None:
        """Let the user choose the input files in a dialog."""
        self.set_inputs(ask_for_files(self, "Frames", name_filter("Frames", _SUFFIXES)))

    def jobs(self) -> list[QueuedJob]:
        """Return the jobs that the form describes: one for all the inputs, or one for each."""
        if not self.inputs:
            raise InputError("Choose the files or the folder to reconstruct.")
        series = [[path] for path in self.inputs] if self._is_job_per_input else [self.inputs]
        jobs = [self._job(inputs) for inputs in series]
        if len({job.output for job in jobs}) < len(jobs):
            raise InputError("Some inputs have the same name, so add their jobs one by one.")
        return jobs

    @property
    def _is_job_per_input(self) -> bool:
        return self.apart.isChecked() and len(self.inputs) > 1

    def _job(self, inputs: list[Path]) -> QueuedJob:
        name = "" if self._is_job_per_input else self.name.text().strip()
        name = _without_ending(name) or f"{_without_ending(inputs[0].name)}-volumes"
        output = (_path(self.folder) or inputs[0].parent) / f"{name}{self.ending.currentData()}"
        method = self.method.currentData()
        values = {
            "--scope": (_path(self.scope), None),
            "--method": (method, "tcd"),
            "--model": (_path(self.model) if method == "tcd" else None, None),
            "--iterations": (round(self.iterations.value()) if method == "rld" else None, None),
            "--voxels-per-lenslet": (round(self.voxels.value()), choices.VOXELS_PER_LENSLET),
            "--flagged": (self.flagged.currentData(), "keep"),
            "--dtype": (self.dtype.currentData(), "float32"),
        }
        arguments = [*map(str, inputs), "-o", str(output)]
        for flag, (value, default) in values.items():
            arguments += [flag, str(value)] if value != default else []
        for flag, line in self.typed.items():
            if (text := line.text().strip()) and flag in _LIST_OPTIONS:
                arguments += [flag, *text.replace(",", " ").split()]
            elif text:
                arguments.append(f"{flag}={text}")
        arguments += [flag for flag, box in self.switches.items() if box.isChecked()]
        arguments += ["--in-order"] * self.in_order.isChecked()
        return QueuedJob(arguments, output)

    def _groups(self) -> list[QWidget]:
        def folder() -> Path | None:
            return ask_for_folder(self, "Folder")

        def file(title: str, suffix: str) -> Callable[[], Path | None]:
            return lambda: ask_for_file(self, title, name_filter(title, [suffix]))

        def take_folder() -> None:
            self.set_inputs([path] if (path := folder()) else [])

        choose = row(
            button("Files…", "Choose the files of a series", self.ask_for_inputs),
            button("Folder…", "Choose a folder of frames, or a Zarr store", take_folder),
            self.apart,
        )
        typed = {flag: (_TYPED_OPTIONS[flag][0], line) for flag, line in self.typed.items()}
        bodies = {
            "Input": form(
                choose,
                self._inputs_label,
                ("Scope", _with_browse_button(self.scope, file("Scope", ".scope"))),
            ),
            "Method": form(
                ("Method", self.method),
                ("Model", _with_browse_button(self.model, file("Model", ".safetensors"))),
                ("Iterations", self.iterations),
                typed.pop("--z"),
                ("Voxels", self.voxels),
                ("Flagged", self.flagged),
            ),
            "Output": form(
                ("Folder", _with_browse_button(self.folder, folder)),
                ("Name", self.name),
                ("Format", row(self.ending, self.dtype)),
                row(*self.switches.values()),
            ),
            "More": form(*typed.values(), self.in_order),
        }
        return [group_box(title, body) for title, body in bodies.items()]

    def _update_enabled(self) -> None:
        self.model.setEnabled(self.method.currentData() == "tcd")
        self.iterations.setEnabled(self.method.currentData() == "rld")
        self.apart.setEnabled(len(self.inputs) > 1)
        self.name.setEnabled(not self._is_job_per_input)


def _line_edit(placeholder: str, tip: str) -> QLineEdit:
    return with_tooltip(QLineEdit(placeholderText=placeholder), tip)


def _with_browse_button(line: QLineEdit, ask: Callable[[], Path | None]) -> QWidget:
    choose = button("…", "Choose it", lambda: line.setText(str(ask() or line.text())))
    choose.setFixedWidth(32)
    return row(line, choose, stretch=0)


def _path(line: QLineEdit) -> Path | None:
    return typed_path(line.text()) if line.text().strip() else None


def _without_ending(name: str) -> str:
    stem, dot, ending = name.rpartition(".")
    return stem.removesuffix(".ome") if f"{dot}{ending.lower()}" in _SUFFIXES else name
