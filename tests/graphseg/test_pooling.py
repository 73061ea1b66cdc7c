"""`reduce_regions` and `paint`: statistics, layouts, batches, coarser maps and `torch.compile`."""

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck

import smalti
from tests.strategies import DTYPES, GENERATORS, RASTERS, WORKERS, some_image, some_labels

STATISTICS = {
    "mean": np.mean,
    "sum": np.sum,
    "min": np.min,
    "max": np.max,
    "std": np.std,
    "median": np.median,
    "mode": lambda values, axis: scipy.stats.mode(values, axis).mode,
}


def reduced(labels, values, statistic):
    rows = [values[labels == region].astype(float) for region in range(labels.max() + 1)]
    return np.reshape([STATISTICS[statistic](own, axis=0) for own in rows], (-1, values.shape[-1]))


def some_batch(rng, count, shape):
    return np.array([some_labels(rng, (1, *shape))[0] for _ in range(count)])


@given(
    GENERATORS,
    RASTERS,
    st.sampled_from([1, 3, 37]),
    DTYPES,
    st.sampled_from(list(STATISTICS)),
    st.integers(-4, 3),
    WORKERS,
)
def test_against_reference(tiny_pieces, rng, shape, channels, dtype, statistic, axis, workers):
    labels, values = some_labels(rng, shape), some_image(rng, shape, channels, dtype)
    given = np.ascontiguousarray(np.moveaxis(values, -1, axis))
    options = {"channel_axis": axis, "batched": False, "workers": workers}
    rows = smalti.reduce_regions(labels, given, statistic=statistic, **options)
    np.testing.assert_allclose(rows, reduced(labels, values, statistic), atol=1e-9)
    assert rows.dtype == (dtype if statistic in ("min", "max", "mode") else float)
    expected = np.concatenate([rows, np.full((1, channels), 7, rows.dtype)])[labels]
    found = smalti.paint(labels, rows, fill=7, **options)
    np.testing.assert_array_equal(found, np.moveaxis(expected, -1, axis), strict=True)


@pytest.mark.parametrize("statistic", ["std", "median", "mode"])
@pytest.mark.parametrize("width", [3, 300])
def test_a_nan_spoils_its_own_region(statistic, width):
    values = np.ones((2, width))
    values[0, 1] = np.nan
    found = smalti.reduce_regions(np.indices(values.shape)[0], values, statistic=statistic)
    np.testing.assert_array_equal(found, [np.nan, statistic != "std"])


