"""Inputs that could be read in two ways get the right reading, or an error that names the cause."""

import io

import numpy as np
import pytest
from PIL import Image

import smalti
from smalti.graphseg.backends.cpu.backend import check_host_image
from tests.checks import ball
from tests.scenes import cells, land_cover


def test_no_shared_photograph_is_taken_for_a_measurement(data_set):
    for name in ("bsds500", "msrc", "pascal"):
        for path in data_set(name).rglob("*.jpg"):
            assert check_host_image(np.asarray(Image.open(path))).is_photograph, path


@pytest.mark.parametrize("quality", [None, 90])
def test_fluorescence_as_a_microscope_exports_it_is_a_measurement(data_set, quality):
    pixels = smalti.read_image(data_set("microscopy") / "hela_cells.tif").pixels
    shown = (pixels / np.percentile(pixels, 99.8, axis=(0, 1)) * 255).clip(0, 255).astype(np.uint8)
    if quality:
        Image.fromarray(shown).save(stream := io.BytesIO(), "JPEG", quality=quality)
        shown = np.asarray(Image.open(stream))
    assert not check_host_image(shown).is_photograph


def test_a_saturated_subject_on_a_dark_ground_is_a_photograph(photo):
    shading = photo.mean(axis=2, keepdims=True) / 255 + 0.3
    colors = np.where(ball(photo.shape[:2], 90)[..., None], [190, 20, 20], [20, 50, 15])
    assert check_host_image((shading * colors).astype(np.uint8)).is_photograph


@pytest.mark.parametrize("value_range", [(0, 20_000), (7_000, 16_000), (0, 65_535)])
def test_a_range_does_not_turn_measurements_into_colors(value_range):
    bands = land_cover((120, 150))[0][..., :3] / [0.1, 0.3, 0.5]
    for image in ((bands * 8_000 + 7_500).astype(np.uint16), cells()[0]):
        found = smalti.slic(image, 60, value_range=value_range)
        expected = smalti.slic(image, 60, value_range=value_range, convert2lab=False)
        np.testing.assert_array_equal(found, expected)
        assert not check_host_image(image, value_range=value_range).is_photograph


def boundary_heights(values, **options):
    labels = np.arange(values.shape[1])[None] // 2
    return smalti.hierarchy(values, superpixels=labels, weight="boundary", **options).heights


@pytest.mark.parametrize(
    ("dtype", "low", "high", "expected"),
    [(np.uint16, 200, 60_000, 200 / 65_535), (np.uint8, 2, 255, 2 / 255), (float, 0.4, 1.5, 0.4)],
)
def test_a_boundary_value_means_the_same_in_every_crop(dtype, low, high, expected):
    values = np.array([[low] * 5 + [high] * 3], dtype)
    assert boundary_heights(values)[0] == pytest.approx(expected)
    assert boundary_heights(values[:, :4])[0] == pytest.approx(expected)


@pytest.mark.parametrize(("dtype", "peak"), [(np.uint8, 1), (np.int64, 200), (float, 200)])
def test_a_boundary_map_in_unknown_units_needs_them_only_for_a_scale(dtype, peak):
    values = np.array([[0, 0, 0, peak, peak, 0]], dtype)
    with pytest.raises(ValueError, match="stands for 1"):
        boundary_heights(values)
    np.testing.assert_allclose(boundary_heights(values, value_range=(0, peak)), [0, 1])
    found = smalti.segment(values, superpixels=[[0, 0, 1, 1, 2, 2]], weight="boundary", n_regions=2)
    assert found.tolist() == [[0, 0, 0, 0, 1, 1]]


def test_a_graph_has_no_default_cut():
    tree = smalti.agglomerate([(0, 1), (1, 2)], [0.1, 900])
    for cut in (tree.cut, tree.groups):
        with pytest.raises(ValueError, match="scale or n_regions"):
            cut()


def test_volumes_are_not_taken_for_batches(photo):
    stack = np.stack([photo[z : z + 60, :80, 0] for z in range(12)])
    halves = np.indices((4, 6, 6))[2] // 3
    for labels in (
        ball((20, 20, 20), 8).astype(int),
        halves,
        smalti.slic(stack, channel_axis=None),
    ):
        assert smalti.region_graph(labels).n_regions == labels.max() + 1


def test_swapped_arguments_are_named(photo):
    labels = smalti.slic(photo, 20)
    for image in (photo, photo[..., 0] / 255):
        for function in (smalti.region_graph, smalti.region_table, smalti.reduce_regions):
            with pytest.raises(ValueError, match="swap"):
                function(image, labels)
        with pytest.raises(ValueError, match="swap"):
            smalti.draw_boundaries(labels, image)


def test_a_batch_of_two_sizes_is_sent_to_process_collection(photo):
    with pytest.raises(ValueError, match=r"different shapes.*process_collection"):
        smalti.process_batch([photo, photo[:50]])
