"""Names the folders of machine code that this process may run."""

import hashlib
import sys

import llvmlite
import numba
from numba.core import config
from numba.core.registry import cpu_target

# The x86-64 psABI's levels, in LLVM's names for their features.
_V2 = "cmov cx8 cx16 fxsr mmx popcnt sahf sse sse2 sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3}  # the fastest first

# Numba's settings that change the machine code.
_SETTINGS = "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML"
_FORMAT = 1


def folder_name(triple: str, cpu: str, features: str) -> str:
    """The folder for code that this Python and Numba compile for one processor."""
    versions = _FORMAT, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    settings = [int(getattr(config, name) or 0) for name in _SETTINGS]
    key = repr((versions, sys.version_info[:2], settings, int(config.OPT), triple, features))
    return f"{cpu}-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def supported_levels(features: str) -> list[str]:
    """The `LEVELS` whose every feature is on in LLVM's list, such as "+avx,-avx2"."""
    present = {name[1:] for name in features.split(",") if name.startswith("+")}
    return [level for level, needed in LEVELS.items() if present.issuperset(needed.split())]


def runnable_folders() -> list[str]:
    """This processor's own folder, then those of the levels that it supports."""
    triple, cpu, features = cpu_target.target_context.codegen().magic_tuple()
    levels = [folder_name(triple, level, "") for level in supported_levels(features)]
    return [folder_name(triple, cpu, features), *levels]
