"""Full-size outlines and soft cutouts, on pictures whose alpha is known."""

import numpy as np
import pytest
import scipy.ndimage
import skimage.data
from hypothesis import given, settings
from hypothesis import strategies as st

import smalti
from benchmarks import composites
from smalti.coseg.outline.backdrop import fit_backdrop
from smalti.coseg.outline.matting import soft_cutout
from smalti.coseg.outline.refinement import min_cover_for, refine
from smalti.coseg.outline.shapes import Pieces
from smalti.metrics import jaccard
from tests.strategies import GENERATORS, PICTURES, patches, some_image, some_mask

SHAPE = 240, 320
ROWS, COLUMNS = np.indices(SHAPE)
RED = 170, 40, 30
CLASSIC, DEEP = (min_cover_for(is_classic=one, is_steered=False) for one in (True, False))


def disk(radius, row=120, column=160):
    return np.hypot(ROWS - row, COLUMNS - column) < radius


def box(top, bottom, left, right):
    return (top <= ROWS) & (bottom > ROWS) & (left <= COLUMNS) & (right > COLUMNS)


def painted(backdrop, *layers):
    picture = np.broadcast_to(backdrop, (*SHAPE, 3)).astype(np.uint8)
    for where, color in layers:
        picture[where] = color
    return picture


def outline_of(picture, rough, min_cover=CLASSIC, inside=None, workers=1):
    scores = np.where(rough, np.float32(0.85), np.float32(0.15))
    return refine(
        picture, scores if inside is None else scores * inside, inside, min_cover, workers
    )


def mask_of(*arguments, **options):
    return outline_of(*arguments, **options).scores > 0.5


@pytest.fixture(scope="module")
def grass():
    return skimage.data.grass()[: SHAPE[0], : SHAPE[1], None] * (0.4, 0.8, 0.3)


@pytest.fixture(scope="module")
def animals(photo):
    rng = np.random.default_rng(3)
    return [composites.furry(rng, photo[::step], SHAPE, hairs=80) for step in (1, -1, 2)]


@pytest.mark.parametrize("backdrop", ["white", "color", "noisy", "shaded"])
def test_studio_cutouts_have_hair_and_no_fringe(animals, backdrop):
    rng = np.random.default_rng(0)
    pictures = [composites.composed(rng, truth, backdrop) for truth in animals]
    result = smalti.cosegment(pictures, features="classic")
    for mask, cutout, truth in zip(result.masks, result.cutouts, animals, strict=True):
        assert mask.dtype == bool and jaccard(mask, truth[..., 3] > 127) > 0.97
        np.testing.assert_array_equal(cutout[..., 3] > 127, mask)
        assert composites.psnr_on_black(cutout, truth) > 35
        assert not cutout[cutout[..., 3] == 0].any()


@pytest.mark.parametrize("backdrop", composites.BACKDROPS)
def test_a_plain_backdrop_is_recognized(animals, backdrop):
    picture = composites.composed(np.random.default_rng(1), animals[0], backdrop)
    assert fit_backdrop(picture, animals[0][..., 3] == 0)


def test_a_scene_is_no_backdrop(photo, grass):
    for picture in (photo, painted(grass)):
        assert fit_backdrop(picture, np.ones(picture.shape[:2], bool)) is None


def test_a_backdrop_keeps_thin_parts_and_true_holes_but_not_other_things():
    truth = (disk(60) & ~disk(20)) | box(119, 121, 200, 310)
    picture = painted(255, (truth, RED), (disk(15, 30, 30), RED))
    np.testing.assert_array_equal(mask_of(picture, disk(55)), truth)


def test_the_white_of_an_eye_is_no_hole():
    picture = painted(255, (disk(70), RED), (disk(12), 255), (disk(5), 0))
    np.testing.assert_array_equal(mask_of(picture, disk(70) & ~disk(12)), disk(70))


def test_a_highlight_is_no_hole():
    glare = (1.3 - np.hypot(ROWS - 120, COLUMNS - 160) / 40).clip(0, 1)[..., None]
    picture = np.where(disk(70)[..., None], glare * 255 + (1 - glare) * RED, 255).astype(np.uint8)
    np.testing.assert_array_equal(mask_of(picture, disk(70)), disk(70))


