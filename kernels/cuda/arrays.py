"""Lets array code be written once, for NumPy and for CuPy."""

import importlib
from typing import Any

import numpy as np

DeviceArray = Any  # a CuPy array

MOST_MATRICES = 2**16 - 1  # in one batched call of cuBLAS or cuSOLVER: a launch's limit on y and z


def namespace(array: Any) -> Any:
    """The module whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else importlib.import_module("cupy")


def sparse_namespace(array: Any) -> Any:
    """The module whose sparse matrices can hold `array`."""
    library = "scipy" if isinstance(array, np.ndarray) else "cupyx.scipy"
    return importlib.import_module(f"{library}.sparse")


def fetch(array: Any) -> np.ndarray:
    """`array` on the host. This waits for the GPU."""
    return array if isinstance(array, np.ndarray) else array.get()
