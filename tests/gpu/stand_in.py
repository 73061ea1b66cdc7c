"""NumPy and SciPy standing in for CuPy, and as strict as it is.

Its arrays refuse to mix with NumPy's, or to become one unasked. It has only the names listed here,
each of which was checked against the source of CuPy 14: check a name before you add it.
"""

import contextlib
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.sparse

FUNCTIONS = """
    arange ascontiguousarray atleast_3d broadcast_to concatenate eye flatnonzero full
    isfinite log moveaxis ones searchsorted sign sqrt square stack take_along_axis tile unique
    where zeros
"""
LINEAR_ALGEBRA = "cholesky eigh inv solve"
METHODS = """
    all any argmax argmin astype clip copy cumsum max min nonzero ravel reshape sum swapaxes take
"""
_OPERATORS = "add sub mul truediv floordiv mod matmul and or lshift rshift pow"
# CuPy needs a size or a status from the device for these, or Thrust waits inside them.
_WAITING = {"flatnonzero", "nonzero", "unique", "argsort", "sort", "eigh"}

on_work = None  # if set, it is told of each operation: its name, its bytes, and whether it waits


def _record(name, inputs, result):
    """Count an operation, unless it only makes a view. A gather reads as much as it writes."""
    arrays = [each for each in inputs if isinstance(each, np.ndarray)]
    if on_work is None or not isinstance(result, np.ndarray | np.generic):
        return
    if not name.startswith(("__i", "__set")) and any(
        np.may_share_memory(result, a) for a in arrays
    ):
        return
    sizes = [each.nbytes for each in arrays]
    if name in ("take", "__getitem__"):
        sizes[0] = result.nbytes
    is_masked = name.endswith("item__") and any(each.dtype == bool for each in arrays[1:])
    on_work(name, sum(sizes) + result.nbytes, name in _WAITING or is_masked)


def flattened(given):
    return [y for x in given for y in flattened(x)] if isinstance(given, list | tuple) else [given]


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
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "flags"):
            return getattr(self.values, name)
        if name == "T":
            return Array(self.values.T)
        if name in METHODS.split():
            return _on_device(getattr(self.values, name))
        raise AttributeError(name)

    def get(self):
        Array.waits += 1
        if on_work:
            on_work("download", self.values.nbytes, True)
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
        index = unwrapped(index, allow_host=True)
        if isinstance(result := self.values[index], np.ndarray):
            _record("__getitem__", flattened([self.values, index]), result)
        return Array(result)

    def __setitem__(self, index, values):
        index, values = unwrapped(index, allow_host=True), unwrapped(values)
        self.values[index] = values
        if on_work:
            _record("__setitem__", flattened([np.asarray(values), index]), self.values[index])


def unwrapped(given, allow_host=False):
    if isinstance(given, np.ndarray) and not allow_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(given, list | tuple):
        items = [unwrapped(item, allow_host) for item in given]
        return type(given)(*items) if hasattr(given, "_fields") else type(given)(items)
    return given.values if isinstance(given, Array) else given


def _on_device(function):
    def call(*arguments, **options):
        arguments = unwrapped(arguments)
        result = function(*arguments, **{k: unwrapped(v) for k, v in options.items()})
        inputs = flattened([getattr(function, "__self__", None), arguments])
        _record(function.__name__, inputs, flattened(result)[0] if on_work else None)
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
        return SimpleNamespace(
            shape=self.shape, row=Array(listed.row), col=Array(listed.col), data=self.data
        )


def _asarray(given, dtype=None):
    values = given.values if isinstance(given, Array) else np.array(given, order="K")
    if on_work and not isinstance(given, Array):
        on_work("upload", values.nbytes, False)
    return Array(np.asarray(values, dtype))


def _empty(shape, dtype=float):
    """Full of rubbish, as a GPU's reused memory is."""
    return Array(np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 119, dtype))


def argsort(array, axis=-1):
    """CuPy's is always stable. It is a radix sort, so a NaN with its sign bit set comes first."""
    is_last = ~(np.isnan(array) & np.signbit(array))
    return np.lexsort((array, is_last), axis)


def sort(array, axis=-1):
    return np.take_along_axis(array, argsort(array, axis), axis)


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
    cupy.argsort = _on_device(argsort)
    cupy.sort = _on_device(sort)
    cupy.add, cupy.maximum, cupy.minimum = map(_ufunc, ("add", "maximum", "minimum"))
    cupy.linalg = SimpleNamespace(
        **{name: _on_device(getattr(np.linalg, name)) for name in LINEAR_ALGEBRA.split()}
    )
    cupy.random = SimpleNamespace(RandomState=_random_state)
    runtime = SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0)
    stream = SimpleNamespace(ptr=0, synchronize=lambda: Array(0).get())
    stream.record = lambda: SimpleNamespace(synchronize=lambda: None)  # for work that is done
    cupy.cuda = SimpleNamespace(Device=_Device, runtime=runtime, get_current_stream=lambda: stream)
    sparse.csr_matrix, sparse.issparse = Sparse, lambda given: isinstance(given, Sparse)
    return {"cupy": cupy, "cupyx.scipy.sparse": sparse}
