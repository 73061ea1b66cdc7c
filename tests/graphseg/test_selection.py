import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from benchmarks import clicks
from smalti.graphseg.selection.superpixels import Branches, joining_heights
from tests.checks import ball
from tests.strategies import GENERATORS, RASTERS, some_image, some_mask


@pytest.fixture(scope="module", params=["picture", "no picture"])
def scene(request):
    """Sky over grass, with a two-colored ball and, apart from it, a box."""
    parts = np.zeros((150, 220), int)
    parts[90:] = 1
    parts[ball(parts.shape, 35)] = 2
    parts[ball(parts.shape, 35) & (np.arange(220) > 110)] = 3
    parts[20:50, 15:50] = 4
    colors = np.array(
        [[120, 170, 250], [40, 140, 50], [220, 30, 30], [230, 90, 30], [250, 240, 40]]
    )
    tree = smalti.hierarchy(colors[parts] + np.random.default_rng(0).normal(0, 4, (150, 220, 3)))
    return parts, tree if request.param == "picture" else replace(tree, picture=None)


def test_foreground_from_the_border(scene):
    parts, tree = scene
    np.testing.assert_array_equal(smalti.foreground(tree), parts >= 2)


def test_foreground_from_seeds(scene):
    parts, tree = scene
    np.testing.assert_array_equal(smalti.foreground(tree, (75, 95)), (parts == 2) | (parts == 3))
    np.testing.assert_array_equal(
        smalti.foreground(tree, [(140, 10)], background=[(5, 200), (75, 95)]), parts == 1
    )
    np.testing.assert_array_equal(
        smalti.foreground(tree, background=[(35, 30)]), (parts == 2) | (parts == 3)
    )


def test_a_click_on_the_sky_leaves_the_grass_in_the_background(scene):
    parts, tree = scene
    np.testing.assert_array_equal(smalti.foreground(tree, background=[(5, 200)]), parts >= 2)
    np.testing.assert_array_equal(smalti.foreground(tree, background=[]), parts >= 2)


def test_a_box_selects_what_it_holds(scene):
    parts, tree = scene
    np.testing.assert_array_equal(smalti.foreground(tree, box=(15, 10, 55, 55)), parts == 4)
    assert not smalti.foreground(tree, (75, 95), box=(-5, 60, 400, 105))[:, 105:].any()


def test_a_seed_outside_the_box_enlarges_it(scene):
    parts, tree = scene
    mask = smalti.foreground(tree, [(35, 25), (35, 47)], box=(15, 10, 55, 44))
    assert mask[30:40, 15:50].all() and not mask[parts != 4].any()


def test_opposing_clicks_split_their_superpixel(scene):
    _, tree = scene
    mask = smalti.foreground(tree, (75, 95), background=(75, 96))
    assert mask[75, 95] and not mask[75, 96]


def check_each_click(rng, tree, count, box=None):
    """Click at random, and check that every click is obeyed and moves the mask one way."""
    points = rng.permutation(np.argwhere(tree.superpixels >= 0))[:count]
    seeds, background = [points[0]], []
    before = smalti.foreground(tree, seeds, box=box)
    for point in points[1:]:
        is_seed = tree.picture is not None and rng.random() < 0.5
        (seeds if is_seed else background).append(point)
        after = smalti.foreground(tree, seeds, background=background, box=box)
        assert (after >= before if is_seed else after <= before).all()
        assert all(after[tuple(at)] for at in seeds)
        assert not any(after[tuple(at)] for at in background)
        assert not after[tree.superpixels < 0].any()
        before = after
    return seeds, background, before


def some_tree(rng, shape, n_segments):
    image = some_image(rng, shape, 3, np.uint8)
    return smalti.hierarchy(
        image, n_segments=n_segments, mask=some_mask(rng, shape), channel_axis=-1
    )


@settings(max_examples=40)
@given(GENERATORS, RASTERS, st.integers(1, 50), st.booleans())
def test_a_background_click_only_takes_branches_away(rng, shape, n_segments, has_box):
    tree = replace(some_tree(rng, shape, n_segments), picture=None)
    check_each_click(
        rng, tree, 5, (*[0] * len(shape), *rng.integers(1, 20, len(shape))) if has_box else None
    )
    unseeded = smalti.foreground(tree, background=np.argwhere(tree.superpixels >= 0)[:1])
    assert (unseeded <= smalti.foreground(tree)).all()


@pytest.mark.parametrize(("shape", "n_segments"), [((1, 1), 1), ((2, 300), 9), ((23, 17), 40)])
def test_clicks_are_obeyed_in_odd_masked_pictures(shape, n_segments):
    rng = np.random.default_rng(0)
    check_each_click(rng, some_tree(rng, shape, n_segments), 6)


@pytest.fixture(scope="module")
def coffee():
    return smalti.hierarchy(skimage.data.coffee())


