"""Finds GPUs, and moves arrays to and from them. CuPy is imported only when one is asked for."""

import contextlib
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, cast

import numpy as np

from .arrays import check_array, is_dask, is_dataarray, is_tensor, on_gpu
from .optional import import_optional
from .typing import Array, ArrayLike, DeviceArray


def import_cupy() -> ModuleType:
    needs = "cuda12", "the GPU", "the same with cuda13"
    import_optional("numba_cuda", *needs)  # or `numba.cuda` would be Numba's old one
    return import_optional("cupy", *needs)


def check_device(device: object) -> str:
    """The name "cpu" or "cuda:N" of a device that is present."""
    name = str(device)
    if name == "cpu":
        return name
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise ValueError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}")
    runtime = import_cupy().cuda.runtime
    try:
        count, current = runtime.getDeviceCount(), runtime.getDevice()
    except RuntimeError as error:
        raise ValueError(f"device is {name!r}, but there is no GPU ({error}); use 'cpu'") from None
    number = current if match[1] is None else int(match[1])
    if number >= count:
        raise ValueError(f"device is {name!r}, but the last GPU is 'cuda:{count - 1}'")
    return f"cuda:{number}"


def device_of(array: object) -> str:
    if not on_gpu(array):
        return "cpu"
    return str(array.device) if is_tensor(array) else f"cuda:{_as_cupy(array).device.id}"


def choose_device(device: object, given: object) -> str:
    """Where to work on `given`. Host data goes wherever `device` says; GPU data stays put."""
    home = device_of(given)
    if device is None or (home != "cpu" and str(device) == "cuda"):
        return home
    chosen = check_device(device)
    if home not in ("cpu", chosen):
        raise ValueError(f"device is {chosen!r}, but the data is on {home!r}; omit device")
    return chosen


class _TorchStream:
    """CuPy 14 takes a stream through this protocol, which older versions of torch lack."""

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._pointer


@contextlib.contextmanager
def device_context(given: object, device: str | None = None) -> Iterator[ModuleType]:
    """CuPy, set to the GPU that holds `given`, or to `device`, and to the caller's stream.

    Sharing torch's stream orders our work with the caller's, and keeps either allocator from
    handing out memory that the other library still reads.
    """
    cupy = import_cupy()
    with contextlib.ExitStack() as stack:
        stack.enter_context(cupy.cuda.Device(int((device or device_of(given)).split(":")[1])))
        if is_tensor(given) and on_gpu(given):
            pointer = sys.modules["torch"].cuda.current_stream(given.device).cuda_stream
            if pointer == 0:
                stream = cupy.cuda.Stream.null
            else:
                stream = cupy.cuda.Stream.from_external(_TorchStream(pointer))
            stack.enter_context(stream)
        yield cupy


def _as_cupy(array: object) -> Any:
    cupy = import_cupy()
    if isinstance(array, cupy.ndarray):
        return array
    if not is_tensor(array):
        raise TypeError(
            f"a GPU array must be CuPy's or torch's, not {type(array).__name__}; "
            "convert it with cupy.from_dlpack"
        )
    narrow_float = array.is_floating_point() and array.element_size() < 4
    return cupy.from_dlpack(array.detach().float() if narrow_float else array.detach())


def check_device_array(array: ArrayLike, name: str) -> DeviceArray:
    """Real numbers as a CuPy array on the GPU in use. One that is there already is not copied."""
    cupy = import_cupy()
    if not on_gpu(array):
        if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
            raise TypeError(f"{name} is a masked array, which a GPU cannot hold; pass its data")
        host = check_array(array, name)
        dtype = np.dtype(float) if host.dtype == np.longdouble else host.dtype.newbyteorder("=")
        return cupy.asarray(np.asarray(host, dtype, order="C"))
    if (home := device_of(array)) != (here := f"cuda:{cupy.cuda.runtime.getDevice()}"):
        raise ValueError(f"{name} is on {home!r}, but the other arrays are on {here!r}; move it")
    result = _as_cupy(array)
    if result.dtype.kind not in "biuf":
        raise TypeError(f"{name} must be an array of real numbers, not {result.dtype}")
    return result


def asnumpy(array: Any) -> Any:
    """A NumPy copy of an array that is on a GPU, which waits for it. Anything else is passed on."""
    if not on_gpu(array):
        return array
    return (
        check_array(array.detach().cpu(), "tensor") if is_tensor(array) else _as_cupy(array).get()
    )


def asarray_like(result: Array, given: object) -> Array:
    """A NumPy or CuPy `result` as the kind of array that the caller gave, and on its device."""
    if type(result) is type(given):
        return result
    if is_dataarray(given) and result.shape == getattr(given, "shape", None):
        return cast(Any, given).copy(deep=False, data=result)
    if not on_gpu(given):
        result = np.asarray(result) if is_dask(result) else asnumpy(result)
    elif not on_gpu(result):
        with device_context(given):
            return asarray_like(check_device_array(result, "result"), given)
    return sys.modules["torch"].from_dlpack(result) if is_tensor(given) else result


MAX_MATRICES = 2**16 - 1  # in one batched call of cuBLAS or cuSOLVER: a launch's limit on y and z
