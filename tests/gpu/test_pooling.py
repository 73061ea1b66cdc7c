"""Region statistics on a GPU, and their gradients."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import smalti
from smalti.core import arrays
from tests.gpu import stand_in
from tests.strategies import some_image, some_labels

pytest.importorskip("numba_cuda")

STATISTICS = ["mean", "sum", "min", "max", "std", "median", "mode"]


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_statistics_are_the_cpu_s(cupy, statistic, dtype):
    rng = np.random.default_rng(1)
    for shape, batched in [((40, 37), False), ((4, 9, 35), False), ((3, 20, 9), True)]:
        labels = some_labels(rng, shape)
        labels = np.array([smalti.relabel(one) for one in labels]) if batched else labels
        values = some_image(rng, shape, 2, dtype)
        if dtype == np.float32:
            values[labels < 0], values[(*np.argwhere(labels >= 0)[5], 0)] = np.nan, np.nan
        for given in (labels, np.full(shape, -1)):
            options = {"statistic": statistic, "batched": batched}
            found = smalti.reduce_regions(cupy.asarray(given), cupy.asarray(values), **options)
            expected = smalti.reduce_regions(given, values, **options)
            np.testing.assert_allclose(found.get(), expected, rtol=1e-9, atol=1e-12, strict=True)


@pytest.mark.parametrize("statistic", ["median", "mode"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_nan_of_either_sign_spoils_its_own_region(cupy, statistic, dtype):
    values = np.array([[1, np.copysign(np.nan, -1), 3], [1, np.nan, 3], [2, 2, 3]], dtype)
    labels = cupy.asarray(np.indices(values.shape)[0])
    found = smalti.reduce_regions(labels, cupy.asarray(values), statistic=statistic)
    np.testing.assert_array_equal(found.get(), [np.nan, np.nan, 2])


@pytest.fixture
def to_gpu(cupy, monkeypatch):
    """Moves a tensor to the GPU. With no GPU, every tensor passes for one that is there."""
    if cupy.ndarray is not stand_in.Array:
        return torch.Tensor.cuda

    def move(tensor):
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        return tensor

    real = torch.from_dlpack
    monkeypatch.setattr(torch, "from_dlpack", lambda array: real(stand_in.unwrapped(array, True)))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(
        "smalti.core.devices.device_of", lambda a: "cuda:0" if arrays.on_gpu(a) else "cpu"
    )
    cupy.from_dlpack = lambda tensor: stand_in.Array(tensor.numpy())
    cupy.cuda.Stream = SimpleNamespace(null=cupy.cuda.Device())
    return move


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("coarse", [(12, 35), (5, 9)], ids=str)
def test_a_training_step_is_the_cpu_s(to_gpu, cupy, statistic, coarse):
    rng, options = np.random.default_rng(2), {"channel_axis": 1, "batched": True}
    labels = torch.tensor(np.array([some_labels(rng, (12, 35)) for _ in range(3)]))
    features = torch.tensor(rng.integers(0, 9, (3, 4, *coarse)), dtype=torch.float32)

    def step(move):
        given, leaf = move(labels), move(features.clone()).requires_grad_()
        rows = smalti.reduce_regions(given, leaf, statistic=statistic, **options)
        painted = smalti.paint(given, rows.sin(), **options)
        (painted * painted.flip(-1)).sum().backward()
        return painted, leaf.grad

    expected, waits = step(torch.Tensor.cpu), stand_in.Array.waits
    for ours, theirs in zip(step(to_gpu), expected, strict=True):
        assert ours.is_cuda
        np.testing.assert_allclose(ours.tolist(), theirs.tolist(), rtol=1e-4, atol=1e-4)
    if cupy.ndarray is stand_in.Array and statistic == "mean":  # to check labels, and size rows
        assert 0 < stand_in.Array.waits - waits <= 7
