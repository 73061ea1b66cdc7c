"""Times every public function on one thread, and lists the worst first.

Each runs on a photograph and on 12 megapixels. With NumPy arrays it is held to its fastest peer, or
else to its floor: the time to copy its arrays and its result, or at least the picture. Through
torch, Dask and the command it is held to the NumPy call; a command may also import Numba.
Times are the best of several calls. The table of calls is in `benchmarks/calls.py`.
"""

import argparse
import math
import os
import re
import subprocess
import sys
import tempfile
import timeit
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from benchmarks import data
from benchmarks.calls import ROWS, Inputs

SIZES = {"photograph": data.PHOTO_SHAPE, "12 megapixels": (3000, 4000)}
_CHUNK = 2048
_SECONDS_PER_TIMING = 0.1
_SLOW_PEER_SECONDS = 1.5
_ONE_THREAD = {"SMALTI_WORKERS": "1", "OPENBLAS_NUM_THREADS": "1", "OPENCV_FOR_THREADS_NUM": "1"}
_CONVERTERS = {
    "NumPy": lambda array: array,
    "torch": torch.from_numpy,
    "Dask": lambda array: da.from_array(array, _CHUNK, name=False),
}
_PEERS, _FLOORS, _INTERFACES = "Against peers", "Against floors", "Against the NumPy call"


class Timing(NamedTuple):
    section: str
    name: str
    seconds: float
    baseline: str
    baseline_seconds: float

    @property
    def ratio(self):
        return self.seconds / self.baseline_seconds


class Through:
    """The `Inputs`, with each image as another kind of array. It notes those that a call takes."""

    def __init__(self, inputs, interface):
        self._inputs, self._convert, self.images = inputs, _CONVERTERS[interface], {}

    def __getattr__(self, name):
        value = getattr(self._inputs, name)
        if not isinstance(value, np.ndarray) or value.size < self._inputs.gray.size:
            return value
        if name not in self.images:
            self.images[name] = self._convert(value)
        return self.images[name]


def best_seconds(call, enough=math.inf):
    """The first call may compile or import, so another follows unless it took `enough` seconds."""
    times = []
    while sum(times[1:]) < _SECONDS_PER_TIMING and max(times, default=0) < enough:
        times.append(timeit.timeit(call, number=1))
    return min(times)


@cache
def seconds_per_byte():
    source, target = np.ones((2, 1 << 27), np.uint8)
    return best_seconds(partial(np.copyto, target, source)) / (2 * len(source))


def run_python(*words):
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


@cache
def start_up_seconds():
    return best_seconds(partial(run_python, "-c", "import numba"))


def computed(call, inputs):
    result = call(inputs)
    return result.compute() if isinstance(result, da.Array) else result


def time_row(name, row, inputs, interfaces):
    """The row's timings. An interface that it refuses has none."""
    given = Through(inputs, "NumPy")
    result = row.call(given)
    seconds = best_seconds(partial(row.call, inputs), _SECONDS_PER_TIMING)
    if "NumPy" in interfaces:
        try:
            theirs = row.peer and best_seconds(partial(row.peer, inputs), _SLOW_PEER_SECONDS)
        except ImportError:
            theirs = None
        moved = sum(getattr(array, "nbytes", 0) for array in (*given.images.values(), result))
        if theirs:
            yield Timing(_PEERS, name, seconds, row.peer_name, theirs)
        else:
            floor = max(moved, inputs.image.nbytes) * seconds_per_byte()
            yield Timing(_FLOORS, name, seconds, "a copy", floor)
    for interface in ("torch", "Dask"):
        if given.images and interface in interfaces:
            try:
                own = best_seconds(partial(computed, row.call, Through(inputs, interface)))
            except (TypeError, ValueError) as error:
                if interface.lower() not in str(error).lower():
                    raise
            else:
                yield Timing(_INTERFACES, f"{name}, {interface}", own, "NumPy", seconds)
    if row.command and "command" in interfaces:
        words = "-m", "smalti", *row.command(inputs), "-o"
        own = best_seconds(lambda: run_python(*words, inputs.new_path()))
        allowed = seconds + start_up_seconds()
        yield Timing(_INTERFACES, f"{name}, command", own, "NumPy and start-up", allowed)


def report(timings):
    for section in (_PEERS, _INTERFACES, _FLOORS):
        if own := [timing for timing in timings if timing.section == section]:
            print(f"\n{section}, in multiples of their time")
        for timing in sorted(own, key=lambda timing: -timing.ratio):
            print(
                f"{timing.ratio:8.2f}×  {timing.name:58}{1000 * timing.seconds:9.2f} ms against "
                f"{1000 * timing.baseline_seconds:.3f} ms for {timing.baseline}"
            )


def main(arguments=None):
    interfaces = [*_CONVERTERS, "command"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="a regular expression for the rows")
    parser.add_argument("--through", nargs="+", choices=interfaces, default=interfaces)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--data", type=Path, default=Path("../shared/data"), help="the data sets' folder"
    )
    options = parser.parse_args(arguments)
    names = [name for name in ROWS if re.search(options.filter, name)]
    if not names:
        parser.error(f"no row matches {options.filter!r}")
    photos = data.photographs(options.data, 20)
    timings, failures = [], []
    for size in options.size:
        with tempfile.TemporaryDirectory() as folder:
            inputs = Inputs(data.tiled(photos, *SIZES[size]), Path(folder))
            for name in track(names, size, console=Console(stderr=True), auto_refresh=False):
                try:
                    timings += time_row(f"{name}, {size}", ROWS[name], inputs, options.through)
                except Exception as error:  # the other rows are still worth their minutes
                    failures.append(f"{name}, {size} failed: {error!r}")
    report(timings)
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    os.environ.update(_ONE_THREAD)
    torch.set_num_threads(1)
    with dask.config.set(scheduler="synchronous"), threadpool_limits(1):
        main()