def test_a_pale_object_keeps_its_true_hole():
    ring = disk(70) & ~disk(20)
    assert jaccard(mask_of(painted(255, (ring, (250, 240, 225))), disk(70)), ring) > 0.99


def test_an_off_white_label_is_no_hole():
    picture = painted(255, (disk(70), RED), (box(100, 140, 130, 190), 253))
    np.testing.assert_array_equal(mask_of(picture, disk(70)), disk(70))


def test_a_speck_is_a_glint_unless_a_gap_is_near():
    glint, pinhole = box(119, 121, 159, 161), box(119, 121, 220, 222)
    picture = painted(255, (disk(70), RED), (glint | pinhole, 255))
    np.testing.assert_array_equal(mask_of(picture, disk(70)), disk(70) & ~pinhole)


def test_a_pale_part_is_kept():
    picture = painted(255, (box(90, 150, 160, 290), (240, 244, 240)), (disk(60), RED))
    assert jaccard(mask_of(picture, disk(60)), disk(60) | box(90, 150, 160, 290)) > 0.98


def test_a_soft_shadow_is_left_out():
    rgba = np.dstack([painted(RED), disk(70) * np.uint8(255)])
    picture = composites.composed(np.random.default_rng(0), rgba, "shadow")
    assert jaccard(mask_of(picture, disk(70)), disk(70)) > 0.98


@pytest.mark.parametrize("backdrop", ["white", "shaded", np.full((2, 2, 3), 8, np.uint8)])
def test_a_fading_reflection_is_left_out(backdrop):
    can = box(30, 170, 110, 210) | (np.hypot(3 * (ROWS - 170), COLUMNS - 159.5) < 50)
    rgba = np.dstack([painted(RED, (box(90, 130, 0, 320), (60, 90, 200))), can * np.uint8(255)])
    both, alpha = composites.reflected(rgba, by_column=True)
    picture = composites.composed(np.random.default_rng(0), both, backdrop)
    assert jaccard(mask_of(picture, both[..., 3] > 40), alpha > 127) > 0.99


def test_a_paler_lower_half_is_no_reflection():
    pill = box(40, 200, 120, 200)
    picture = painted(255, (pill, 20), (pill & (ROWS >= 120), 180))
    assert jaccard(mask_of(picture, pill), pill) > 0.99


def test_examples_can_choose_one_of_two_things_that_touch():
    rider, horse = disk(40, 70), box(105, 190, 70, 250)
    picture = painted(255, (horse, (60, 50, 120)), (rider, RED))
    steered = min_cover_for(is_classic=True, is_steered=True)
    assert jaccard(mask_of(picture, rider, steered), rider) > 0.95
    assert jaccard(mask_of(picture, rider, DEEP), rider) > 0.95
    assert jaccard(mask_of(picture, rider, CLASSIC), rider | horse) > 0.99


def test_an_object_like_its_backdrop_keeps_its_rough_mask():
    picture = painted(255, (disk(70), 254), (disk(15), RED))
    assert jaccard(mask_of(picture, disk(70), DEEP), disk(70)) > 0.9


def test_a_photograph_s_outline_moves_to_the_edge(grass):
    truth = disk(60) | box(117, 123, 160, 226)
    assert jaccard(mask_of(painted(grass, (truth, RED)), disk(60, 123, 158)), truth) > 0.99


def test_in_a_photograph_only_holes_that_show_the_background_stay(grass):
    eye, gap = disk(8, 100, 140), disk(8, 140, 195)
    picture = painted(grass, (disk(70) & ~gap, RED), (eye, (240, 240, 250)))
    mask = mask_of(picture, disk(70) & ~eye & ~gap)
    assert mask[eye].all() and mask[gap].mean() < 0.1


def test_a_picture_that_was_cut_out_stays_as_it_is(animals):
    truth = animals[0] * (animals[0][..., 3:] > 0)
    rgb, opacity = truth[..., :3], truth[..., 3]
    rough = scipy.ndimage.binary_erosion(opacity > 127, iterations=3)
    cutout = soft_cutout(rgb, outline_of(rgb, rough, inside=opacity > 0).trimap, opacity, 1)
    assert (cutout == truth).all(axis=2).mean() > 0.9995


