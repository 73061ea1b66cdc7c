"""The weight "boundary", from a map alone to its cells."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import find_boundaries

import smalti
from smalti import metrics
from tests.checks import assert_valid, ball
from tests.lazy import da


def voronoi(shape, count, seed=0):
    points = np.zeros(shape, int)
    points.flat[np.random.default_rng(seed).choice(points.size, count, replace=False)] = range(
        1, count + 1
    )
    nearest = ndimage.distance_transform_edt(points == 0, return_indices=True)[1]
    return points[tuple(nearest)]


def membranes(cells, peak=1.0, noise=0.1):
    thick = ndimage.gaussian_filter(find_boundaries(cells).astype(np.float32), 0.5)
    return (peak * thick + np.random.default_rng(1).normal(0, noise, cells.shape)).clip(0, 1)


def affinities_of(cells):
    return np.stack([cells == np.roll(cells, 1, axis) for axis in range(cells.ndim)])


@pytest.mark.parametrize("thickness", [1, 2, 7])
@pytest.mark.parametrize("noise", [0, 0.1])
def test_two_cells_and_a_membrane(thickness, noise):
    values = np.random.default_rng(0).normal(0, noise, (60, 80))
    values[:, 37 : 37 + thickness] += 0.9
    labels = smalti.segment(values.clip(0, 1), weight="boundary")
    assert labels.max() == 1 and not labels[:, :37].any() and labels[:, 37 + thickness :].all()


@pytest.mark.parametrize("shape", [(120, 150), (30, 40, 50)])
@pytest.mark.parametrize("peak", [0.75, 1.0])
def test_the_default_cut_finds_the_cells(shape, peak):
    cells = voronoi(shape, 15)
    labels = smalti.segment(boundary=membranes(cells, peak))
    assert_valid(labels)
    assert metrics.instance_f1(labels + 1, cells) > 0.9


@pytest.mark.parametrize("shape", [(120, 150), (30, 40, 50)])
def test_affinities_need_no_image(shape):
    cells = voronoi(shape, 12)
    labels = smalti.segment(affinities=affinities_of(cells).astype(np.float32))
    assert metrics.instance_f1(labels + 1, cells) == 1


def test_units_and_cuts_agree():
    values = np.rint(255 * membranes(voronoi((80, 90), 9))).astype(np.uint8)
    tree = smalti.hierarchy(values, weight="boundary")
    assert np.all(np.diff(tree.heights) >= 0) and 0 <= tree.heights[0] <= tree.heights[-1] <= 1
    np.testing.assert_array_equal(tree.cut(), smalti.segment(boundary=values))
    nine = smalti.segment(values, weight="boundary", n_regions=9)
    np.testing.assert_array_equal(tree.cut(n_regions=9), nine)
    for scale in (1e-3, 1):
        other = smalti.segment(values * np.float32(scale), weight="boundary", n_regions=9)
        assert metrics.instance_f1(other + 1, nine + 1) > 0.85


def test_a_grid_still_starts_from_slic():
    values = membranes(voronoi((80, 90), 9))
    assert 30 < smalti.hierarchy(values, weight="boundary", n_segments=40).n_superpixels < 50


@pytest.mark.parametrize("kind", ["map", "8-bit", "affinities"])
@pytest.mark.parametrize(("shape", "chunks"), [((70, 90), (25, 33)), ((21, 30, 40), (8, 30, 17))])
def test_chunks_and_masked_values_change_nothing(kind, shape, chunks):
    cells, inside = voronoi(shape, 10), ball(shape, max(shape) // 2)
    name, values = "boundary", membranes(cells)
    if kind == "8-bit":
        values = (values * 255).astype(np.uint8)
    elif kind == "affinities":
        name, chunks = kind, (1, *chunks)
        values = 0.8 * affinities_of(cells) + 0.2 * np.random.default_rng(0).random(
            (len(shape), *shape)
        )
    options = {"mask": inside, "spacing": (3, 1, 1)[-len(shape) :], "min_size": 4}
    expected = smalti.segment(**{name: values}, **options)
    assert expected.max() > 3
    values = np.where(inside, values, 255 if kind == "8-bit" else np.nan).astype(values.dtype)
    lazy = smalti.segment(**{name: da.from_array(values, chunks)}, **options)
    np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


def test_neurons(data_folder):
    path = data_folder / "microscopy/em_volume.npz"
    if not path.exists():
        pytest.skip("needs the EM volume")
    with np.load(path) as volume:
        tree, truth = smalti.hierarchy(boundary=volume["boundary"]), volume["truth"]
    default, best = (
        metrics.variation_of_information(tree.cut(scale=scale), truth, ignore_labels=0)
        for scale in (None, 0.8)
    )
    assert default <= 0.40 and best <= 0.25
