"""Imports of the dependencies that come with an extra."""

import importlib
from types import ModuleType


def import_optional(module: str, extra: str, purpose: str, remedy: str = "") -> ModuleType:
    """Import `module`, or say that `purpose` needs the `extra`. `remedy` is another way out."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        install = f"run pip install '.[{extra}]' in smalti's folder, or add [{extra}] to its wheel"
        raise ModuleNotFoundError(
            f"{purpose} needs the {extra} extra: {install}" + (remedy and f", or {remedy}"),
            name=error.name,
        ) from error
