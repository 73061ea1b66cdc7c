"""`segment_objects` on generated scenes, in memory and in tiles, and on real nuclei."""

import numpy as np
import pytest
import skimage.data
from scipy import ndimage
from skimage.color import rgb_from_hdx, rgb_from_hed

import smalti
from benchmarks.tools.fit_objects import KINDS, nuclei
from smalti import metrics
from tests.lazy import da

Y, X = np.mgrid[-1:1:200j, -1:1:220j]


def balls(shape=X.shape, count=25, diameter=22, apart=0.95, spacing=(1, 1)):
    """A noisy image of balls, of which some touch, and their labels from 1."""
    rng = np.random.default_rng(0)
    centers = []
    for center in rng.uniform(6, np.multiply(shape, spacing) - 6, (30 * count, len(shape))):
        if all(np.linalg.norm(center - other) > apart * diameter for other in centers):
            centers.append(center)
        if len(centers) == count:
            break
    points = np.moveaxis(np.indices(shape), 0, -1) * spacing
    distances = np.array([np.linalg.norm(points - center, axis=-1) for center in centers])
    truth = np.where(distances.min(axis=0) < diameter / 2, distances.argmin(axis=0) + 1, 0)
    brightness = np.append(0, rng.uniform(0.7, 1.3, count))
    image = ndimage.gaussian_filter(brightness[truth], 0.7 / np.array(spacing))
    return image + rng.normal(0, 0.05, shape), truth


IMAGE, TRUTH = balls()


def assert_finds(labels, truth, overlap=0.7):
    assert metrics.instance_f1(labels, truth, threshold=overlap) == 1
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, smalti.connected_components(labels, background=None))


def with_specks(image):
    specks = np.zeros(image.shape)
    specks[::37, ::41] = 4
    return image + ndimage.maximum_filter(specks, 3)