def test_matting_on_a_photograph_halves_a_hard_mask_s_errors(animals):
    truth = animals[0]
    picture = composites.composed(None, truth, skimage.data.coffee())
    trimap, mask = composites.trimap_of(truth[..., 3], 2), truth[..., 3:] > 127
    hard = np.dstack([picture, np.full(SHAPE, 255)]) * mask
    soft = soft_cutout(picture, trimap, None, 1)
    assert composites.errors(soft, truth, trimap)[1] < composites.errors(hard, truth, trimap)[1] / 2
    np.testing.assert_array_equal(soft[trimap != 128], hard[trimap != 128])


@pytest.mark.parametrize("backdrop", ["shadow", "photograph"])
def test_threads_change_nothing(animals, photo, backdrop, request):
    behind = photo if backdrop == "photograph" else backdrop
    picture = composites.composed(np.random.default_rng(0), animals[0], behind)

    def cutout(workers):
        trimap = outline_of(picture, animals[0][..., 3] > 127, workers=workers).trimap
        return soft_cutout(picture, trimap, None, workers)

    expected = cutout(1)
    request.getfixturevalue("tiny_pieces")
    np.testing.assert_array_equal(cutout(3), expected)


@settings(max_examples=200)
@given(GENERATORS, PICTURES, st.booleans(), st.booleans(), st.sampled_from([CLASSIC, DEEP, 1.0]))
def test_any_picture_gets_a_valid_outline_and_cutout(rng, shape, is_plain, is_opaque, min_cover):
    shape = shape[1:] if rng.random() < 0.5 else shape[:0:-1]
    rgb, scores = some_image(rng, shape, 3, np.uint8), patches(rng, shape, 4) / 3
    if is_plain:
        rgb[(scores < 0.5) & some_mask(rng, shape)] = rng.choice([0, 200, 255])
    opacity = some_mask(rng, shape) * rng.integers(1, 256, shape, np.uint8)
    inside, opacity = (None, None) if is_opaque else (opacity > 0, opacity)
    scores = (scores if is_opaque else scores * inside).astype(np.float32)
    given_rgb, given_scores = rgb.copy(), scores.copy()
    outline = refine(rgb, scores, inside, min_cover, 1)
    alpha = soft_cutout(rgb, outline.trimap, opacity, 1)[..., 3]
    assert outline.scores.dtype == np.float32
    assert 0 <= outline.scores.min() <= outline.scores.max() <= 1
    if is_opaque:
        np.testing.assert_array_equal(alpha > 127, outline.scores > 0.5)
    else:
        assert (alpha <= opacity).all() and not outline.scores[~inside].any()
    assert (rgb == given_rgb).all() and (scores == given_scores).all()


@given(GENERATORS, PICTURES)
def test_pieces_are_scipy_s_components(rng, shape):
    mask, flags = (patches(rng, shape[1:], rng.integers(1, 4)) > 0 for _ in range(2))
    pieces, (labels, count) = Pieces(mask, 1), scipy.ndimage.label(mask)
    masks, chosen = labels == np.arange(1, count + 1)[:, None, None], rng.random(count) < 0.5
    np.testing.assert_array_equal(pieces.areas, masks.sum(axis=(1, 2)))
    np.testing.assert_array_equal(pieces.count(flags), (masks & flags).sum(axis=(1, 2)))
    np.testing.assert_array_equal(
        pieces.enclosed(), masks[:, 1:-1, 1:-1].sum((1, 2)) == pieces.areas
    )
    np.testing.assert_array_equal(pieces.where(chosen), masks[chosen].any(axis=0))


def test_shapes_that_differ_are_refused():
    picture = painted(255)
    with pytest.raises(ValueError, match="trimap has shape"):
        soft_cutout(picture, np.zeros((9, 9), np.uint8), None, 1)
    with pytest.raises(ValueError, match="scores has shape"):
        refine(picture, np.zeros((9, 9), np.float32), None, CLASSIC, 1)
