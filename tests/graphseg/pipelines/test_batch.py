"""Batches, and the one-call kernels, against the step-by-step ones that have NumPy references."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from benchmarks.variations import variation
from smalti.graphseg.backends.cpu import backend
from smalti.graphseg.backends.cpu.backend import check_host_image
from smalti.graphseg.backends.cpu.images import working_planes
from smalti.graphseg.backends.grids import lay_grid
from smalti.graphseg.options import SlicOptions
from smalti.kernels.runtime import pool
from smalti.kernels.slic.cpu import lockstep
from smalti.kernels.slic.cpu.clustering import cluster
from tests.strategies import GENERATORS, PICTURES, RASTERS, some_image, some_labels, some_mask

FEW_DTYPES = st.sampled_from([np.uint8, np.float32])


def step_by_step(function, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "_MAX_WORK_PER_CALL", 0.99)
        patch.setattr(pool, "split", lambda count, *_: [(0, count)] * bool(count))
        return function(*arguments, **options)


def assert_same_graph(one, other, rtol=0):
    for name, rows in vars(one).items():
        np.testing.assert_allclose(rows, getattr(other, name), rtol, rtol, strict=True)


def assert_as_single_calls(batch, images, function=smalti.slic, **options):
    assert len(batch) == len(images) == len(batch.node_offsets) - 1
    for number, image in enumerate(images):
        labels = function(image, channel_axis=-1, workers=1, **options)
        np.testing.assert_array_equal(batch.labels[number], labels, strict=True)
        graph = smalti.region_graph(labels, image, spacing=options.get("spacing"), workers=1)
        assert_same_graph(batch.graph_of(number), graph, rtol=1e-12)


@settings(max_examples=80)
@given(GENERATORS, PICTURES, st.sampled_from([1, 2, 3, 3, 7]), FEW_DTYPES, st.integers(1, 150))
def test_lockstep_gives_the_single_calls_results(rng, shape, channels, dtype, n_segments):
    count = rng.choice([2, 5, 19])
    images = np.array([some_image(rng, shape[1:], channels, dtype) for _ in range(count)])
    images[-1] = images[-1] * (rng.random() < 0.7)
    options = {
        "n_segments": n_segments,
        "compactness": rng.choice([1, 10, 100]),
        "smoothing": rng.integers(3),
        "max_num_iter": rng.integers(9),
        "tolerance": rng.choice([0, 0.01, 0.2]),
        "value_range": (0, 100) if rng.random() < 0.2 else None,
        "convert2lab": False if rng.random() < 0.2 else None,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(backend, "cluster")
        batch = smalti.process_batch(images, channel_axis=3, **options)
    assert_as_single_calls(batch, images, **options)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("n_segments", [5, 70, 600])
def test_lockstep_rounds_as_a_single_call_does(photo, channels, n_segments):
    """A last digit in a center moves a label in only one photograph of a hundred."""
    image = check_host_image(np.dstack([photo, photo])[:120, :130, :channels])
    settings = SlicOptions(n_segments=n_segments)
    planes, grid = working_planes(image, 0, 1)[0], lay_grid(image.raster, settings, 1)
    options = settings.clustering(image.channel_norm)
    _, centers = cluster(planes, grid, image.raster.spacing, options, 1)
    plan = lockstep.make_plan(grid, image.pixels.shape, options.step_cost, 5, 0.01)
    lanes = lockstep.make_lanes(plan)
    lanes.colors[:] = planes.as_array().repeat(lockstep.LANES)
    lockstep.cluster_lanes(plan, lanes)
    first_lane = lanes.centers[:: lockstep.LANES].reshape(len(centers), -1)
    np.testing.assert_array_equal(first_lane, centers[:, : channels + 2])


@pytest.mark.parametrize(("side", "n_segments"), [(32, 100), (200, 9), (64, 1000), (64, 2000)])
def test_photographs_on_any_threads(photo, side, n_segments):
    images = np.array([variation([photo], number, side) for number in range(40)])
    batch = smalti.process_batch(images, n_segments=n_segments, workers=3)
    assert_as_single_calls(batch, images, n_segments=n_segments)
    assert_same_graph(
        batch.graph, smalti.process_batch(images, n_segments=n_segments, workers=1).graph
    )


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (smalti.segment, {"n_regions": 3}),
        (smalti.slic, {"n_segments": 9, "mask": np.tri(30, 20, dtype=bool)}),
        (smalti.slic, {"n_segments": 9, "spacing": (2, 1)}),
        (smalti.slic, {"n_segments": 9, "distance": "additive"}),
        (smalti.slic, {"n_segments": 9, "every_pixel": True}),
    ],
)
def test_other_methods_and_options(photo, function, options):
    images = photo[:90, 100:120].reshape(3, 30, 20, 3)
    batch = smalti.process_batch(images, function.__name__, **options)
    assert_as_single_calls(batch, images, function, **options)


def test_tensors_gray_and_pyg(photo):
    from torch_geometric.data import Batch

    images = photo[:96, 100:132].reshape(3, 32, 32, 3)
    batch = smalti.process_batch(
        torch.tensor(images).permute(0, 3, 1, 2), channel_axis=1, n_segments=9
    )
    assert torch.equal(batch.labels[2], torch.from_numpy(smalti.slic(images[2], 9)))
    data, expected = (
        batch.to_pyg(),
        Batch.from_data_list([batch.graph_of(n).to_pyg() for n in range(3)]),
    )
    for name in ("x", "pos", "edge_index", "edge_attr", "area", "batch", "ptr"):
        assert torch.equal(data[name], expected[name]), name
    gray = smalti.process_batch(images[..., 0], graphs=False, n_segments=9)
    np.testing.assert_array_equal(gray.labels[1], smalti.slic(images[1, ..., 0], 9))
    with pytest.raises(ValueError, match="graphs=True"):
        gray.graph_of(0)


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (np.zeros((8, 8)), {}, "height, width"),
        (np.zeros((0, 8, 8)), {}, "not empty"),
        (np.zeros((2, 3, 8, 8)), {}, "channel_axis=1"),
        (np.zeros((2, 8, 8, 3)), {"channel_axis": 0}, "channel_axis"),
        (np.zeros((2, 8, 8)), {"convert2lab": True}, "3 channels"),
        (np.zeros((2, 8, 8)), {"n_regions": 2}, "no option"),
        (np.zeros((2, 8, 8)), {"n_segments": 0}, "n_segments"),
        (np.array([[[0.0]], [[np.inf]]]), {}, r"images\[1\]"),
        (np.ma.masked_equal(np.eye(3)[None], 1), {}, "masked array"),
    ],
)
def test_bad_arguments_are_named(images, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.process_batch(images, **options)


@settings(max_examples=60)
@given(GENERATORS, RASTERS, st.sampled_from([1, 3, 5]), st.integers(1, 200))
def test_hierarchies_and_graphs_in_one_call(rng, shape, channels, n_segments):
    image, inside = some_image(rng, shape, channels, np.uint8), some_mask(rng, shape)
    options = {"n_segments": n_segments, "mask": inside, "channel_axis": -1, "workers": 1}
    tree, expected = (run(image, **options) for run in both_ways(smalti.hierarchy))
    for name in ("superpixels", "merges", "heights"):
        np.testing.assert_array_equal(getattr(tree, name), getattr(expected, name), strict=True)
    labels = some_labels(rng, shape)
    assert_same_graph(*(run(labels, image, workers=1) for run in both_ways(smalti.region_graph)))


def both_ways(function):
    return function, lambda *arguments, **options: step_by_step(function, *arguments, **options)


def test_a_graph_with_more_edges_than_a_planar_one():
    labels = np.random.default_rng(0).integers(0, 100, (100, 100))
    graph, expected = (run(labels, workers=1) for run in both_ways(smalti.region_graph))
    assert len(graph.edges) > 4000
    assert_same_graph(graph, expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_the_workers_of_a_data_loader_build_graphs(photo):
    def to_graphs(tiles):
        return smalti.process_batch(np.stack(tiles), n_segments=64).to_pyg()

    tiles = list(photo[:256, :32].reshape(8, 32, 32, 3))
    expected = to_graphs(tiles)
    loader = torch.utils.data.DataLoader(tiles, batch_size=4, num_workers=2, collate_fn=to_graphs)
    assert torch.equal(torch.cat([graphs.x for graphs in loader]), expected.x)


def test_a_gpu_takes_batches(cupy, photo, tmp_path, monkeypatch):
    from smalti.graphseg.backends.cuda.backend import CudaBackend

    images = photo[:160, 100:132].reshape(5, 32, 32, 3)
    batch = smalti.process_batch(images, "segment", n_segments=30, n_regions=4, device="cuda")
    assert_same_graph(batch.graph_of(3), smalti.region_graph(batch.labels[3], images[3]), 1e-9)
    assert isinstance(smalti.process_batch(cupy.asarray(images), n_segments=9).labels, cupy.ndarray)

    pytest.importorskip("imagecodecs")
    pytest.importorskip("rasterio")
    sizes, work = [], CudaBackend.map_groups
    monkeypatch.setattr(
        CudaBackend, "map_groups", lambda *a: sizes.append(a[1].n_images) or work(*a)
    )
    others = [images[0, :20], smalti.Picture(images[0], np.tri(32, dtype=bool))]
    options = {"n_segments": 30, "n_regions": 4, "graphs": True, "draw": True, "device": "cuda"}
    assert smalti.process_collection([*images, *others], tmp_path, **options).written == 7
    assert sorted(set(sizes)) == [1, 5]
    np.testing.assert_array_equal(
        smalti.read_labels(tmp_path / "000003.segments.tif"), batch.labels[3]
    )
