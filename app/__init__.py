"""Plenoscope turns light fields into 3D. This is its Python API; see docs/python.md.

The API is listed once, as the imports of `__init__.pyi`. Each name is imported on its first use,
so that the window and `--help` do not wait for torch. lazy_loader reads such stubs too, but it
refuses imports from another package, and most of these names are lfcore's.
"""

import ast
from importlib import import_module
from pathlib import Path

# The module that defines each name. A leading dot marks one of this package.
_MODULES = {
    alias.name: "." * statement.level + statement.module
    for statement in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(statement, ast.ImportFrom)
    for alias in statement.names
}

__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