CHANGES = {
    "none": lambda image: image,
    "sloping light": lambda image: image + 2 * X + Y,
    "vignetting": lambda image: (image + 1) * np.exp(-0.4 * (X**2 + Y**2)),
    "very bright objects": lambda image: image + 50 * np.isin(TRUTH, [3, 11]),
    "specks": with_specks,
    "noise": lambda image: image + np.random.default_rng(1).normal(0, 0.3, image.shape),
    "uint8": lambda image: (100 * image + 40).astype(np.uint8),
    "offset": lambda image: image + 1e9,
    "huge": lambda image: image * 1e200,
    "two channels": lambda image: np.dstack([image, 0 * image]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_finds_every_object(change):
    # Something very bright takes a rim from an object that it touches.
    overlap = 0.5 if change in ("very bright objects", "specks") else 0.7
    assert_finds(smalti.segment_objects(CHANGES[change](IMAGE), 22), TRUTH, overlap)


@pytest.mark.parametrize("diameter", [9, 60])
def test_any_diameter(diameter):
    image, truth = balls((6 * diameter, 7 * diameter), 14, diameter)
    assert_finds(smalti.segment_objects(image, diameter), truth)


def test_a_crowd_with_gaps_and_hollows():
    image, truth = balls(count=100)
    assert metrics.instance_f1(smalti.segment_objects(image, 22), truth) > 0.95
    hollows = ndimage.distance_transform_edt(TRUTH == 5) > 6
    assert_finds(smalti.segment_objects(IMAGE * ~hollows, 22), TRUTH)


@pytest.mark.parametrize("diameter", [10, 22, 45])
def test_an_empty_field_has_no_objects(diameter):
    rng = np.random.default_rng(2)
    noise = rng.standard_normal(X.shape)
    fields = [
        noise,
        np.ones(X.shape),
        ndimage.gaussian_filter(noise, 1),
        rng.poisson(0.5, X.shape).astype(float),
        noise + 50 * X,
        noise + 30 * np.exp(-(X**2) - Y**2),
        noise + 500 * (rng.random(X.shape) < 0.002),
    ]
    assert [smalti.segment_objects(field, diameter).max() for field in fields] == [-1] * 7


@pytest.mark.parametrize(
    ("stain", "vector", "other"),
    [
        ("hematoxylin", rgb_from_hed[0], rgb_from_hed[1]),
        ("eosin", rgb_from_hed[1], rgb_from_hed[0]),
        ("dab", rgb_from_hdx[1], rgb_from_hdx[0]),
    ],
)
def test_a_stain_is_told_from_another(stain, vector, other):
    density = IMAGE[..., None] * vector + IMAGE[::-1, :, None] * other / 2
    image = (200 * np.exp(-density)).clip(0, 255).astype(np.uint8)
    assert_finds(smalti.segment_objects(image, 22, stain=stain), TRUTH)


def test_what_is_masked_has_no_effect():
    mask = (X < 0.3) | (TRUTH > 0)
    mask[np.isin(TRUTH, TRUTH[X >= 0.3]) & (TRUTH > 0)] = False
    labels = smalti.segment_objects(np.where(mask, IMAGE, np.nan), 22, mask=mask)
    assert_finds(labels, TRUTH * mask)
    hidden = np.ma.MaskedArray(np.where(mask, IMAGE, 1e9), ~mask)
    np.testing.assert_array_equal(smalti.segment_objects(hidden, 22), labels)
    assert smalti.segment_objects(IMAGE, 22, mask=mask & False).max() == -1


def test_a_volume_takes_its_spacing():
    image, truth = balls((12, 60, 70), 10, 16, spacing=(3, 1, 1))
    labels = smalti.segment_objects(image, 16, spacing=(3, 1, 1), channel_axis=None)
    assert_finds(labels, truth)
    picture = smalti.Picture(image[..., None], spacing=(0.75, 0.25, 0.25))
    np.testing.assert_array_equal(smalti.segment_objects(picture, 16), labels)


def test_time_points_are_numbered_on():
    pixels = np.stack([IMAGE, 0 * IMAGE, IMAGE])[..., None]
    labels = smalti.segment_objects(smalti.Picture(pixels, is_time_series=True), 22, start_label=1)
    np.testing.assert_array_equal(labels[0], smalti.segment_objects(IMAGE, 22) + 1)
    assert labels.max(axis=(1, 2)).tolist() == [25, 0, 50]


def test_workers_change_nothing(tiny_pieces):
    labels = smalti.segment_objects(IMAGE, 22, workers=1)
    np.testing.assert_array_equal(smalti.segment_objects(IMAGE, 22, workers=3), labels)


TISSUE = skimage.data.immunohistochemistry()
LAZY = {
    "picture": (TISSUE[:, :401], (201, 157, 3), {"diameter": 20, "stain": "hematoxylin"}),
    "masked": (IMAGE, (90, 219), {"diameter": 28, "mask": X**2 + Y**2 < 1}),
    "volume": (
        balls((9, 30, 200), 12, 10, spacing=(1.7, 1, 1))[0],
        (5, 30, 77),
        {"diameter": 10, "spacing": (1.7, 1, 1), "channel_axis": None},
    ),
    "empty": (0 * IMAGE, (90, 150), {"diameter": 22}),
}


@pytest.mark.parametrize("case", LAZY)
def test_chunks_change_nothing(monkeypatch, case):
    binning = "smalti.graphseg.backends.tiled.morphology.binning"
    monkeypatch.setattr(f"{binning}.PICTURE_SIDE", 67)
    monkeypatch.setattr(f"{binning}.VOLUME_SIDE", 41)
    image, chunks, options = LAZY[case]
    labels = smalti.segment_objects(da.from_array(image, chunks), **options)
    assert isinstance(labels, da.Array)
    np.testing.assert_array_equal(labels, smalti.segment_objects(image, **options))


@pytest.mark.parametrize(("memory", "reads_again"), [(2**40, False), (1, True)])
def test_bins_are_held_only_if_they_fit_in_memory(monkeypatch, memory, reads_again):
    monkeypatch.setattr("smalti.graphseg.backends.tiled.running.usable_memory", lambda: memory)
    image, reads = balls()[0], []
    lazy = da.from_array(image, 128).map_blocks(lambda block: reads.append(1) or block)
    labels = smalti.segment_objects(lazy, 22)
    reads.clear()
    np.testing.assert_array_equal(labels, smalti.segment_objects(image, 22))
    assert bool(reads) == reads_again


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1), (2, 3), (2, 1, 30), (30, 1, 1)])
@pytest.mark.parametrize("diameter", [2, 12, 10_000])
def test_tiny_images(shape, diameter):
    image = np.arange(np.prod(shape)).reshape(shape) // 9 % 2 * 1.0
    labels = smalti.segment_objects(image, diameter, channel_axis=None)
    np.testing.assert_array_equal(labels, smalti.connected_components(labels, background=None))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (IMAGE, {"diameter": 0}, "diameter"),
        (IMAGE, {"diameter": None}, "give diameter"),
        (IMAGE, {"diameter": 22, "stain": "dapi"}, "stain"),
        (IMAGE, {"diameter": 22, "stain": "dab"}, "RGB"),
        (IMAGE * np.nan, {"diameter": 22}, "NaN"),
    ],
)
def test_bad_arguments(image, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.segment_objects(image, **options)


def test_a_gpu_array_is_refused_by_name(cupy):
    with pytest.raises(TypeError, match="segment_objects"):
        smalti.segment_objects(cupy.asarray(IMAGE), 22)


@pytest.mark.parametrize(("kind", "least"), [("u2os", 0.93), ("nih3t3", 0.94), ("histology", 0.72)])
def test_real_nuclei(data_set, kind, least):
    pairs = nuclei(data_set("nuclei").parent, kind)
    scores = [
        metrics.instance_f1(smalti.segment_objects(image, **KINDS[kind]), truth)
        for image, truth in pairs
    ]
    assert np.mean(scores) >= least


def test_glass_beside_the_tissue_changes_little(data_set):
    image, truth = nuclei(data_set("nuclei").parent, "histology")[3]
    slide = np.random.default_rng(3).integers(239, 242, (1000, 2500, 3), np.uint8)
    slide[:, :1000] = image
    labels = smalti.segment_objects(slide, **KINDS["histology"])
    assert metrics.instance_f1(labels[:, :1000], truth) > 0.7
