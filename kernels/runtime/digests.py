"""Hashes of kernels' source, which notice an edit to any kernel module that a kernel imports.

Numba looks only at the kernel's own file, so an edited helper or constant would leave stale machine
code.
"""

import contextlib
import functools
import hashlib
import re
from pathlib import Path
from typing import Any

_KERNELS = Path(__file__).resolve().parent.parent
_IMPORT = re.compile(r"^from (\.+|smalti\.kernels\.)([\w.]+) import", re.MULTILINE)
_CACHE = _KERNELS / "runtime" / "cache.py"  # it has no part in the machine code


@functools.cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """A module's text, and the files under `kernels` that it imports from."""
    text, imported = path.read_bytes(), []
    for start, module in _IMPORT.findall(text.decode()):
        folder = path.parents[len(start) - 1] if start[0] == "." else _KERNELS
        imported.append(folder.joinpath(*module.split(".")).with_suffix(".py"))
    inside = [file for file in imported if file.is_relative_to(_KERNELS) and file != _CACHE]
    return text, [file for file in inside if file.is_file()]


@functools.cache
def source_digest(file: str) -> str:
    """A hash of a module and of every kernel module that it imports, directly or not."""
    digest, reached = hashlib.sha256(), [Path(file).resolve()]
    for path in reached:
        text, imported = _source(path)
        digest.update(text)
        reached += [other for other in dict.fromkeys(imported) if other not in reached]
    return digest.hexdigest()


def enable_caching(dispatcher: Any) -> None:
    """Keep a CUDA kernel in Numba's own disk cache, if there is a writable folder."""
    with contextlib.suppress(RuntimeError, OSError):
        digest = source_digest(dispatcher.py_func.__code__.co_filename)
        dispatcher.enable_caching()
        # Numba compares this version before it unpickles an index, whose types may have moved.
        dispatcher._cache._cache_file._version += f"+{digest}"
