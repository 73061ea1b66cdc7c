import numpy as np
import pytest
import skimage.metrics
import sklearn.metrics
from hypothesis import given, settings

import smalti
from smalti import metrics
from tests.reference import metrics as reference
from tests.strategies import GENERATORS, RASTERS, patches, some_labels


@settings(max_examples=60)
@pytest.mark.parametrize(
    "name", ["covering", "achievable_accuracy", "undersegmentation_error", "boundary_recall"]
)
@given(GENERATORS, RASTERS)
def test_against_reference(tiny_pieces, name, rng, shape):
    labels, truths = some_labels(rng, shape), [patches(rng, shape, n) * 10**n - 1 for n in (3, 12)]
    for truth in truths:
        truth[tuple(np.argwhere(labels >= 0)[0])] = 0
    expected = [getattr(reference, name)(labels, truth) for truth in truths]
    assert getattr(metrics, name)(labels, truths[0]) == pytest.approx(expected[0])
    for many in (truths, np.stack(truths)):
        assert getattr(metrics, name)(labels, many) == pytest.approx(np.mean(expected))


@given(GENERATORS, RASTERS)
def test_against_scikit_image_and_scikit_learn(tiny_pieces, rng, shape):
    labels, truth = patches(rng, shape, 500), patches(rng, shape, 4)
    assert metrics.rand_index(labels, truth) == pytest.approx(
        sklearn.metrics.rand_score(truth.ravel(), labels.ravel())
    )
    expected = skimage.metrics.variation_of_information(labels, truth).sum()
    assert metrics.variation_of_information(labels, truth) == pytest.approx(expected, abs=1e-9)
    masks = labels > 200, np.uint8(255) * (truth > 1)
    flat = masks[0].ravel(), masks[1].ravel() > 0
    assert metrics.jaccard(*masks) == pytest.approx(
        sklearn.metrics.jaccard_score(*flat, zero_division=1)
    )
    assert metrics.pixel_accuracy(*masks) == pytest.approx(sklearn.metrics.accuracy_score(*flat))


@given(GENERATORS, RASTERS)
def test_split_merge_and_rand_error_are_scikit_images(rng, shape):
    labels, truth = patches(rng, shape, 9), patches(rng, shape, 4)
    expected = skimage.metrics.variation_of_information(truth, labels)
    assert metrics.split_and_merge(labels, truth) == pytest.approx(expected, abs=1e-9)
    if np.count_nonzero(truth) > 4:  # so some pair is joined
        error = skimage.metrics.adapted_rand_error
        with np.errstate(invalid="ignore"):
            expected = error(truth, labels)[0]
        assert metrics.adapted_rand_error(labels, truth, ignore_labels=0) == pytest.approx(expected)


def test_rand_error_without_a_joined_pair():
    assert metrics.adapted_rand_error([[0, 1]], [[4, 3]]) == 0


@pytest.mark.parametrize("unlabeled", [np.uint8(255), np.uint64(2**63 + 1), np.int16(0)])
@pytest.mark.parametrize(
    "score",
    [
        metrics.achievable_accuracy,
        metrics.adapted_rand_error,
        metrics.boundary_recall,
        metrics.covering,
        metrics.rand_index,
        metrics.split_and_merge,
        metrics.undersegmentation_error,
        metrics.variation_of_information,
        lambda labels, truth, **rest: metrics.evaluate([[labels]], [truth], **rest).covering.fixed,
    ],
)
def test_ignored_labels_count_as_negative_ones(score, unlabeled):
    labels, truth = np.random.default_rng(0).integers(0, 5, (2, 9, 9))
    marked = np.where(truth == 0, unlabeled, truth.astype(unlabeled.dtype))
    expected = pytest.approx(score(labels, truth - 1))
    assert score(labels, marked, ignore_labels=unlabeled) == expected
    assert score(labels, marked, ignore_labels=[unlabeled, 99]) == expected


@given(GENERATORS, RASTERS)
def test_instance_f1_against_reference(rng, shape):
    truth = patches(rng, shape, 6)
    labels = np.where(rng.random(shape) < rng.random(), truth, patches(rng, shape, 8))
    labels.flat[0] = 0
    for threshold in (0, 0.2, 0.5, 1):
        expected = pytest.approx(reference.instance_f1(labels, truth, threshold))
        assert metrics.instance_f1(labels, truth * 10**12, threshold=threshold) == expected
        assert metrics.instance_f1(labels - 1, [truth, truth], threshold=threshold) == expected


def test_instance_f1_backgrounds():
    labels, truth = np.array([[0, 0, 1, 1, 2, 2]]), np.array([[0, 0, 1, 1, 1, 1]])
    assert metrics.instance_f1(labels, truth) == pytest.approx(2 / 3)  # one half matches, not both
    assert metrics.instance_f1(labels, truth, background=None) == pytest.approx(4 / 5)
    assert metrics.instance_f1(labels, truth, background=1) == pytest.approx(2 / 3)
    assert metrics.instance_f1(labels, [[0, 0, 1, 1, -1, -1]], ignore_labels=-1) == 1
    assert metrics.instance_f1(labels * 0 - 1, truth * 0) == 1
    assert metrics.instance_f1(labels * 0 - 1, truth) == 0
    assert metrics.instance_f1(labels > 0, truth > 0) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 50}, "threshold"),
        ({"background": "black"}, "background"),
        ({"background": 0.5}, "background"),
        ({"ignore_labels": "0"}, "ignore_labels"),
        ({"ignore_labels": [0, 1]}, "no pixel"),
    ],
)
def test_instance_f1_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        metrics.instance_f1([[0, 1]], [[0, 1]], **options)


def test_more_pairs_than_the_table_holds():
    labels = np.arange(300 * 300).reshape(300, 300)
    assert metrics.covering(labels, labels // 4) == pytest.approx(0.25)


def test_best_scales_follow_the_bsds_benchmark():
    halves, whole = np.array([[0, 0, 1, 1]]), np.zeros((1, 4), int)
    scores = metrics.evaluate([[halves, whole]] * 2, [[halves] * 3, [whole]])
    assert scores.covering.by_scale.tolist() == [(3 + 0.5) / 4, (1.5 + 1) / 4]
    assert scores.covering[:2] == (0.875, 1)
    assert scores.rand_index[:2] == pytest.approx((2 / 3, 1))
    assert scores.variation_of_information[:2] == (0.5, 0)


def test_a_hierarchy_scores_as_its_cuts_do(photo):
    tree, truth, scales = smalti.hierarchy(photo), photo[..., 0] // 64, (0, 0.3, 0.6, 1)
    by_cuts = metrics.evaluate([[tree.cut(scale=scale) for scale in scales]], [truth])
    for one, other in zip(metrics.evaluate([tree], [truth], scales=scales), by_cuts, strict=True):
        np.testing.assert_allclose(one.by_scale, other.by_scale)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.covering([[0, 1]], [[0, 1, 2]]), "shape"),
        (lambda: metrics.covering([[0, -1]], [[-1, 0]]), "in common"),
        (lambda: metrics.covering([[0.5]], [[0]]), "integers"),
        (lambda: metrics.covering([[0]], 3), "truth"),
        (lambda: metrics.jaccard([[0.2]], [[1]]), "threshold"),
        (lambda: metrics.jaccard([[1]], [[1, 0]]), "shape"),
        (lambda: metrics.evaluate([], []), "empty"),
        (lambda: metrics.evaluate([[[[0]]]] * 2, [[[0]]]), "every image"),
        (lambda: metrics.evaluate([[]], [[[0]]]), "scales"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
