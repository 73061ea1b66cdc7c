"""Counts the CUDA path's launches, host waits and memory traffic, with no GPU.

    python -m benchmarks.traffic [--kernels]

The kernels run on the CPU, compiled so that each load and store marks its 32-byte sector. A launch
costs the sectors that it reads plus those that it writes: its traffic with a cache that holds all
of it, and that is empty when it starts. One of CuPy's operations costs its operands and its result.
A stage's floor is to read its input and write its output once.
"""

import collections
import contextlib
import functools
import sys
from pathlib import Path
from unittest import mock

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.np import arrayobj

import smalti
from benchmarks import data
from tests.gpu import runners, stand_in

SECTOR, _SECTORS = 32, 2**27  # marks wrap around after 4 GiB of addresses
FRAME, SUPERPIXELS = (1080, 1920), 2000
# A stage is known by the innermost of these files that the work was started from.
STAGES = {
    "extremes": "value range",
    "value_range": "value range",
    "photographs": "value range",
    "levels": "colors and smoothing",
    "clustering": "clustering",
    "connectivity": "connection",
    "graphs": "region graph",
    "luminance": "luminance and noise",
    "contrast": "cues",
    "boruvka": "merging and the cut",
    "merging": "merging and the cut",
    "layouts": "clustering",
    "images": "region graph",
}
_RGB, _LEVELS, _LABELS = 3, 6, 4  # bytes a pixel
FLOORS = {
    "value range": _RGB,
    "colors and smoothing": _RGB + _LEVELS,
    "luminance and noise": _LEVELS,
    "clustering": _LEVELS + _LABELS,
    "connection": 2 * _LABELS,
    "region graph": _LABELS + _RGB,
    "cues": 0,  # they need only the graph and a small copy of the luminance
    "merging and the cut": 2 * _LABELS,
}


@functools.cache
def _marks():
    """A row for loads and one for stores, which compiled code finds by name."""
    marks = np.zeros((2, _SECTORS), np.uint8)
    llvmlite.binding.add_symbol("smalti_marks", marks.ctypes.data)
    return marks


def _marking(access, row):
    def marked(context, builder, *arguments):
        byte, word = ir.IntType(8), ir.IntType(64)
        table = builder.module.globals.get("smalti_marks")
        table = table or ir.GlobalVariable(builder.module, byte, "smalti_marks")
        sector = builder.udiv(builder.ptrtoint(arguments[-1], word), word(SECTOR))
        place = builder.add(builder.urem(sector, word(_SECTORS)), word(row * _SECTORS))
        builder.store(byte(1), builder.gep(table, [place]))
        return access(context, builder, *arguments)

    return marked


def _sectors(arguments):
    arrays = [each for each in stand_in.flattened(arguments) if isinstance(each, np.ndarray)]
    spans = [(each.ctypes.data, each.ctypes.data + each.nbytes - 1) for each in arrays]
    return [np.arange(first // SECTOR, last // SECTOR + 1) % _SECTORS for first, last in spans]


def _stage():
    frame = sys._getframe()
    while frame and (stem := Path(frame.f_code.co_filename).stem) not in STAGES:
        frame = frame.f_back
    return STAGES[stem] if frame else "other"


@contextlib.contextmanager
def counting():
    """A stand-in for CuPy, and a count of launches, waits and bytes for each (stage, name)."""
    counts, marks = collections.defaultdict(lambda: np.zeros(3, int)), _marks()

    def note(name, size, waits):
        counts[_stage(), name] += name != "download", waits, size

    def run(kernel, arguments):
        sectors, touched = _sectors(arguments), 0
        for own in sectors:
            marks[:, own] = 0
        with (
            mock.patch.object(arrayobj, "load_item", _marking(arrayobj.load_item, 0)),
            mock.patch.object(arrayobj, "store_item", _marking(arrayobj.store_item, 1)),
        ):
            runners.run_serially(kernel, arguments, "marking")
        for own in sectors:
            touched += np.count_nonzero(marks[:, own])
            marks[:, own] = 0  # an array may be passed twice
        note(kernel.__name__, touched * SECTOR, False)

    with runners.without_a_gpu(run) as cupy, mock.patch.object(stand_in, "on_work", note):
        yield cupy, counts


def count(function, image, **options):
    """What a second call costs, with the image resident."""
    with counting() as (cupy, counts):
        resident = cupy.asarray(image)
        for _ in range(2):
            counts.clear()
            function(resident, **options)
    return dict(counts)


def table(counts, pixels, by_kernel):
    rows = collections.defaultdict(int)
    for (stage, name), found in counts.items():
        rows[f"{stage}: {name}" if by_kernel else stage] += found
    rows["all"] = sum(counts.values())
    floors = FLOORS | {"all": sum(FLOORS.get(stage, 0) for stage in {key[0] for key in counts})}
    yield "| Stage | Launches and uploads | Host waits | Bytes a pixel | Floor |"
    yield "|---|---|---|---|---|"
    for title, (launches, waits, size) in rows.items():
        yield f"| {title} | {launches} | {waits} | {size / pixels:.1f} | {floors.get(title, '')} |"


def main(by_kernel):
    frame = data.tiled(data.photographs(Path("no data set"), 6), *FRAME)
    for function in (smalti.slic, smalti.segment):
        counts = count(function, frame, n_segments=SUPERPIXELS)
        print(f"\n{function.__name__}\n", *table(counts, frame[..., 0].size, by_kernel), sep="\n")


if __name__ == "__main__":
    main("--kernels" in sys.argv[1:])