@pytest.mark.parametrize("box", [None, (20, 150, 310, 420), (220, 330, 290, 400)])
def test_a_seed_only_adds_and_the_answer_depends_on_no_earlier_call(coffee, box):
    seeds, background, mask = check_each_click(np.random.default_rng(0), coffee, 12, box)
    loaded = pickle.loads(pickle.dumps(coffee))
    afresh = smalti.foreground(loaded, seeds, background=background, box=box)
    np.testing.assert_array_equal(afresh, mask)


def test_features_say_whether_two_parts_are_one_object():
    rng, parts = np.random.default_rng(0), np.pad(np.repeat([[1, 2]], 40, 1).repeat(70, 0), 30)
    colors = np.array([(90, 130, 80), (170, 110, 70), (120, 110, 110)])
    image = (colors[parts] + rng.normal(0, 10, (*parts.shape, 3))).astype(np.uint8)
    tree, tokens = smalti.hierarchy(image, n_segments=1200), rng.normal(size=(3, 384))
    shares = smalti.reduce_regions(tree.superpixels, np.eye(3)[parts])
    noise, taken = rng.normal(0, 0.5, (tree.n_superpixels, 384)), []
    for kinds in [0, 1, 1], [0, 1, 0]:
        tree = replace(tree, features=shares @ tokens[kinds] + noise)
        taken.append(smalti.foreground(tree, (65, 55))[parts == 2].mean())
    assert taken[0] > 0.7 and taken[1] < 0.1, taken
    check_each_click(rng, tree, 6)


def test_a_small_box_finds_an_object_that_is_smaller_than_a_superpixel():
    truth = np.pad(ball((21, 21), 6), [(500, 479), (300, 679)])
    image = np.random.default_rng(0).normal(80, 5, truth.shape) + 60 * truth
    mask = smalti.foreground(smalti.hierarchy(image), box=(502, 302, 519, 319))
    assert smalti.metrics.jaccard(mask, truth) > 0.95


def test_the_tree_keeps_its_own_pixels_and_is_freed_with_them():
    image = np.pad(np.full((20, 30), 200, np.uint8), 20)
    tree, truth = smalti.hierarchy(image), image > 0
    image[:] = 0
    np.testing.assert_array_equal(smalti.foreground(tree, (30, 35)), truth)
    alive = weakref.ref(tree)
    del tree
    gc.collect()
    assert alive() is None


@settings(max_examples=20)
@given(GENERATORS, RASTERS, st.integers(1, 50))
def test_branches_agree_with_the_order_of_merges(rng, shape, n_segments):
    tree = some_tree(rng, shape, n_segments)
    leaves = rng.integers(tree.n_superpixels, size=60)
    pairs = np.column_stack([leaves, np.full(60, leaves[7])])
    heights, sizes = Branches(tree, leaves).from_superpixel(7)
    order = tree.merge_order(pairs)
    np.testing.assert_array_equal(heights, joining_heights(tree, pairs))
    np.testing.assert_allclose(np.exp(sizes), (order <= order[:, None]).mean(axis=1), rtol=1e-5)


def test_a_few_clicks_select_real_objects(data_set):
    examples = list(clicks.scored_examples(data_set("bsds500/objects").parents[1]))[::11]
    curves = [
        clicks.simulate(smalti.hierarchy(one.image), *one.objects, count=8) for one in examples
    ]
    assert np.mean(curves, axis=0)[-1] > 0.87 and np.diff(curves).min() > -clicks.FALL


def test_foreground_in_a_masked_volume():
    truth, inside = ball((40, 40, 40), 9), ball((40, 40, 40), 18)
    tree = smalti.hierarchy(truth, mask=inside, channel_axis=None)
    np.testing.assert_array_equal(smalti.foreground(tree), truth)
    np.testing.assert_array_equal(smalti.foreground(tree, (20, 20, 20)), truth)
    np.testing.assert_array_equal(smalti.foreground(tree, box=(9, 9, 9, 31, 31, 31)), truth)
    with pytest.raises(ValueError, match="outside the mask"):
        smalti.foreground(tree, (0, 0, 0))


def test_bad_arguments_are_named(scene):
    _, tree = scene
    for seeds in ((150, 0), (-1, 0), (1, 2, 3), (np.nan, 1)):
        with pytest.raises(ValueError, match="seeds must be points"):
            smalti.foreground(tree, seeds)
    with pytest.raises(ValueError, match=r"\(5, 5\) is in both"):
        smalti.foreground(tree, (5, 5), background=(5, 5))
    for box in (1, 2, 3), (0, 0, np.nan, 9), (50, 50, 40, 60), (150, 0, 200, 9):
        with pytest.raises(ValueError, match=r"box.*top, left, bottom, right"):
            smalti.foreground(tree, box=box)
