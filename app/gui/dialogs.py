"""Asking for files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from lfcore.io.output_checks import check_output

from .widgets import message_box


class _Place:
    """The folder of the last file that was chosen, where the next dialog starts."""

    folder = Path()


def name_filter(name: str, suffixes: Iterable[str]) -> str:
    patterns = " ".join(f"*{suffix}" for suffix in suffixes)
    return f"{name} ({patterns});;All files (*)"


def ask_for_files(parent: QWidget, title: str, filters: str) -> list[Path]:
    names, _ = QFileDialog.getOpenFileNames(parent, title, str(_Place.folder), filters)
    return [path for name in names if (path := _chosen(name))]


def ask_for_file(parent: QWidget, title: str, filters: str) -> Path | None:
    return _chosen(QFileDialog.getOpenFileName(parent, title, str(_Place.folder), filters)[0])


def ask_for_folder(parent: QWidget, title: str) -> Path | None:
    return _chosen(QFileDialog.getExistingDirectory(parent, title, str(_Place.folder)))


def ask_where_to_save(
    parent: QWidget, title: str, name: str, suffixes: Sequence[str], inputs: Iterable[object] = ()
) -> Path | None:
    """A file that may be written. A name without one of the `suffixes` gets the first.

    Raises InputError for one of the `inputs`, and for a recording.
    """
    filters = name_filter(suffixes[0].lstrip(".").upper(), suffixes)
    typed = _chosen(
        QFileDialog.getSaveFileName(parent, title, str(_Place.folder / name), filters)[0]
    )
    if typed is None:
        return None
    ends_well = typed.name.lower().endswith(tuple(suffixes))
    path = typed if ends_well else typed.with_name(typed.name + suffixes[0])
    check_output(path, inputs, overwrite=True)
    # The dialog has asked about replacing the name that was typed, and no other.
    if not ends_well and path.exists() and not confirm(parent, f"Replace {path.name}?"):
        return None
    return path


def typed_path(text: str) -> Path:
    """Windows' "Copy as path" adds quotes."""
    return Path(os.path.expanduser(text.strip().strip('"'))).absolute()  # noqa: PTH111


def confirm(parent: QWidget, question: str) -> bool:
    box = message_box(parent, question)
    box.setIcon(QMessageBox.Icon.Question)
    box.setStandardButtons(QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.No)
    box.setDefaultButton(QMessageBox.StandardButton.No)
    return box.exec() == QMessageBox.StandardButton.Yes


def _chosen(name: str) -> Path | None:
    if not name:
        return None
    _Place.folder = Path(name).parent
    return Path(name)
