"""Opening a camera, files or the simulation, and choosing the scope for their frames."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from PySide6.QtWidgets import QWidget

from lfcore.acquisition.files import FileSource, ResultSource
from lfcore.acquisition.micromanager import CameraStatus, MicroManagerSource
from lfcore.acquisition.simulation_settings import SimulationSettings
from lfcore.acquisition.sources import CapturedFrame, FrameSource
from lfcore.calibration.optics_file import read_optics
from lfcore.calibration.scope import FourierScope, LensletScope, Scope
from lfcore.common.errors import InputError
from lfcore.common.preloading import preload_torch
from lfcore.common.progress import Progress
from lfcore.io.frames.formats import FRAME_SUFFIXES
from lfcore.io.frames.listing import list_frame_files
from lfcore.io.frames.stack import InputOptions
from lfcore.io.volumes.reader import open_result
from lfcore.optics.parameters import FourierOptics

from .. import dialogs
from .remembered import ModelChoice, RecentSources
from .view_model import ViewModel

_OPTICS_SUFFIXES = ".yaml", ".yml"
_NAPARI_SUFFIXES = ".lfc", ".txt"
_SCOPE_SUFFIXES = ".scope", *_OPTICS_SUFFIXES, *_NAPARI_SUFFIXES
_PSF_SUFFIX = ".mat"
STACK_SUFFIXES = ".tif", ".tiff", ".h5", ".hdf5", _PSF_SUFFIX


def is_named_psf(path: Path) -> bool:
    """Return whether a path names a MATLAB file as a PSF. Others may hold a camera's views."""
    return path.suffix.lower() == _PSF_SUFFIX and "psf" in path.stem.lower()


def find_bead_stack(paths: Sequence[Path], scope: Scope | None) -> tuple[Path, Path | None] | None:
    """Return the bead stack that dropped paths are, with its optics file if there is one.

    Beside a Fourier microscope's optics, it is a file that is named as a PSF or has a page for each
    of their depths, or any file if they give no lenslets to compute a PSF from. While such a
    `scope` is in use, it is a file that is named as a PSF, unless that holds volumes.
    """
    optics = next((path for path in paths if path.suffix.lower() in _OPTICS_SUFFIXES), None)
    stacks = [path for path in paths if path != optics]
    if len(stacks) != 1 or (stack := stacks[0]).suffix.lower() not in STACK_SUFFIXES:
        return None
    is_named = "psf" in stack.stem.lower()
    # Opening the files tells what is wrong with them.
    with suppress(InputError), ExitStack() as files:
        if optics is None and is_named and isinstance(scope, FourierScope):
            if (volumes := open_result(stack)) is None:
                return stack, None
            volumes.close()
        elif typed := _fourier_optics(optics):
            if not is_named and typed.lenslet_focal_length_um:
                from lfcore.calibration.fourier.stack_pages import open_pages  # It loads h5py.

                open_pages(stack, typed, files, [])
            return stack, optics
    return None


def _fourier_optics(path: Path | None) -> FourierOptics | None:
    """Return the optics of a file, or None unless it opens as those of a Fourier microscope."""
    if path is not None and path.suffix.lower() in _OPTICS_SUFFIXES:
        with suppress(InputError):
            if isinstance(optics := read_optics(path), FourierOptics):
                return optics
    return None


def _read_scope(
    path: Path, frame: Callable[[], CapturedFrame | None], notify: Callable[[str], object]
) -> Scope:
    """Return the scope of a scope file, a napari-LF calibration or an optics file.

    An optics file does not say where the lenslets or the views lie. Only for that is `frame`
    called, for a frame to find them in. `notify` is told what then had to be assumed.
    """
    if path.suffix.lower() not in (*_OPTICS_SUFFIXES, *_NAPARI_SUFFIXES):
        return Scope.load(path)
    from lfcore.calibration.calibrate import calibrate, calibrate_with_notes

    if path.suffix.lower() in _NAPARI_SUFFIXES:
        return replace(calibrate(path, imported=path), name=path.name)
    if (capture := frame()) is None or capture.pixels is None:
        raise InputError(f"{path}: holds optics only; show a frame to fit them to, or calibrate")
    optics = read_optics(path)
    if isinstance(optics, FourierOptics) and optics.cut_views and capture.path is None:
        raise InputError(f"{path}: has cut_views, so show a file that holds the views")
    scope, notes = calibrate_with_notes(optics, sample=capture.pixels)
    if notes:
        notify(" ".join(notes))
    return replace(scope, name=path.name)


def _save_with_psf(scope: LensletScope, psf: Path, path: Path) -> Scope:
    """Save the scope with the PSF of a MATLAB file as a new scope file, and return that scope."""
    from lfcore.calibration.calibrate import with_psf

    (made := replace(with_psf(scope, psf), name=path.name)).save(path, overwrite=True)
    return made