@settings(max_examples=80)
@given(
    GENERATORS,
    st.sampled_from([(12, 14), (3, 7), (5, 4), (1, 1)]),
    st.sampled_from(list(STATISTICS)),
    st.sampled_from([1, -1]),
    st.booleans(),
)
def test_a_batch_of_coarser_maps(rng, coarse, statistic, axis, as_tensor):
    labels, features = (
        some_batch(rng, 3, (12, 14)),
        torch.tensor(rng.integers(9, size=(3, 5, *coarse)) * 1.0),
    )
    pixels = (
        torch.nn.functional.interpolate(features, (12, 14), mode="nearest-exact")
        .movedim(1, -1)
        .numpy()
    )
    expected = np.concatenate(
        [reduced(*pair, statistic) for pair in zip(labels, pixels, strict=True)]
    )
    given, options = features.movedim(1, axis).contiguous(), {"channel_axis": axis, "batched": True}
    rows = smalti.reduce_regions(
        labels, given if as_tensor else given.numpy(), statistic=statistic, **options
    )
    np.testing.assert_allclose(rows, expected, atol=1e-12)
    parts = np.split(expected, (labels.max(axis=(1, 2)) + 1).cumsum()[:-1])
    painted = np.array([smalti.paint(*pair, fill=2) for pair in zip(labels, parts, strict=True)])
    np.testing.assert_allclose(
        smalti.paint(labels, rows, fill=2, **options), np.moveaxis(painted, -1, axis), atol=1e-12
    )


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("coarse", [(4, 6), (2, 3)])
def test_gradients_of_a_batch(statistic, coarse):
    rng = np.random.default_rng(1)
    labels = np.tile([[0, 0, 0, 1, 1, -1]] * 2 + [[2, 2, 1, 1, 1, 3]] * 2, (2, 1, 1))
    features, options = (
        torch.tensor(rng.random((2, 2, *coarse)), requires_grad=True),
        {"channel_axis": 1, "batched": True},
    )

    def pooled(given):
        return smalti.paint(
            labels,
            smalti.reduce_regions(labels, given, statistic=statistic, **options) ** 2,
            **options,
        )

    assert gradcheck(pooled, features)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_inside_torch_compile(photo, backend):
    images = torch.tensor(photo[:96, :64].reshape(3, 32, 64, 3) / 255).float().movedim(-1, 1)
    network = torch.nn.Conv2d(3, 8, 4, stride=4)

    def loss(labels):
        options = {"channel_axis": 1, "batched": True}
        features = network(images)
        rows = smalti.reduce_regions(labels, features, **options)
        rows = rows + smalti.reduce_regions(labels, features, statistic="max", **options)
        skipping = {"statistic": "quantile", "q": 0.9, "skipna": True, "background": 0}
        rows = rows + smalti.reduce_regions(labels, features, **skipping, **options).nan_to_num()
        return smalti.paint(labels, rows.tanh(), **options).square().mean()

    compiled = torch.compile(loss, fullgraph=True, backend=backend)
    for n_segments in (12, 30):  # the number of regions changes from batch to batch
        labels = smalti.process_batch(images, channel_axis=1, n_segments=n_segments).labels
        found, expected = compiled(labels), loss(labels)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, network.weight) for y in (found, expected))
        )


def test_coarser_maps_and_planes_on_a_gpu(cupy):
    from smalti.graphseg.backends import get_memory_backend
    from smalti.graphseg.regions import scatter

    rng, options = np.random.default_rng(0), {"channel_axis": 1, "batched": True}
    labels = some_batch(rng, 3, (12, 14))
    for coarse in ((12, 14), (5, 4)):
        features = rng.random((3, 5, *coarse))
        rows = smalti.reduce_regions(cupy.asarray(labels), cupy.asarray(features), **options)
        np.testing.assert_allclose(rows.get(), smalti.reduce_regions(labels, features, **options))
        found = smalti.paint(cupy.asarray(labels), rows, **options)
        np.testing.assert_allclose(found.get(), smalti.paint(labels, rows.get(), **options))
        spread = []  # the backward pass
        for own, table in ((cupy.asarray(labels), rows), (labels, rows.get())):
            with get_memory_backend(own) as backend:
                table = scatter.fill_table(backend, table, 0)
                spread.append(
                    scatter.spread_rows(
                        backend, own, scatter.region_offsets(own), table, coarse, True
                    )
                )
        np.testing.assert_allclose(spread[0].get(), spread[1])


LABELS = np.zeros((2, 4, 4), int)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor])
@pytest.mark.parametrize(
    ("labels", "shape", "options", "message"),
    [
        (LABELS, (2, 3, 4, 4), {"channel_axis": 1}, "batched=True or batched=False"),
        (LABELS[0], (3, 4, 4), {}, "pass channel_axis"),
        (LABELS[0], (3, 5, 4), {"channel_axis": 0}, "coarser"),
        (LABELS, (1, 3, 4, 4), {"channel_axis": 1, "batched": True}, "1 images"),
        (LABELS + 3_000_000, (2, 4, 4), {"batched": True}, "relabel"),
        (LABELS[0], (4, 4), {"batched": True}, "spatial axes"),
        (LABELS[0], (4, 4), {"workers": 0}, "workers"),
    ],
)
def test_bad_arguments_are_named(kind, labels, shape, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.reduce_regions(labels, kind(np.zeros(shape)), **options)
