"""Corrections and cuts, with no window."""

from dataclasses import replace

import numpy as np
import pytest
import skimage.measure
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from smalti.plugin.editing import part_to_detach, region_at, unused_label
from smalti.plugin.scales import CorrectedHierarchy


def discs(*centers, radius=10):
    places = np.moveaxis(np.indices((40, 70)), 0, -1)
    distances = [np.linalg.norm(places - center, axis=-1) for center in centers]
    return (np.min(distances, axis=0) <= radius).astype(np.int32)


def detached(labels, point, spacing=(1, 1), tree=None):
    part = np.zeros(labels.shape, bool)
    part[part_to_detach(labels, point, spacing, tree)] = True
    return part


def is_one_region(labels, pixels):
    return np.array_equal(labels == labels[pixels][0], pixels)


@pytest.fixture(scope="module")
def tree(photo):
    mask = np.ones((60, 80), bool)
    mask[:5, :9] = False
    return smalti.hierarchy(photo[::5, ::4].copy(), mask=mask, n_segments=60)


@pytest.mark.parametrize("scale", [0, 0.4, 1])
def test_with_no_correction_a_cut_is_the_tree_s_counted_from_1(tree, scale):
    cuts = CorrectedHierarchy(tree)
    assert np.array_equal(cuts.cut(scale, cuts.cut(0.5)), tree.cut(scale=scale) + 1)


@settings(max_examples=40)
@given(st.data())
def test_corrections_keep_their_outline_at_every_scale(tree, data):
    scales = st.floats(0, 1)
    points = st.tuples(st.integers(5, 59), st.integers(0, 79))
    cuts = CorrectedHierarchy(tree)
    labels = cuts.cut(data.draw(scales))
    pinned = []
    for tool in data.draw(st.lists(st.sampled_from(["merge", "paint", "erase"]), max_size=4)):
        point, other = data.draw(points), data.draw(points)
        before = labels.copy()
        if tool == "merge" and labels[other]:
            labels[labels == labels[other]] = labels[point]
        elif tool != "merge":
            labels[other[0]] = labels[point] if tool == "paint" else 0
        pinned = [pixels & (labels == before) for pixels in pinned]
        if (gainer := labels[labels != before][:1]).any():
            region = labels == gainer
            pinned = [*(pixels & ~region for pixels in pinned), region]
        is_empty = labels == 0

        scale = data.draw(scales)
        labels = cuts.cut(scale, labels)
        assert np.array_equal(labels == 0, is_empty)
        assert np.array_equal(np.unique(labels[~is_empty]), np.arange(1, labels.max() + 1))
        assert all(is_one_region(labels, pixels) for pixels in pinned if pixels.any())
        is_free = ~np.any([is_empty, *pinned], axis=0)
        pieces = skimage.measure.label((tree.cut(scale=scale) + 1) * is_free, connectivity=1)
        pairs = np.unique([pieces[is_free], labels[is_free]], axis=1)
        assert pairs.shape[1] == pieces.max() == len(np.unique(labels[is_free]))


def test_labels_of_another_shape_are_refused(tree):
    with pytest.raises(ValueError, match="segment it again"):
        CorrectedHierarchy(tree).cut(0.5, np.ones((80, 60), int))


def test_painting_outside_the_mask_is_kept_and_negative_labels_are_refused(tree):
    cuts = CorrectedHierarchy(tree)
    labels = cuts.cut(0.5)
    labels[0, 0] = -1
    with pytest.raises(ValueError, match="negative"):
        cuts.cut(0.2, labels)
    labels[0, 0] = 999
    assert is_one_region(cuts.cut(0.2, labels), labels == 999)


def test_everything_may_be_pinned(tree):
    cuts = CorrectedHierarchy(tree)
    merged = np.minimum(cuts.cut(0), 1)
    assert np.array_equal(cuts.cut(0.3, merged), merged)


def test_a_time_series_is_corrected_in_one_time_point(photo):
    frames = np.stack([photo[:40, :40]] * 2)
    series = smalti.hierarchy(smalti.Picture(frames, is_time_series=True), n_segments=16)
    cuts = CorrectedHierarchy(series)
    labels = cuts.cut(1)
    part = detached(labels, (1, 20, 20), tree=series)
    assert part[1, 20, 20] and not part[0].any()
    labels[part] = unused_label(labels)
    assert is_one_region(cuts.cut(0, labels), part)
    with pytest.raises(ValueError, match="one time point"):
        cuts.grow(labels)


def test_a_click_detaches_a_branch_of_the_tree():
    steps = np.repeat([[0, 1, 50, 51]], 8, axis=1).repeat(8, axis=0)
    tree = smalti.hierarchy(steps, superpixels=steps, min_size=1)
    labels = np.ones(steps.shape, int)
    assert np.array_equal(detached(labels, (3, 30), tree=tree), steps >= 50)
    assert np.array_equal(detached(1 + (steps >= 50), (3, 30), tree=tree), steps == 51)


def test_a_click_detaches_more_than_the_last_sliver():
    steps = np.repeat([[0, 9, 99]], [10, 10, 1], axis=1).repeat(4, axis=0)
    tree = smalti.hierarchy(steps, superpixels=steps, min_size=1)
    tree = replace(tree, merges=np.array([[0, 1], [1, 2]]))
    assert np.array_equal(detached(np.ones(steps.shape, int), (1, 1), tree=tree), steps == 0)


def test_with_no_tree_a_click_detaches_a_piece_or_a_lobe():
    apart = discs((20, 15), (20, 50))
    assert np.array_equal(detached(apart, (20, 50)), discs((20, 50)))
    part = detached(discs((20, 20), (20, 37)), (20, 40))
    assert (part != discs((20, 37))).sum() < 25


def test_necks_are_found_by_the_voxel_size():
    z, y, x = np.indices((9, 24, 24))
    cells = [np.sqrt((4 * (z - at)) ** 2 + (y - 12) ** 2 + (x - 12) ** 2) <= 9 for at in (2, 6)]
    part = detached((cells[0] | cells[1]).astype(int), (2, 12, 12), spacing=(2, 0.5, 0.5))
    assert np.array_equal(part[:4], cells[0][:4]) and not part[5:].any()


@pytest.mark.parametrize("slope", [0, 0.3, 1])
def test_an_ellipse_has_no_neck(slope):
    y, x = np.indices((50, 50)) - 25
    ellipse = ((x + slope * y) / 20) ** 2 + ((y - slope * x) / 8) ** 2 <= 1
    with pytest.raises(ValueError, match="no neck"):
        detached(ellipse.astype(int), (25, 25))


@pytest.mark.parametrize("point", [(0, 0), (-20, 20), (20, 70)])
def test_a_click_outside_the_regions_is_refused(point):
    with pytest.raises(ValueError, match="no region here"):
        region_at(discs((20, 20)), point)


def test_a_new_label_never_wraps_around():
    with pytest.raises(ValueError, match="wider type"):
        unused_label(np.array([255], np.uint8))


def test_scribbles_grow_into_classes_with_masked_pixels_clear(tree):
    scribbles = np.zeros((60, 80), np.int32)
    scribbles[30, 10], scribbles[30, 70] = 3, 5
    classes = CorrectedHierarchy(tree).grow(scribbles)
    assert np.array_equal(classes == 0, tree.superpixels < 0)
    assert np.unique(classes).tolist() == [0, 3, 5]
