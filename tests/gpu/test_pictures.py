"""The public functions on pictures that are on a GPU, against the CPU's results."""

import numpy as np
import pytest
import skimage.data

import smalti
from benchmarks.data import bsds
from smalti import metrics, process_batch
from smalti.graphseg.backends import get_memory_backend
from smalti.graphseg.graph import GRAPH_ARRAYS, map_graph
from smalti.graphseg.inputs.images import make_raster
from smalti.graphseg.inputs.value_range import ImageStatistics, find_statistics
from smalti.kernels.image.spec import NO_MASK
from tests.checks import assert_valid, ball, mutual_covering, purity
from tests.gpu import stand_in
from tests.gpu.batches import on_random_batches
from tests.reference import ghs as reference
from tests.scenes import cells, land_cover
from tests.strategies import some_image, some_mask

pytest.importorskip("numba_cuda")

from smalti.graphseg.backends.cuda.backend import CudaBackend
from smalti.kernels.ghs.cuda import boruvka as merging


def assert_alike(found, expected, inside=None):
    """Rounding may move a few pixels, and with them a few regions."""
    assert_valid(found, inside)
    assert abs(found.max() - expected.max()) <= 0.1 * expected.max()
    assert min(purity(found, expected), purity(expected, found)) > 0.97


def assert_same_graph(found, expected):
    for name, rows in vars(expected).items():
        np.testing.assert_allclose(getattr(found, name), rows, rtol=1e-12, strict=True)


def on_host(graph):
    return map_graph(lambda rows: rows.get(), graph)


def holed(photo):
    inside = ball(photo.shape[:2], 140) & ~ball(photo.shape[:2], 40)
    inside[:9, :9] = True
    return np.where(inside[..., None], photo, np.nan).astype(np.float32), {"mask": inside}


