"""Loads a kernel's machine code from the package or from the user's cache, and saves it there.

A file is named by a hash of the kernel's source and argument types, and its folder by the
processor and the compiler. So it holds wherever the package lies, and is never rewritten.
"""

import contextlib
import functools
import hashlib
import json
import os
import pickle
import uuid
import zlib
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.misc.appdirs import AppDirs

from ...core.notices import tell_compiling
from .digests import source_digest
from .signatures import encode
from .targets import runnable_folders

PACKAGED = Path(__file__).with_name("compiled")  # filled when the package is built
LOG_VARIABLE = "SMALTI_KERNEL_LOG"  # a file that gets a line for each kernel in use

KERNELS: dict[str, Any] = {}  # every kernel that has been imported, by name


@functools.cache
def cache_folder() -> Path:
    """Where this process saves what it compiles."""
    if config.CACHE_DIR:
        root = Path(config.CACHE_DIR, "smalti")
    elif os.access(PACKAGED.parent, os.W_OK):
        root = PACKAGED.with_name("__pycache__")
    else:
        root = Path(AppDirs("smalti", appauthor=False).user_cache_dir)
    return root / runnable_folders()[0]


@functools.cache
def packaged_folders() -> list[Path]:
    """The package's own folders of code that this processor can run, the fastest first."""
    return [PACKAGED / name for name in runnable_folders() if (PACKAGED / name).is_dir()]


def _log_use(name: str, signature: Any, is_found: bool) -> None:
    if log := os.environ.get(LOG_VARIABLE):
        with open(log, "a", encoding="utf-8") as file:
            file.write(json.dumps([is_found, name, list(map(encode, signature))]) + "\n")


def _rebuild(target_context: Any, library: Any, descriptor: Any, *rest: Any) -> Any:
    """A compiled kernel from its saved parts.

    Its bitcode is parsed only if another kernel inlines it, which halves the time to load.
    """
    name, kind, (machine_code, bitcode) = library
    bare = name, kind, (machine_code, llvm.parse_assembly("").as_bitcode())
    # Numba would learn from the bitcode that the entry point exists.
    target_context.codegen()._engine._defined_symbols.add(descriptor.llvm_cpython_wrapper_name)
    compiled = CompileResult._rebuild(target_context, bare, descriptor, *rest)
    compiled.library._get_module_for_linking = functools.partial(llvm.parse_bitcode, bitcode)
    return compiled


class KernelCache(NullCache):
    """Takes the place of Numba's disk cache in one kernel's dispatcher."""

    def __init__(self, name: str, dispatcher: Any) -> None:
        self._name, self._function = name, dispatcher.py_func
        self._options = sorted(dispatcher.targetoptions.items())
        self._digest = source_digest(self._function.__code__.co_filename)

    def file_name(self, signature: Any) -> str:
        """The name of the file with the code for these argument types."""
        constants = [cell.cell_contents for cell in self._function.__closure__ or ()]
        key = repr((self._digest, self._options, constants, list(map(encode, signature))))
        stem = self._name.removeprefix("smalti.kernels.").replace("<locals>.", "")
        return f"{stem}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.bin"

    def find(self, signature: Any) -> list[Path]:
        """The files that have the code."""
        name = self.file_name(signature)
        paths = [folder / name for folder in (*packaged_folders(), cache_folder())]
        return [path for path in paths if os.path.isfile(path)]

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """The compiled kernel, or None if Numba must compile it."""
        for path in self.find(signature):
            try:
                payload = zlib.decompress(path.read_bytes())
            except (OSError, zlib.error):  # the checksum keeps damaged code from running
                continue
            _log_use(self._name, signature, is_found=True)
            return _rebuild(target_context, *pickle.loads(payload))
        _log_use(self._name, signature, is_found=False)
        tell_compiling("a rare dtype or option" if packaged_folders() else "this machine")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save the code. With no writable folder, each process compiles for itself."""
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        # Nothing reads the listing of the source, or the environments of inlined functions, which
        # would import their modules on loading.
        *parts, _ = compiled._replace(type_annotation="")._reduce()
        payload = serialize.dumps((*parts, ()))
        path = cache_folder() / self.file_name(signature)
        temporary = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(zlib.compress(payload))
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)


def attach_cache(dispatcher: Any) -> None:
    """Register a kernel, and keep its machine code on disk if its source is in a file."""
    function = dispatcher.py_func
    name = f"{function.__module__}.{function.__qualname__}"
    with contextlib.suppress(OSError):
        dispatcher._cache = KernelCache(name, dispatcher)
        KERNELS[name] = dispatcher
