"""Checks of the plain options that public functions take."""

import math
import numbers
from typing import Any

from smalti.kernels.pool import default_workers

# The plain types come first, since a test against an abstract one is slow.
_INTEGERS, _REALS = (int, numbers.Integral), (float, int, numbers.Real)


def whole_number(value: Any, name: str, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    return int(_within(int(value), name, least, most))


def real_number(value: Any, name: str, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, _REALS):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return _within(float(value), name, least, most)


def _within(value: float, name: str, least: float, most: float) -> float:
    if not least <= value <= most:
        allowed = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return value


def one_of(value: Any, name: str, choices: tuple[str, ...]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def worker_count(workers: int | None) -> int:
    return default_workers() if workers is None else whole_number(workers, "workers", 1)
