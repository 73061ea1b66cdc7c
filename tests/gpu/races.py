"""Runs a CUDA kernel as Python, and fails on a race whether or not it changed the result.

Threads take turns from one barrier to the next, and every access to memory is noted. Two accesses
to one address race unless a barrier of their block lies between them, or both only read, or both
are atomic, or both write the same value. It also fails if the threads of a block reach different
barriers, if one reads shared memory that none has written, or if an index is negative.
"""

import collections
import functools
import itertools
import random
import sys
import threading
from inspect import isfunction
from types import SimpleNamespace

import numpy as np

from tests.gpu import runners

# Lock-free code, whose comments say why a stale read does no harm.
MAY_RACE = ({"root_of", "unite"}, {"_count"}, {"follow_error"})

_here = threading.local()  # a thread's place in the grid, and its block


class RaceError(AssertionError):
    pass


class _Watched:
    def __init__(self, values, addresses=None):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        if addresses is None:
            addresses = values.ctypes.data + values.itemsize * np.arange(values.size)
        self.addresses = addresses.reshape(values.shape)

    def __len__(self):
        return len(self.values)

    def note(self, index, kind, value=None):
        parts = index if isinstance(index, tuple) else (index,)
        if min(parts) < 0:
            raise RaceError(f"index {index} is negative")
        block, address = _here.block, int(self.addresses[index])
        if kind == "write":
            block.unwritten.discard(address)
        elif address in block.unwritten:
            raise RaceError("shared memory is read before it is written")
        access = kind, sys._getframe(2).f_code.co_name, value
        block.accesses[address][access].add((block, block.barriers, _here.lane))

    def __getitem__(self, index):
        found = self.values[index]
        if isinstance(found, np.ndarray):
            return _Watched(found, self.addresses[index])
        self.note(index, "read")
        return found

    def __setitem__(self, index, value):
        self.values[index] = value
        self.note(index, "write", self.values[index].tobytes())


def _watched(argument):
    if isinstance(argument, tuple):
        return type(argument)(*map(_watched, argument))
    return _Watched(argument) if isinstance(argument, np.ndarray) else argument


@functools.cache
def _has_barrier(function):
    names = function.__code__.co_names
    helpers = (function.__globals__.get(name) for name in names)
    return "syncthreads" in names or any(_has_barrier(each) for each in helpers if isfunction(each))


class _Block:
    def __init__(self, place, grid, accesses):
        self.place, self.grid, self.accesses = place, grid, accesses
        self.barriers, self.shared, self.unwritten, self.stops, self.errors = 0, {}, set(), {}, []
        self.turns = [threading.Semaphore(0) for _ in range(runners.LANES)]
        self.paused = threading.Semaphore(0)

    def _thread(self, lane, function, arguments):
        _here.block, _here.lane = self, lane
        self.turns[lane].acquire()
        try:
            function(*arguments)
        except Exception as error:
            self.errors.append(error)
        self.stops[lane] = None
        self.paused.release()

    def wait(self, where):
        self.stops[_here.lane] = where
        self.paused.release()
        self.turns[_here.lane].acquire()

    def run(self, function, arguments, order):
        lanes = range(runners.LANES)
        if not _has_barrier(function):
            for lane in order.sample(lanes, len(lanes)):
                _here.block, _here.lane = self, lane
                function(*arguments)
            return
        for lane in lanes:
            threading.Thread(
                None, self._thread, args=(lane, function, arguments), daemon=True
            ).start()
        while not self.barriers or self.stops[0]:
            for lane in order.sample(lanes, len(lanes)):
                self.turns[lane].release()
                self.paused.acquire()
            if self.errors:
                raise self.errors[0]
            if len(set(self.stops.values())) > 1:
                raise RaceError(f"threads reach different barriers: {self.stops}")
            self.barriers += 1


def _caller():
    frame = sys._getframe(2)
    return frame.f_code.co_name, frame.f_lineno


def _shared_array(size, dtype):
    block, where = _here.block, _caller()
    if where not in block.shared:
        block.shared[where] = _Watched(np.zeros(size, dtype))
        block.unwritten.update(block.shared[where].addresses.ravel().tolist())
    return block.shared[where]


def _atomic(operation):
    def call(array, index, *operands):
        array.note(index, "atomic")
        return operation(array.values, index, *operands)

    return call


def _axes(values):
    return property(lambda _: SimpleNamespace(**dict(zip("xyz", values(), strict=False))))


class _Cuda:
    threadIdx, blockDim = _axes(lambda: [_here.lane]), _axes(lambda: [runners.LANES])
    blockIdx, gridDim = _axes(lambda: _here.block.place), _axes(lambda: _here.block.grid)
    shared, local = SimpleNamespace(array=_shared_array), SimpleNamespace(array=np.empty)
    atomic = SimpleNamespace(**{name: _atomic(call) for name, call in runners.ATOMICS.items()})

    def grid(self, _):
        return _here.block.place[0] * runners.LANES + _here.lane

    def gridsize(self, _):
        return _here.block.grid[0] * runners.LANES

    def popc(self, word):
        return int(word).bit_count()

    def syncthreads(self):
        _here.block.wait(_caller())


@functools.cache
def _plain(jitted):
    replaced = {"cuda": _Cuda(), "THREADS": runners.LANES, "TILE": runners.SMALL_TILE}
    return runners.rebuilt(jitted, _plain, **replaced)


def _are_unordered(some, others):
    """Whether two sets of (block, barriers passed, lane) hold accesses that nothing orders."""
    if len({block for block, _, _ in some | others}) > 1:
        return True
    return any(a[1] == b[1] and a[2] != b[2] for a, b in itertools.product(some, others))


def _check(accesses):
    for one, other in itertools.combinations(accesses, 2):
        is_harmless = one[0] == other[0] and one[2] == other[2]
        is_allowed = any({one[1], other[1]} <= names for names in MAY_RACE)
        if not (is_harmless or is_allowed) and _are_unordered(accesses[one], accesses[other]):
            raise RaceError(f"a {one[0]} in {one[1]} races with a {other[0]} in {other[1]}")


def run_watched(jitted, arguments):
    grid, order = runners.tile_grid(arguments, runners.SMALL_TILE) or (2, 1, 1), random.Random(0)
    accesses = collections.defaultdict(lambda: collections.defaultdict(set))
    blocks = [_Block(place, grid, accesses) for place in np.ndindex(grid)]
    watched = tuple(map(_watched, arguments))
    for block in order.sample(blocks, len(blocks)):
        block.run(_plain(jitted), watched, order)
    for own in accesses.values():
        _check(own)