KINDS = {
    "color": lambda photo: (photo, {}),
    "gray and strided": lambda photo: (photo[::-1, ::2, 1], {}),
    "channels first": lambda photo: (np.moveaxis(photo, 2, 0), {"channel_axis": 0}),
    "five bands": lambda photo: (np.dstack([photo, photo[..., :2] // 2]), {"channel_axis": -1}),
    "half floats": lambda photo: ((photo / 255).astype(np.float16), {"convert2lab": False}),
    "bools": lambda photo: (photo[..., 0] > 128, {"compactness": 11}),
    "a range": lambda photo: (photo, {"value_range": (50, 200)}),
    "tall pixels": lambda photo: (photo[::3], {"spacing": (3, 1)}),
    "holes and an island": holed,
    "opaque alpha": lambda photo: (np.dstack([photo, np.full_like(photo[..., 0], 255)]), {}),
    "a saturated column": lambda photo: (np.insert(photo * np.uint16(16), 99, 65535, axis=1), {}),
    "unlike units": lambda _: (land_cover((160, 200))[0], {"channel_axis": -1}),
    "fluorescence": lambda _: (cells()[0], {"region_size": 12, "min_size": 100}),
    "noise": lambda photo: (photo[..., 1] + np.random.default_rng(0).normal(0, 25, (300, 320)), {}),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_match_the_cpu_s(cupy, photo, kind):
    image, options = KINDS[kind](photo)
    given, inside = cupy.asarray(image), options.get("mask")
    assert_alike(smalti.slic(given, **options).get(), smalti.slic(image, **options), inside)
    ours, theirs = (smalti.hierarchy(one, **options) for one in (given, image))
    assert_alike(ours.superpixels.get(), theirs.superpixels, inside)
    assert_valid(ours.cut().get(), inside)
    # One early merge that goes the other way can change a few large regions.
    assert mutual_covering(ours.cut().get(), theirs.cut()) > 0.85
    np.testing.assert_array_equal(given.get(), image)


@pytest.mark.parametrize(
    "options",
    [
        {"distance": "additive", "smoothing": 0},
        {"every_pixel": True, "n_segments": 12},
        {"max_num_iter": 1000, "tolerance": 0.1, "smoothing": 3},
        {"max_num_iter": 0, "n_segments": 20},
    ],
    ids=str,
)
def test_options_of_slic(cupy, photo, options):
    gray = photo[..., 1]
    assert_alike(smalti.slic(cupy.asarray(gray), **options).get(), smalti.slic(gray, **options))


@pytest.mark.parametrize("weight", ["contrast", "color", "ward"])
@pytest.mark.parametrize("schedule", [None, (0.2, 0.5, 1.5)], ids=str)
def test_merges_are_the_cpu_s(each_cupy, photo, weight, schedule, monkeypatch):
    monkeypatch.setattr(merging, "_EDGES_PER_BLOCK", 24)  # so that the first rounds are wide
    monkeypatch.setattr(merging, "_EDGE_ROUNDS_PER_LAUNCH", 100)  # so that a launch is resumed
    gray, options = photo[::24, ::24, 1], {"n_segments": 16, "weight": weight, "schedule": schedule}
    ours, theirs = (smalti.hierarchy(one, **options) for one in (each_cupy.asarray(gray), gray))
    np.testing.assert_array_equal(ours.superpixels.get(), theirs.superpixels, strict=True)
    np.testing.assert_array_equal(ours.merges, theirs.merges, strict=True)
    np.testing.assert_allclose(ours.heights, theirs.heights, atol=1e-3, strict=True)


@on_random_batches
def test_rounds_against_reference(cupy, rng, shape):
    """The weight is rounded, so that it is full of ties and exact on both sides."""
    shape, schedule = (
        tuple(min(side, 24) for side in shape[1:]),
        [0, 0.2, 1, (1, 2, 8)][rng.integers(4)],
    )
    image, inside = some_image(rng, shape, 1, np.uint8)[..., 0], some_mask(rng, shape)

    def of_graph(given):
        graph = on_host(given)
        gaps = abs(np.diff(np.hstack([graph.mean, graph.centroid])[graph.edges], axis=1))
        total = gaps.sum(axis=(1, 2)) + graph.area[graph.edges].min(axis=1)
        weights = np.floor(total / graph.boundary_length / np.pi**2)
        return cupy.asarray(np.where(weights == 0, -0.0, weights))

    def of_pixels(labels, i, j, length):
        rows = np.dstack([image, *np.indices(shape)])
        ones, others = rows[labels == i], rows[labels == j]
        total = abs(ones.mean(axis=0) - others.mean(axis=0)).sum() + min(len(ones), len(others))
        return np.floor(total / length / np.pi**2)

    options = {"n_segments": int(rng.integers(5, 30)), "weight": of_graph, "schedule": schedule}
    tree = smalti.hierarchy(cupy.asarray(image), mask=cupy.asarray(inside), **options)
    history = reference.rounds(tree.superpixels.get(), of_pixels, schedule)
    assert tree.heights.tolist() == [height for _, height in history]
    for labels, _ in history:
        np.testing.assert_array_equal(tree.cut(n_regions=labels.max() + 1).get(), labels)


def test_quality_on_people_s_segmentations_is_the_cpu_s(cupy, data_set):
    pytest.importorskip("imagecodecs")
    images, truths = zip(*bsds(data_set("bsds500/val").parents[1], "val", 20), strict=True)

    def scores(label):
        recall = list(map(metrics.boundary_recall, map(label, [smalti.slic] * 20, images), truths))
        cuts = [[label(smalti.segment, image)] for image in images]
        return np.mean(recall), metrics.evaluate(cuts, truths).covering.fixed

    ours = scores(lambda function, image: function(cupy.asarray(image)).get())
    np.testing.assert_allclose(ours, scores(lambda function, image: function(image)), atol=0.015)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 2, 3), (28, 28)], ids=str)
def test_tiny_constant_and_masked_pictures(cupy, shape):
    noise = np.random.default_rng(0).integers(0, 255, shape, np.uint8)
    for function in (smalti.slic, smalti.segment):
        for image in (noise, 0 * noise):
            assert_valid(function(cupy.asarray(image)).get())
        hidden = function(cupy.asarray(noise), mask=np.zeros(shape[:2], bool))
        assert (hidden.get() == -1).all() and smalti.region_graph(hidden).n_regions == 0


@pytest.mark.parametrize("options", [{}, {"connectivity": 2, "spacing": (2, 0.5)}], ids=str)
@pytest.mark.parametrize("with_image", [False, True])
def test_region_graph_is_the_cpu_s(cupy, photo, options, with_image):
    labels = smalti.slic(photo, mask=ball(photo.shape[:2], 140)).astype(np.int64).T
    arrays = (labels, photo.swapaxes(0, 1))[: 1 + with_image]
    found = smalti.region_graph(*map(cupy.asarray, arrays), **options)
    expected = smalti.region_graph(*arrays, **options)
    assert_same_graph(on_host(found), expected)
    np.testing.assert_allclose(found.to_scipy().toarray(), expected.to_scipy().toarray())


def test_more_regions_than_sixteen_bits_hold(cupy):
    labels = np.random.default_rng(0).permutation(300 * 300).reshape(300, 300)
    found = smalti.region_graph(cupy.asarray(labels))
    assert_same_graph(on_host(found), smalti.region_graph(labels))


def test_values_move_between_pixels_and_regions(cupy, photo):
    labels = smalti.slic(photo, 50, mask=ball(photo.shape[:2], 140))
    tree = smalti.hierarchy(cupy.asarray(photo))
    host_tree = smalti.Hierarchy(tree.superpixels.get(), *list(vars(tree).values())[1:])
    for function, arrays, options in [
        (smalti.reduce_regions, (labels, photo), {}),
        (smalti.reduce_regions, (labels, photo[..., 0]), {"statistic": "sum"}),
        (smalti.paint, (labels, photo[0]), {"fill": 7}),
        (smalti.relabel, (labels * np.int64(10**12),), {"background": 0}),
    ]:
        found = function(*map(cupy.asarray, arrays), **options).get()
        np.testing.assert_array_equal(found, function(*arrays, **options), strict=True)
    for function in (smalti.foreground, smalti.Hierarchy.boundary_strength):
        np.testing.assert_array_equal(function(tree).get(), function(host_tree), strict=True)
    clicked = smalti.foreground(tree, (20, 20))
    np.testing.assert_array_equal(clicked.get(), smalti.foreground(host_tree, (20, 20)))


@pytest.fixture(scope="module")
def crops():
    """Unlike in range and in noise, so that each needs settings of its own."""
    sheet = skimage.data.astronaut()
    images = np.stack([sheet[y : y + 60, 150:230] for y in range(0, 350, 70)])
    images[1] //= 3
    images[2] ^= np.random.default_rng(0).integers(0, 64, images[2].shape, np.uint8)
    images[3] = 9
    return images


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("slic", {"n_segments": 30, "tolerance": 0.15, "max_num_iter": 20}),
        ("slic", {"mask": np.zeros((60, 80))}),
        ("segment", {"n_segments": 90}),
        ("segment", {"n_regions": 5, "spacing": (1, 2), "mask": ball((60, 80), 35)}),
        ("segment", {"scale": 1, "weight": "color"}),
        ("segment", {"weight": "ward", "min_size": 150, "spacing": (0.3, 0.3)}),
        ("slic", {"region_size": 9, "min_size": 70}),
        ("segment", {"scale": 0.9, "weight": lambda graph: 9 / graph.boundary_length}),
    ],
)
@pytest.mark.parametrize("resident", [True, False], ids=["resident", "from the host in pieces"])
def test_a_batch_gives_each_image_s_own_result(cupy, crops, method, options, resident, monkeypatch):
    if resident:
        batch = process_batch(cupy.asarray(crops), method, **options)
        labels, graph, *offsets, _ = vars(batch).values()
        labels, graph, offsets = labels.get(), on_host(graph), [ends.get() for ends in offsets]
    else:
        monkeypatch.setattr(CudaBackend, "batch_size", lambda *_: 2)
        batch = process_batch(crops, method, device="cuda", **options)
        labels, graph, *offsets, _ = vars(batch).values()
    for number, image in enumerate(crops):
        alone = getattr(smalti, method)(cupy.asarray(image), **options).get()
        np.testing.assert_array_equal(labels[number], alone, strict=True)
        nodes, edges = (slice(*ends[number : number + 2]) for ends in offsets)
        arrays = (getattr(graph, name) for name in GRAPH_ARRAYS)
        rows = zip(arrays, (edges, edges, nodes, nodes, nodes), strict=True)
        expected = smalti.region_graph(alone, image, spacing=options.get("spacing"))
        assert_same_graph(smalti.RegionGraph(*(whole[part] for whole, part in rows)), expected)


