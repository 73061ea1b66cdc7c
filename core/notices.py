"""Tells the user, once, that kernels are being compiled."""

import logging
import mmap
from collections.abc import Callable

# The commands, which silence logging, put their own function here.
report: Callable[[str], object] = logging.getLogger("smalti").warning

_has_told = mmap.mmap(-1, 1)  # forked workers share it


def tell_compiling(cause: str) -> None:
    """Report what is compiled for, unless this process or one of its forks has done so."""
    if not _has_told[0]:
        _has_told[0] = True
        report(f"smalti is compiling kernels for {cause}. Later runs will find them cached.")
