"""The dialogs that ask the user for files, folders and confirmation."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget

from lfcore.io.output_checks import check_output

from .widgets import message_box


class _LastFolder:
    """The next dialog starts in the folder of the last file that was chosen."""

    path = Path()


def name_filter(name: str, suffixes: Iterable[str]) -> str:
    """Return a file dialog's filter for these suffixes, followed by one for "All files"."""
    patterns = " ".join(f"*{suffix}" for suffix in suffixes)
    return f"{name} ({patterns});;All files (*)"


def ask_for_files(parent: QWidget, title: str, filters: str) -> list[Path]:
    """Ask for files that exist. The list is empty if the user cancels."""
    names, _ = QFileDialog.getOpenFileNames(parent, title, str(_LastFolder.path), filters)
    return [path for name in names if (path := _remember(name))]


def ask_for_file(parent: QWidget, title: str, filters: str) -> Path | None:
    """Ask for one file that exists, and return None if the user cancels."""
    return _remember(QFileDialog.getOpenFileName(parent, title, str(_LastFolder.path), filters)[0])


def ask_for_folder(parent: QWidget, title: str) -> Path | None:
    """Ask for a folder that exists, and return None if the user cancels."""
    return _remember(QFileDialog.getExistingDirectory(parent, title, str(_LastFolder.path)))


def ask_where_to_save(
    parent: QWidget, title: str, name: str, suffixes: Sequence[str], inputs: Iterable[object] = ()
) -> Path | None:
    """Ask for a file to write, proposing `name`, and return None if the user cancels.

    A name that ends in none of the `suffixes` gets the first. Choosing one of the `inputs`, or a
    recording, raises InputError.
    """
    filters = name_filter(suffixes[0].lstrip(".").upper(), suffixes)
    typed = _remember(
        QFileDialog.getSaveFileName(parent, title, str(_LastFolder.path / name), filters)[0]
    )
    if typed is None:
        return None
    has_suffix = typed.name.lower().endswith(tuple(suffixes))
    path = typed if has_suffix else typed.with_name(typed.name + suffixes[0])
    check_output(path, inputs, overwrite=True)
    # The dialog has asked about replacing the name that was typed, and no other.
    if not has_suffix and path.exists() and not confirm(parent, f"Replace {path.name}?"):
        return None
    return path


def typed_path(text: str) -> Path:
    """Return the absolute path that the user typed, less the quotes of Windows's "Copy as path"."""
    return Path(os.path.expanduser(text.strip().strip('"'))).absolute()  # noqa: PTH111


def confirm(parent: QWidget, question: str) -> bool:
    """Ask a question whose default answer is no, and return whether the user said yes."""
    box = message_box(parent, question)
    box.setIcon(QMessageBox.Icon.Question)
    box.setStandardButtons(QMessageBox.StandardButton.Yes | QMessageBox.StandardButton.No)
    box.setDefaultButton(QMessageBox.StandardButton.No)
    return box.exec() == QMessageBox.StandardButton.Yes


def _remember(name: str) -> Path | None:
    """Return a dialog's answer as a path, or None if it is empty, and note its folder."""
    if not name:
        return None
    _LastFolder.path = Path(name).parent
    return Path(name)