@pytest.mark.parametrize("method", ["slic", "segment"])
def test_a_batch_of_mixed_kinds_matches_the_cpu_s(cupy, photo, method):
    crop = photo[:96, :96].astype(np.uint16) * 16
    images = np.array([crop, cells()[0][40:136, 40:136], crop[::-1]])
    images[2, 10:17, 10:17] = 65535
    ours = process_batch(cupy.asarray(images), method, min_size=40).labels.get()
    for found, expected in zip(
        ours, process_batch(images, method, min_size=40).labels, strict=True
    ):
        assert_valid(found)
        assert mutual_covering(found, expected) > 0.9


def test_the_shortcut_for_photographs_agrees_with_the_whole_rule(cupy, photo):
    rng, crops = np.random.default_rng(0), []
    for top, left, gain in rng.integers((0, 0, 1), (200, 200, 6), (150, 3)):
        crop = (photo[top : top + 100, left : left + 100] / 255) ** gain * 255
        crop[..., 0] = crop[::-1, :, 0] if top % 3 == 0 else crop[..., 0]
        crop = crop / 9 if left % 4 == 0 else crop
        crop[:2, :2] = 255 if left % 8 == 0 else crop[:2, :2]
        crops.append(crop)
    for images in (np.uint8(crops), np.float32(crops)[..., :1], np.float32(crops) * 9):
        given = cupy.asarray(images)
        with get_memory_backend(given) as backend:
            source = backend.pixel_source(given, make_raster((100, 100), NO_MASK, None))
            found = ImageStatistics.empty(150, images.shape[3])
            expected = find_statistics(source, np.arange(150), source.scan(found), None, None)
        is_ordinary = found.is_photograph
        assert 10 < is_ordinary.sum() < 150
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours[is_ordinary], theirs[is_ordinary])


