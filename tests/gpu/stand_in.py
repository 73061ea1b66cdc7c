"""NumPy and SciPy standing in for CuPy, and as strict as it is.

Its arrays refuse to mix with NumPy's, or to become one unasked. It has only the names listed here,
each of which was checked against the source of CuPy 13 and 14: check a name before you add it.
"""

import contextlib
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse

FUNCTIONS = """
    arange argsort ascontiguousarray atleast_3d broadcast_to concatenate eye flatnonzero full
    isfinite log moveaxis ones searchsorted sign sort sqrt square stack take_along_axis tile unique
    where zeros
"""
LINEAR_ALGEBRA = "cholesky eigh inv solve"
METHODS = """
    all any argmax argmin astype clip copy cumsum max min nonzero ravel reshape sum swapaxes take
"""
_OPERATORS = "add sub mul truediv floordiv mod matmul and or lshift rshift"


class Array:
    waits = 0  # how often the host has asked for a value
    __array_ufunc__ = None
    __hash__ = None
    device = SimpleNamespace(id=0)

    def __init__(self, values):
        self.values = np.asarray(values)

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize"):
            return getattr(self.values, name)
        if name == "T":
            return Array(self.values.T)
        if name in METHODS.split():
            return _on_device(getattr(self.values, name))
        raise AttributeError(name)

    def get(self):
        Array.waits += 1
        return self.values.copy()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return Array(self.values[unwrapped(index, allow_host=True)])

    def __setitem__(self, index, values):
        self.values[unwrapped(index, allow_host=True)] = unwrapped(values)


def unwrapped(given, allow_host=False):
    if isinstance(given, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(given, list | tuple):
        items = [unwrapped(item, allow_host) for item in given]
        return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
    return given.values if isinstance(given, Array) else given


def _on_device(function):
    def call(*arguments, **options):
        result = function(*unwrapped(arguments), **{k: unwrapped(v) for k, v in options.items()})
        return tuple(map(Array, result)) if isinstance(result, tuple) else Array(result)

    return call


def _add_operators():
    in_both_orders = [f"{side}{name}" for name in _OPERATORS.split() for side in ("", "r", "i")]
    for name in [*in_both_orders, "eq", "ne", "lt", "le", "gt", "ge", "abs", "neg", "invert"]:
        setattr(Array, f"__{name}__", _on_device(getattr(np.ndarray, f"__{name}__")))


_add_operators()


class Sparse:
    def __init__(self, parts, shape=None):
        self.matrix = scipy.sparse.csr_array(unwrapped(parts), shape=shape)
        self.shape, self.data = self.matrix.shape, Array(self.matrix.data)

    def __matmul__(self, dense):
        return Array(np.asfortranarray(self.matrix @ unwrapped(dense)))

    def get(self):
        return self.matrix.copy()

    def tocoo(self):
        listed = self.matrix.tocoo()
        return SimpleNamespace(row=Array(listed.row), col=Array(listed.col), data=self.data)


def _asarray(given, dtype=None):
    values = given.values if isinstance(given, Array) else np.array(given, order="K")
    return Array(np.asarray(values, dtype))


def _empty(shape, dtype=float):
    """Full of rubbish, as a GPU's reused memory is."""
    return Array(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 119, dtype))


def _ufunc(name):
    call = _on_device(getattr(np, name))
    call.at = _on_device(getattr(np, name).at)
    return call


def _random_state(seed):
    return SimpleNamespace(standard_normal=_on_device(np.random.default_rng(seed).standard_normal))


class _Device(contextlib.nullcontext):
    mem_info = (2**33, 2**33)


def modules():
    """To be put in `sys.modules`."""
    cupy, sparse = ModuleType("cupy"), ModuleType("cupyx.scipy.sparse")
    vars(cupy).update({name: _on_device(getattr(np, name)) for name in FUNCTIONS.split()})
    cupy.ndarray, cupy.asarray, cupy.empty = Array, _asarray, _empty
    cupy.add, cupy.maximum, cupy.minimum = map(_ufunc, ("add", "maximum", "minimum"))
    cupy.linalg = SimpleNamespace(
        **{name: _on_device(getattr(np.linalg, name)) for name in LINEAR_ALGEBRA.split()}
    )
    cupy.random = SimpleNamespace(RandomState=_random_state)
    runtime = SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0)
    cupy.cuda = SimpleNamespace(Device=_Device, runtime=runtime)
    sparse.csr_matrix, sparse.issparse = Sparse, lambda given: isinstance(given, Sparse)
    return {"cupy": cupy, "cupyx.scipy.sparse": sparse}
