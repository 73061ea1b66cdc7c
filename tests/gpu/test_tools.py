"""The benchmarks' measures of the CUDA path: its stages, its kernels' shares, and its traffic."""

import time

import numpy as np
import pytest

import smalti
from benchmarks import stages, traffic
from benchmarks.test_devices import Device
from tests.gpu import runners, stand_in

pytest.importorskip("numba_cuda")


def test_the_benchmarks_stages_do_the_same_work_on_both_devices(cupy, photo):
    images = np.stack([photo[:60, :80], photo[60:120, :80]])
    ours, theirs = (
        {name: call() for name, call in calls.items()}
        for calls in (stages.on_gpu(cupy, images, 20), stages.on_cpu(images, 20))
    )
    np.testing.assert_array_equal(ours["union-find"].get(), theirs["union-find"])
    ranges = ours["value range"].statistics.ranges
    np.testing.assert_array_equal(ranges[1], theirs["value range"][1].statistics.ranges[0])
    assert ours["region graph"].counts.tolist() == [g.n_regions for g in theirs["region graph"]]


class _Event:
    def record(self):
        self.at = time.perf_counter()


def test_each_kernel_s_share_is_measured(cupy, photo):
    if cupy.ndarray is stand_in.Array:
        cupy.cuda.Event = _Event
        cupy.cuda.get_elapsed_time = lambda before, after: 1000 * (after.at - before.at)
    image = cupy.asarray(photo)
    shares = Device("cuda").shares(lambda: smalti.slic(image))
    assert 0 < shares["`clustering._assign_pixels`"] < 1
    assert min(shares.values()) >= 0 and list(shares.values()) == sorted(shares.values())[::-1]


def test_a_frame_s_launches_and_waits_stay_few(photo, monkeypatch):
    found = []

    def run(kernel, arguments):
        found.append(False)
        runners.run_serially(kernel, arguments)

    with runners.without_a_gpu(run) as cupy:
        smalti.slic(image := cupy.asarray(photo))
        found.clear()
        monkeypatch.setattr(stand_in, "on_work", lambda name, size, waits: found.append(waits))
        smalti.slic(image)
    assert 30 < len(found) - sum(found) <= 40 and sum(found) == 3


def test_traffic_is_what_a_kernel_touches():
    from smalti.kernels.labels.cuda.regions import renumber

    with traffic.counting() as (cupy, counts):
        labels = cupy.zeros((1, 1, 100, 1000), np.int32)
        renumber(labels[:, :, :50], cupy.zeros((1, 9), np.int32))
    assert counts["other", "zeros"].tolist() == [2, 0, 400_036]
    np.testing.assert_allclose(counts["other", "_renumber"], [1, 0, 2 * 200_000], rtol=1e-3)