def test_the_host_waits_a_few_times_a_batch_not_for_each_image_or_round(cupy, crops):
    if cupy.ndarray is not stand_in.Array:
        pytest.skip("only the stand-in counts waits")
    waits = []
    for copies in (1, 1, 8):  # the first call also lays out the grid
        before = stand_in.Array.waits
        process_batch(cupy.asarray(np.tile(crops, (copies, 1, 1, 1))), "segment", graphs=False)
        waits.append(stand_in.Array.waits - before)
    assert 0 < waits[1] == waits[2] <= 12


NAN = np.full((4, 4), np.nan)
GAPS = np.array([[0, 2, 2]])


@pytest.mark.parametrize(
    ("function", "arrays", "options", "message"),
    [
        (smalti.slic, [np.ones((2, 5, 6, 3))], {}, "batch"),
        (smalti.slic, [np.ones((2, 2, 2000))], {"channel_axis": -1}, "2000 channels"),
        (smalti.slic, [np.ones((0, 4))], {}, "empty"),
        (smalti.slic, [NAN], {}, "NaN"),
        (smalti.slic, [NAN], {"value_range": (0, 1)}, "NaN"),
        (smalti.slic, [GAPS], {"mask": np.ones((2, 2))}, "mask must"),
        (smalti.slic, [GAPS * 1j], {}, "real numbers"),
        (smalti.segment, [GAPS], {"n_regions": 9}, "only 3 superpixels"),
        (smalti.segment, [GAPS], {"weight": lambda graph: -graph.area[1:]}, "not negative"),
        (smalti.segment, [GAPS], {"weight": lambda graph: graph.area}, "one number per edge"),
        (smalti.region_graph, [GAPS * 10**12], {}, "relabel"),
        (smalti.region_graph, [GAPS - 2], {}, "-1 or more"),
        (smalti.region_graph, [NAN], {}, "integers"),
        (smalti.region_graph, [np.zeros((4, 4), int), NAN], {}, "NaN"),
        (smalti.region_graph, [np.zeros((4, 5), int), NAN], {}, "does not match"),
        (smalti.reduce_regions, [GAPS * 10**12, GAPS], {}, "relabel"),
        (smalti.paint, [GAPS, np.ones(2)], {}, "one row per label"),
        (smalti.draw_mosaic, [GAPS, GAPS], {}, "copy it to the host"),
        (process_batch, [GAPS], {"method": "slic"}, "height, width"),
        (process_batch, [GAPS[None]], {"method": "slic", "scale": 1}, "scale"),
        (process_batch, [GAPS[None]], {"method": "segment", "n_regions": 9}, "only 3"),
        (process_batch, [GAPS[None]], {"method": "slic", "device": "cpu"}, "data is on 'cuda:0'"),
    ],
)
def test_what_the_gpu_cannot_take_is_named(cupy, function, arrays, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(*map(cupy.asarray, arrays), **options)


def test_a_masked_array_does_not_lose_its_mask_on_the_way(cupy):
    with pytest.raises(TypeError, match="masked array"):
        process_batch(np.ma.masked_equal(GAPS[None], 2), "slic", device="cuda")
