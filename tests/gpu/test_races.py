"""The race detector finds what it should, and only that."""

import numpy as np
import pytest

from tests.gpu import races

pytest.importorskip("numba_cuda")

from numba import cuda


@cuda.jit
def _rotate(out, waits, writers):
    near, lane = cuda.shared.array(8, np.int64), cuda.threadIdx.x
    near[lane] = 0
    cuda.syncthreads()
    near[lane] = lane + 1
    if lane < waits:
        cuda.syncthreads()
    if cuda.blockIdx.x < writers:
        out[lane] += near[(lane + 1) % cuda.blockDim.x]


@cuda.jit
def _total(out, reads, peeks):
    near = cuda.shared.array(8, np.int64)
    cuda.atomic.add(out, 0, near[0] if peeks else 1)
    out[1] = out[0] if reads else 7


def test_correct_kernels_pass():
    races.run_watched(_rotate, (out := np.zeros(3, int), 3, 1))
    assert out.tolist() == [2, 3, 1]
    races.run_watched(_total, (out := np.zeros(2, int), False, False))
    assert out.tolist() == [6, 7]


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        (_rotate, (0, 1), "races with"),
        (_rotate, (3, 2), "races with"),
        (_rotate, (2, 1), "different barriers"),
        (_total, (True, False), "atomic in _total races with a read"),
        (_total, (False, True), "read before it is written"),
    ],
    ids=["no barrier", "two blocks", "some wait", "a read among atomics", "unwritten"],
)
def test_faults_are_found(kernel, arguments, message):
    with pytest.raises(races.RaceError, match=message):
        races.run_watched(kernel, (np.zeros(3, int), *arguments))
