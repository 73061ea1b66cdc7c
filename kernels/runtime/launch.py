"""The one way that smalti compiles and starts a CUDA kernel.

A kernel on a list strides over its items, so any number of blocks and threads gives the same
result. A kernel on pixels has a block for each tile, and the grid supplies its coordinates.

Numba widens every sum to 64 bits. `i32` and `u32` narrow it again, and an unsigned index also skips
the test for a negative one.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from cuda import core
from numba import cuda

from ...core.arrays import namespace
from .digests import enable_caching

THREADS = 256  # a block of this size can start whatever number of registers its kernel takes
TILE = 32  # pixels along a tile's side: a power of two, and a warp to each row
_MIN_BLOCKS = 128  # about one for each multiprocessor; a block with no items ends at once
_MAX_BLOCKS = 4096  # several times what a GPU holds, yet a thread's set-up serves many items
_MAX_GRID = 2**16 - 1  # blocks along y and z
_SCALARS = int, float, np.generic
_libraries: dict[tuple[Any, ...], Any] = {}  # by kernel and kinds of arguments

i32: Any = np.int32
u32: Any = np.uint32


def _import_array_support() -> None:
    """Import the module of numba-cuda that names `np.row_stack`, which NumPy 2.5 removed.

    It only registers an overload for that name, so NumPy gets a placeholder during the import.
    """
    if hasattr(np, "row_stack"):
        return
    vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        importlib.import_module("numba.cuda.np.arrayobj")
    finally:
        del vars(np)["row_stack"]


_import_array_support()


class Tiles(NamedTuple):
    """The last argument of a kernel under `launch_tiles`."""

    images: int
    depth: int
    height: int
    width: int
    plane: int = 0  # with `top` and `left`, where this launch starts; planes run through the batch
    top: int = 0
    left: int = 0


class Tile(NamedTuple):
    """A block's part of one plane."""

    image: int
    z: int
    top: int
    left: int
    rows: int
    columns: int
    first: int  # the flat index of its corner, through the batch


