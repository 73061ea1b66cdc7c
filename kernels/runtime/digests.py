"""Hashes of kernels' source, which notice an edit to any kernel module that a kernel imports.

Numba looks only at the kernel's own file, so an edited helper or constant would leave stale machine
code.
"""

import contextlib
import functools
import hashlib
import os
import re
from typing import Any

# Paths are strings here: every kernel is hashed on import, and pathlib would triple that time.
_KERNELS = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_CACHE = os.path.join(_KERNELS, "runtime", "cache.py")  # it has no part in the machine code
_IMPORT = re.compile(rb"\nfrom (\.+|smalti\.kernels\.)([\w.]+) import")


@functools.cache
def _source(path: str) -> tuple[bytes, list[str]]:
    """A module's text, and the files under `kernels` that it imports from."""
    with open(path, "rb") as file:
        text = file.read()
    imported = []
    for start, module in _IMPORT.findall(b"\n" + text):
        folder = os.path.join(path, *[".."] * len(start)) if start.startswith(b".") else _KERNELS
        imported.append(os.path.normpath(os.path.join(folder, *module.decode().split("."))) + ".py")
    inside = [name for name in imported if name.startswith(_KERNELS + os.sep) and name != _CACHE]
    return text, list(filter(os.path.isfile, inside))


@functools.cache
def source_digest(file: str) -> str:
    """A hash of a module and of every kernel module that it imports, directly or not."""
    digest, reached = hashlib.sha256(), [os.path.realpath(file)]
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
