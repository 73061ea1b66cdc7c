"""Checks and converts callers' arrays. No kernel sees one that has not been through here."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from numpy.typing import DTypeLike

from .typing import Array, ArrayLike

if TYPE_CHECKING:
    from torch import Tensor


def is_tensor(array: object) -> "TypeGuard[Tensor]":
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor_type is not None and isinstance(array, tensor_type)


def is_dask(array: object) -> bool:
    array_type = getattr(sys.modules.get("dask.array"), "Array", None)
    return array_type is not None and isinstance(array, array_type)


def is_dataarray(array: object) -> bool:
    array_type = getattr(sys.modules.get("xarray"), "DataArray", None)
    return array_type is not None and isinstance(array, array_type)


def in_torch_transform() -> bool:
    """Whether `torch.func` or forward mode is active. Their tensors need not `require_grad`."""
    torch = sys.modules["torch"]
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return is_forward_mode or torch._C._are_functorch_transforms_active()


def needs_gradient(array: object) -> bool:
    """Whether this is a tensor that may carry a derivative, in reverse or in forward mode."""
    if not is_tensor(array):
        return False
    torch = sys.modules["torch"]
    if array.requires_grad and torch.is_grad_enabled():
        return True
    if torch._C._are_functorch_transforms_active():
        return array.is_floating_point()
    return torch.autograd.forward_ad.unpack_dual(array).tangent is not None


def check_no_gradient(given: object, name: str) -> None:
    """Refuse a tensor that needs gradients, or a list with one, in a call that cannot give them."""
    if any(map(needs_gradient, given if isinstance(given, list | tuple) else [given])):
        raise ValueError(
            f"{name} needs gradients, which this call cannot give; detach it with .detach()"
        )


def on_gpu(array: object) -> bool:
    if isinstance(array, np.ndarray):
        return False
    # A tensor that needs a gradient raises an error when it is asked for the interface.
    return array.is_cuda if is_tensor(array) else hasattr(array, "__cuda_array_interface__")


def check_array(array: Any, name: str) -> np.ndarray:
    """`array` as a NumPy array of real numbers, with no copy where none is needed."""
    if not isinstance(array, np.ndarray):
        if is_dask(array) and np.ma.is_masked(array := array.compute()):
            raise ValueError(
                f"{name} has masked chunks, whose mask this call would lose; "
                "fill them with dask.array.ma.filled"
            )
        if on_gpu(array) or (is_tensor(array) and not array.is_cpu):
            raise TypeError(
                f"{name} is on a GPU, but this call runs on the CPU; copy it to the host"
            )
        if is_tensor(array):
            narrow_float = array.is_floating_point() and array.element_size() < 4
            array = np.from_dlpack(array.detach().float() if narrow_float else array.detach())
    try:
        result = np.asarray(array)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one array, but its items differ in shape; resize them to one shape, "
            "or pass them one at a time"
        ) from error
    if result.dtype.kind not in "biuf":
        given = result.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(f"{name} must be an array of real numbers, not {given}")
    return result


def expand_palette(image: Any) -> ArrayLike:
    """The colors of a Pillow image of palette indices or inks. Anything else is passed on."""
    is_coded = getattr(image, "mode", None) in ("P", "PA", "CMYK", "YCbCr", "HSV")
    return image.convert("RGB") if is_coded else image


def check_image_array(image: ArrayLike, name: str) -> np.ndarray:
    """`check_array` of an image, which may be Pillow's."""
    return check_array(expand_palette(image), name)


def as_kernel_array(array: np.ndarray) -> np.ndarray:
    """A read-only contiguous array of a dtype that Numba has."""
    dtype = array.dtype.newbyteorder("=")
    if dtype.kind == "b":
        dtype = np.dtype(np.uint8)
    elif dtype.kind == "f":
        dtype = np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return as_readonly_contiguous(array, dtype)


def as_readonly_contiguous(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous, aligned, read-only view, so that one compiled kernel serves every input."""
    view = np.asarray(array, dtype, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def namespace(array: Array) -> ModuleType:
    """The module whose functions take `array`."""
    return np if isinstance(array, np.ndarray) else importlib.import_module("cupy")


def sparse_namespace(array: Array) -> ModuleType:
    """The module whose sparse matrices can hold `array`."""
    library = "scipy" if isinstance(array, np.ndarray) else "cupyx.scipy"
    return importlib.import_module(f"{library}.sparse")


def shape_of(array: Any) -> tuple[int, ...]:
    return tuple(array.shape) if hasattr(array, "shape") else np.shape(array)
