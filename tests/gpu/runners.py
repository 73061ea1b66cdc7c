"""Two ways to run the CUDA kernels with no GPU.

Numba's simulator runs them as Python in several threads, so it meets barriers and races, slowly.
Compiled for the CPU as one thread, they have Numba's types and bounds checks, and can take a photo.
"""

import contextlib
import functools
import operator
import sys
import types

import numba
import numpy as np
import pytest
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

from smalti.kernels.runtime.digests import enable_caching, source_digest
from tests.gpu import stand_in

LANES, SMALL_TILE = 3, 8  # a block's threads and a tile's side, where kernels run as Python


def is_jitted(value):
    return type(value).__name__ == "CUDADispatcher"


def rebuilt(jitted, rebuild_helper, **replaced):
    """The plain function, seeing rebuilt helpers, and another `cuda`, `THREADS` or `TILE`."""
    function = jitted.py_func
    names = function.__globals__ | replaced
    names["fmul_rn"] = operator.mul  # no runner fuses a product
    for name in function.__code__.co_names:
        if is_jitted(names.get(name)):
            names[name] = rebuild_helper(names[name])
    return types.FunctionType(function.__code__, names)


def tile_grid(arguments, side):
    """The blocks along x, y and z of a kernel on tiles; or None."""
    if type(tiles := arguments[-1]).__name__ != "Tiles":
        return None
    images, depth, height, width = map(int, tiles[:4])
    return -(-width // side), -(-height // side), images * depth


@functools.cache
def _simulated(jitted, device=True):
    from numba import cuda
    from numba.cuda.simulator.kernel import FakeCUDAKernel

    function = rebuilt(jitted, _simulated, cuda=cuda, THREADS=LANES, TILE=SMALL_TILE)
    # Entering a device function is slow, and only serves to give it `cuda`.
    is_plain = device and "cuda" not in function.__code__.co_names
    return function if is_plain else FakeCUDAKernel(function, device=device)


def _shared_array(block, shape, dtype):
    """The simulator's own may give two threads two arrays, if they ask at once."""
    caller = sys._getframe(1)
    return block._allocations.setdefault((caller.f_code, caller.f_lineno), np.empty(shape, dtype))


def simulate(jitted, arguments):
    from numba.cuda.simulator.kernelapi import FakeCUDAShared

    FakeCUDAShared.array = _shared_array
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # threads interleave finely
    try:
        _simulated(jitted, device=False)[tile_grid(arguments, SMALL_TILE) or 2, LANES](*arguments)
    finally:
        sys.setswitchinterval(interval)


def _module(**members):
    module = types.ModuleType("serial")
    for name, member in members.items():
        is_plain = isinstance(member, types.FunctionType)
        setattr(module, name, numba.njit(boundscheck=True)(member) if is_plain else member)
    return module


def _add(array, index, value):
    held, array[index] = array[index], array[index] + value
    return held


def _min(array, index, value):
    held, array[index] = array[index], min(array[index], value)
    return held


def _max(array, index, value):
    held, array[index] = array[index], max(array[index], value)
    return held


def _cas(array, index, expected, value):
    held = array[index]
    array[index] = value if held == expected else held
    return held


def _popc(word):
    count = 0
    for bit in range(32):
        count += (np.int64(word) >> bit) & 1
    return count


@intrinsic(prefer_literal=True)
def _stack_array(_, size, dtype):
    """One axis of shared or local memory, full of rubbish."""
    kind = numba.types.Array(dtype.dtype, 1, "C")

    def generate(context, builder, *_):
        item, count = context.get_data_type(kind.dtype), size.literal_value
        width = context.get_abi_sizeof(item)
        data = cgutils.alloca_once(builder, item, size=count)
        cgutils.memset(builder, data, cgutils.intp_t(count * width), 119)
        array = context.make_array(kind)(context, builder)
        sizes = [cgutils.intp_t(count)], [cgutils.intp_t(width)]
        populate_array(array, data, *sizes, itemsize=width, meminfo=None)
        return array._getvalue()

    return kind(size, dtype), generate


ATOMICS = {"add": _add, "min": _min, "max": _max, "cas": _cas}
_ONE_THREAD = _module(
    grid=lambda axes: 0,
    gridsize=lambda axes: 1,
    syncthreads=lambda: None,
    popc=_popc,
    atomic=_module(**ATOMICS),
    **dict.fromkeys(["shared", "local"], _module(array=_stack_array)),
    **dict.fromkeys(["threadIdx", "blockIdx"], _module(x=0, y=0, z=0)),
    **dict.fromkeys(["blockDim", "gridDim"], _module(x=1)),
)


@functools.cache
def _serial(jitted, variant="serial"):
    """The function compiled for the CPU. A kernel is cached on disk, apart from its GPU code."""
    options = {"error_model": "numpy", "boundscheck": True, "no_cfunc_wrapper": True, "_nrt": False}
    is_helper = jitted.targetoptions["device"]
    function = rebuilt(jitted, lambda helper: _serial(helper, variant), cuda=_ONE_THREAD, THREADS=1)
    function.__qualname__ += f"_{variant}_{source_digest(__file__)[:8]}"
    compiled = numba.njit(**options, no_cpython_wrapper=is_helper)(function)
    if not is_helper:
        enable_caching(compiled)
    return compiled


def run_serially(jitted, arguments, variant="serial"):
    """Tiles go in no order, as on a GPU. Each `variant` is compiled apart."""
    from smalti.kernels.runtime.launch import TILE

    compiled = _serial(jitted, variant)
    if (grid := tile_grid(arguments, TILE)) is None:
        return compiled(*arguments)
    *others, tiles = arguments
    entry = compiled.compile(tuple(map(numba.typeof, arguments)))
    corners = np.indices(grid).reshape(3, -1).T * [TILE, TILE, 1]
    for left, top, plane in np.random.default_rng(0).permutation(corners).astype(np.int32):
        entry(*others, tiles._replace(plane=plane, top=top, left=left))


def _check(argument):
    if isinstance(argument, tuple):
        assert hasattr(argument, "_fields"), "a launch rebuilds only named tuples"
        for member in argument:
            _check(member)
    elif not isinstance(argument, int | float | np.number | np.bool_):
        assert argument.size, "an empty array has no address to give a kernel"
        assert argument.flags.c_contiguous, "another layout would be another, slower kernel"


@contextlib.contextmanager
def without_a_gpu(run):
    """A stand-in for CuPy, in which `run(kernel, arguments)` takes the place of a launch."""
    pytest.importorskip("numba_cuda")
    from smalti.kernels.runtime import launch

    def start(jitted, blocks, arguments):
        assert isinstance(arguments[0], stand_in.Array), "a launch finds its stream by this array"
        sizes = blocks if isinstance(blocks, tuple) else (blocks,)
        assert all(type(size) is int and size > 0 for size in sizes), "CUDA takes no other grid"
        arguments = stand_in.unwrapped(arguments)
        for argument in arguments:
            _check(argument)
        run(jitted, arguments)

    with pytest.MonkeyPatch.context() as patch:
        for name, module in stand_in.modules().items():
            patch.setitem(sys.modules, name, module)
        patch.setattr(launch, "_start", start)
        yield sys.modules["cupy"]