class SourceController:
    """A source controller opens what the user chooses, and gives it a scope.

    Files and cameras are remembered with the scope file that they were last seen through. Before it
    leaves a source whose traces are not exported, it asks the user. Dialogs open over `parent`.
    """

    def __init__(self, view_model: ViewModel, models: ModelChoice, parent: QWidget) -> None:
        self._view_model, self._parent, self._feed = view_model, parent, view_model.session.feed
        self._models, self._recent = models, RecentSources(view_model.preferences)
        self._last_scope: Scope | None = None
        # Each source's scope file, written on the feed's thread once the source has taken it.
        self._scope_files: dict[tuple[Path, ...], Path] = {}
        view_model.watch(None, lambda: (view_model.opened, self._scope_file()), self._remember)

    @property
    def recent(self) -> list[list[Path]]:
        """Return the paths of each recent source, with the newest source first."""
        return self._recent.paths

    @property
    def inputs(self) -> list[object]:
        """Return the frame files, scope file and model in use, which no output may replace."""
        return [
            *list_frame_files(self._view_model.opened),
            self._scope_file(),
            self._view_model.preview_settings.model,
        ]

    def simulate(self, settings: SimulationSettings) -> None:
        """Show the simulated microscope, or change its settings if it is on show."""

        def opener(progress: Progress) -> FrameSource:
            progress.report(None, "Starting the simulated microscope")
            preload_torch()
            from lfcore.acquisition.simulated import SimulatedSource
            from lfcore.common.devices import take_cores

            take_cores(1)
            return SimulatedSource(settings)

        if isinstance(self._view_model.feed.status, SimulationSettings):
            self._feed.control(lambda source: source.change(settings))
        elif self._may_leave():
            self._feed.open(opener)

    def connect_camera(self, configuration: Path, calibration: Path | None = None) -> None:
        """Show the camera of a Micro-Manager configuration file.

        It gets the scope file `calibration`, or else the one that it had last.
        """
        paths = [configuration.absolute()]
        remembered = calibration or self._recent.scope_of(paths)

        def opener(progress: Progress) -> FrameSource:
            progress.report(None, f"Connecting to {configuration.name}")
            return self._with_scope(MicroManagerSource(configuration), paths, remembered)

        if not self._may_leave():
            return
        self._feed.open(opener, camera=paths[0])
        if self._view_model.feed.connected == paths[0]:  # Then `opener` is not called.
            self._feed.control(
                lambda camera: self._with_scope(camera, paths, calibration), show=False
            )

    def disconnect_camera(self) -> None:
        """Close the connected camera, so that another program can use it."""
        if not isinstance(self._view_model.feed.status, CameraStatus) or self._may_leave():
            self._feed.disconnect()

    def open_paths(self, paths: Sequence[Path], *, follow: bool = False) -> None:
        """Open frames, folders, a result, a camera's configuration, a scope, a PSF or a model.

        A scope among other paths serves the source that those name. With `follow`, frames that
        another program adds are shown as they come.
        """
        paths = [path.absolute() for path in paths]
        scopes = [path for path in paths if path.suffix.lower() in _SCOPE_SUFFIXES]
        rest, given = [path for path in paths if path not in scopes], next(iter(scopes), None)
        if len(rest) == 1 and rest[0].suffix.lower() == ".cfg":
            self.connect_camera(rest[0], given)
        elif len(rest) == 1 and rest[0].suffix.lower() == ".safetensors":
            self._view_model.change_preview(method="tcd")
            self._models.use(rest[0])
        elif len(paths) == 1 and is_named_psf(paths[0]):
            self.use_psf(paths[0])
        elif rest and self._may_leave():
            calibration = given or self._recent.scope_of(rest)
            self._feed.open(lambda progress: self._open_files(rest, calibration, follow, progress))
        elif given and not rest:
            self.load_scope(given)

    def load_scope(self, path: Path) -> None:
        """Read a scope, optics or napari-LF file on a thread, and then use its scope."""
        capture, optics = self._view_model.feed.capture, _fourier_optics(path)
        if optics and optics.cut_views and capture is not None and capture.path is not None:
            # The picture on show may be only one of the views, so the files are read anew.
            self.open_paths([*self._view_model.opened, path])
            return
        self._view_model.tasks.run(
            f"Reading {path.name}",
            lambda _: _read_scope(path, lambda: capture, self._view_model.problem.emit),
            lambda scope: self.use_scope(scope, path),
        )

    def use_psf(self, psf: Path) -> None:
        """Add a MATLAB file's PSF to the scope in use, save that as a new scope, and use it.

        For a Fourier microscope it is a bead stack, which the calibration dialog takes.
        """
        scope, title = self._view_model.feed.scope, "Save the scope with this PSF"
        if isinstance(scope, FourierScope):
            self._view_model.bead_stack_chosen.emit(psf, None)
            return
        try:
            simulated = isinstance(self._view_model.feed.status, SimulationSettings)
            if simulated or not isinstance(scope, LensletScope):
                raise InputError(
                    f"{psf}: a PSF joins a scope; first show frames through theirs. For a Fourier "
                    "microscope's bead stack, press Calibrate"
                )
            path = dialogs.ask_where_to_save(self._parent, title, f"{psf.stem}.scope", [".scope"])
        except InputError as error:
            self._view_model.problem.emit(str(error))
            return
        if path is not None:
            self._view_model.tasks.run(
                f"Reading {psf.name}",
                lambda _: _save_with_psf(scope, psf, path),
                lambda made: self.use_scope(made, path),
            )

    def use_scope(self, scope: Scope, path: Path) -> None:
        """Give the source on show this scope, and remember that it came from the file `path`.

        If there is no source, or it is the simulation with frames of another size, the scope waits
        for the files that are opened next.
        """
        feed, opened = self._view_model.feed, self._view_model.opened
        self._last_scope = scope
        shape = feed.capture and feed.capture.pixels is not None and feed.capture.pixels.shape
        simulated = isinstance(feed.status, SimulationSettings)
        if feed.status is None or (simulated and scope.frame_shape != shape):
            self._view_model.notice.emit(f"{path.name} will serve the files that you open next.")
            return
        self._feed.use_scope(scope, lambda: self._scope_files.update({opened: path.absolute()}))

    def ask_for_frames(self) -> None:
        """Ask the user for files of frames or volumes, and open them."""
        title, kinds = "Open frames, a recording or a result", ("Images", (*FRAME_SUFFIXES, ".nd"))
        self.open_paths(dialogs.ask_for_files(self._parent, title, dialogs.name_filter(*kinds)))

    def ask_for_folder(self, *, follow: bool = False) -> None:
        """Ask the user for a folder, and open it. With `follow`, show new frames as they come."""
        title = "Follow a folder" if follow else "Open a folder of frames"
        if folder := dialogs.ask_for_folder(self._parent, title):
            self.open_paths([folder], follow=follow)

    def ask_for_camera(self) -> None:
        """Ask the user for a Micro-Manager configuration, and connect its camera."""
        kinds = dialogs.name_filter("Micro-Manager configurations", [".cfg"])
        if path := dialogs.ask_for_file(self._parent, "Connect to a camera", kinds):
            self.connect_camera(path)

    def ask_for_scope(self) -> None:
        """Ask the user for a calibration or a PSF, and use it."""
        title = "Choose a scope, an optics file, a napari-LF calibration or a PSF"
        kinds = dialogs.name_filter("Calibrations", (*_SCOPE_SUFFIXES, _PSF_SUFFIX))
        if path := dialogs.ask_for_file(self._parent, title, kinds):
            self.use_psf(path) if path.suffix.lower() == _PSF_SUFFIX else self.load_scope(path)

    def _may_leave(self) -> bool:
        """Return whether the traces are exported, or else whether the user agrees to lose them."""
        question = "The traces have not been exported, and will be lost. Go on?"
        return not self._view_model.unsaved_traces or dialogs.confirm(self._parent, question)

    def _open_files(
        self, paths: list[Path], calibration: Path | None, follow: bool, progress: Progress
    ) -> FrameSource:
        """Return a source of these frames or finished volumes. This runs on the feed's thread."""
        progress.report(None, f"Opening {paths[0].name}")
        if len(paths) == 1 and (volumes := open_result(paths[0])) is not None:
            return ResultSource(paths[0], volumes)
        optics = _fourier_optics(calibration)
        options = InputOptions(cut_views=optics.cut_views, colour=True) if optics else None
        try:
            source = FileSource(
                paths, progress, follow=follow, usual=self._last_scope, options=options
            )
        except InputError:
            if calibration is None or calibration.suffix.lower() != ".scope":
                raise
            # The files' own scope may read them, as a Fourier one does those in colour.
            source = FileSource(paths, progress, follow=follow, usual=Scope.load(calibration))
        return self._with_scope(source, paths, calibration, source.snap)

    def _with_scope(
        self,
        source: FrameSource,
        opened: list[Path],
        path: Path | None,
        frame: Callable[[], CapturedFrame | None] = lambda: None,
    ) -> FrameSource:
        """Give the source the scope of the file `path`, if there is one, and return the source.

        A scope that cannot be used becomes a notice, and leaves the frames on show to be
        calibrated.
        """
        if path is not None:
            try:
                source.use_scope(scope := _read_scope(path, frame, source.notices.append))
                self._last_scope, self._scope_files[tuple(opened)] = scope, path
            except InputError as error:
                source.notices.append(str(error))
        return source

    def _scope_file(self) -> Path | None:
        return self._scope_files.get(self._view_model.opened)

    def _remember(self) -> None:
        if opened := self._view_model.opened:
            self._recent.add(opened, self._scope_file())