def kernel(function: Callable[..., Any], *, resident: int = 0) -> Any:
    """With `resident`, its registers are limited so that so many blocks share a multiprocessor."""
    compiled = cuda.jit(function, launch_bounds=(THREADS, resident) if resident else None)
    enable_caching(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    return cuda.jit(device=True, forceinline=True)(function)


@helper
def thread_items(count: int) -> range:
    """This thread's share of `count` items, among all the threads of `launch`."""
    return range(np.int64(cuda.grid(1)), count, np.int64(cuda.gridsize(1)))


@helper
def block_items(count: int) -> range:
    """This block's share, under `launch_blocks`."""
    return range(np.int64(cuda.blockIdx.x), count, np.int64(cuda.gridDim.x))


@helper
def lane_items(count: int) -> range:
    """This thread's share, among the threads of its block."""
    return range(np.int64(cuda.threadIdx.x), count, np.int64(cuda.blockDim.x))


@helper
def thread_indices(count: int) -> range:
    """`thread_items` in 32 bits, for fewer than 2³¹ items."""
    return range(i32(cuda.grid(1)), i32(count), i32(cuda.gridsize(1)))


@helper
def lane_indices(count: int) -> range:
    """`lane_items` in 32 bits, and with no division."""
    return range(i32(cuda.threadIdx.x), i32(count), i32(THREADS))


@helper
def divide32(number: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` of numbers from 0 to 2³¹. A GPU takes several times as long over 64 bits."""
    quotient = i32(u32(number) // u32(divisor))
    return quotient, i32(number - quotient * divisor)


@helper
def this_tile(tiles: Tiles) -> Tile:
    plane = np.int64(tiles.plane + cuda.blockIdx.z)
    top, left = tiles.top + cuda.blockIdx.y * TILE, tiles.left + cuda.blockIdx.x * TILE
    rows, columns = min(tiles.height - top, TILE), min(tiles.width - left, TILE)
    image, z = divide32(plane, tiles.depth)
    first = u32((plane * tiles.height + top) * tiles.width + left)
    return Tile(image, z, i32(top), i32(left), i32(rows), i32(columns), first)


@helper
def tile_places(tile: Tile) -> range:
    """This thread's share of `row * TILE + column`. A column may lie beyond the tile."""
    return lane_indices(tile.rows * TILE)


@helper
def locate(tiles: Tiles, tile: Tile, place: int) -> tuple[Any, Any, Any]:
    """A place's row and column in its tile, and its flat index through the batch."""
    row, column = divide32(place, TILE)
    return row, column, u32(tile.first + i32(row * tiles.width) + column)


@helper
def divide(number: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` without its handling of signs."""
    quotient = np.int64(np.uint64(number) // np.uint64(divisor))
    return quotient, number - quotient * divisor


def _flatten(arguments: tuple[Any, ...], words: list[Any], kinds: list[Any]) -> None:
    """Add the parameters that Numba's calling convention makes of these, and their kinds."""
    for argument in arguments:
        if isinstance(argument, tuple):
            kinds.append(type(argument))
            _flatten(argument, words, kinds)
        elif isinstance(argument, _SCALARS):
            kinds.append(type(argument))
            words.append(argument)
        else:
            array = argument.__cuda_array_interface__
            if array["strides"] is not None:
                raise ValueError("a kernel takes only C-contiguous arrays")
            shape, strides = array["shape"], [int(array["typestr"][2:])]
            for size in reversed(shape):
                strides.insert(0, strides[0] * size)
            kinds.append((array["typestr"], len(shape)))
            words += 0, 0, math.prod(shape), strides[-1], array["data"][0], *shape, *strides[1:]


def _for_numba(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return type(argument)(*map(_for_numba, argument))
    return argument if isinstance(argument, _SCALARS) else cuda.as_cuda_array(argument, sync=False)


def _start(compiled: Any, blocks: int | tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    """Numba's dispatcher types and wraps each array anew, which takes longer than most kernels."""
    words: list[Any] = []
    kinds: list[Any] = []
    _flatten(arguments, words, kinds)
    if (key := (compiled, *kinds)) not in _libraries:
        signature = tuple(compiled.typeof_pyval(_for_numba(each)) for each in arguments)
        _libraries[key] = compiled.compile(signature).library
    function = _libraries[key].get_cufunc().kernel  # loaded once on each GPU
    stream = core.Stream.from_handle(namespace(arguments[0]).cuda.get_current_stream().ptr)
    core.launch(stream, core.LaunchConfig(grid=blocks, block=THREADS), function, *words)


def launch_blocks(compiled: Any, items: int, *arguments: Any) -> None:
    """Queue a kernel with a block for each item. Arrays, in named tuples too, are not empty."""
    _start(compiled, min(max(items, _MIN_BLOCKS), _MAX_BLOCKS), arguments)


def launch(compiled: Any, items: int, *arguments: Any) -> None:
    """The same, with a thread for each item."""
    launch_blocks(compiled, -(-items // THREADS), *arguments)


def _check_count(items: int) -> None:
    if items >= 2**31:
        raise ValueError(f"one step has {items:,} items, and a GPU takes under 2³¹; use the CPU")


def launch_indices(compiled: Any, items: int, *arguments: Any) -> None:
    """The same, for a kernel that takes `thread_indices`."""
    _check_count(items)
    launch(compiled, items, *arguments)


def launch_tiles(compiled: Any, shape: tuple[int, ...], *arguments: Any) -> None:
    """The same, with a block for each tile of (images, depth, height, width), and `Tiles` last."""
    _check_count(math.prod(shape[:4]))
    planes, (down, across) = shape[0] * shape[1], (-(-size // TILE) for size in shape[2:4])
    for plane in range(0, planes, _MAX_GRID):
        for row in range(0, down, _MAX_GRID):
            high, deep = min(down - row, _MAX_GRID), min(planes - plane, _MAX_GRID)
            tiles = Tiles(*map(i32, (*shape[:4], plane, row * TILE, 0)))
            _start(compiled, (across, high, deep), (*arguments, tiles))
