import numpy as np
import pytest
from PIL import Image

import smalti
from benchmarks.data import collection
from smalti.coseg.examples import check_example
from tests.graphseg.coseg.scenes import center_of, fish_beside_disks, fish_then_disks, jaccards

pytestmark = pytest.mark.usefixtures("one_pass_each")

PICTURES, FISH, DISKS = fish_beside_disks(4)


@pytest.mark.parametrize("truths", [FISH, DISKS], ids=["fish", "disks"])
def test_a_mask_chooses_the_object(features, truths):
    result = smalti.cosegment(PICTURES, examples={0: truths[0]}, features=features)
    np.testing.assert_array_equal(result.masks[0], truths[0])
    assert jaccards(result.masks, truths).min() > 0.85


@pytest.mark.parametrize(
    ("marks", "truths"),
    [
        ([center_of(DISKS[-1])], DISKS),
        ({"for": [center_of(FISH[-1])], "against": [center_of(DISKS[-1])]}, FISH),
        ({"against": DISKS[-1]}, FISH),
    ],
    ids=["for", "both", "against"],
)
def test_clicks_and_strokes_choose_the_object(features, marks, truths):
    result = smalti.cosegment(PICTURES, examples={-1: marks}, features=features)
    assert jaccards(result.masks, truths).mean() > 0.8


@pytest.mark.parametrize("is_empty", [False, True], ids=["a disk", "no fish"])
def test_the_kind_that_is_not_chosen_gets_no_masks(features, is_empty):
    pictures, truths = fish_then_disks(6, 4)
    marks = {0: np.zeros_like(truths[0])} if is_empty else {6: truths[6]}
    result = smalti.cosegment(pictures, examples=marks, features=features)
    assert result.groups.tolist() == [-1] * 6 + [0] * 4
    assert jaccards(result.masks[6:], truths[6:]).min() > 0.85


def test_a_click_is_obeyed_wherever_it_lies():
    marks = {"for": [(0, 0), center_of(FISH[0])], "against": [np.add(center_of(FISH[0]), 2)]}
    mask = smalti.cosegment(PICTURES[:1], examples={0: marks}, features="classic").masks[0]
    assert all(mask[tuple(click)] == (side == "for") for side in marks for click in marks[side])


def test_opposing_clicks_on_neighboring_pixels_are_obeyed():
    marks = {"for": [(100, 100)], "against": [(100, 101)]}
    mask = smalti.cosegment(PICTURES[:1], examples={0: marks}, features="classic").masks[0]
    assert mask[100, 100] and not mask[100, 101]


def test_clicks_select_what_foreground_does():
    seeds, others = [center_of(DISKS[0])], [center_of(FISH[0])]
    marks = {"for": seeds, "against": others}
    mask = smalti.cosegment(PICTURES[:1], examples={0: marks}, features="classic").masks[0]
    tree = smalti.hierarchy(PICTURES[0], n_segments=1200)
    assert mask[smalti.foreground(tree, seeds, background=others)].all()
    assert not mask[FISH[0]].any() and jaccards([mask], DISKS[:1]) > 0.97


@pytest.mark.parametrize("fill", [False, True])
def test_a_mask_of_nothing_or_everything(fill):
    mask = np.full(FISH[0].shape, fill)
    result = smalti.cosegment(PICTURES[:3], examples={0: mask}, features="classic")
    np.testing.assert_array_equal(result.masks[0], mask)
    assert result.present[0] == fill and np.isfinite([*result.scores]).all()


@pytest.mark.parametrize("kind", ["0 and 1", "palette", "jpeg", "cutout", "dark cutout", "floats"])
def test_masks_are_read_in_their_usual_forms(kind, tmp_path):
    mask, path = FISH[0], tmp_path / ("mask.jpg" if kind == "jpeg" else "mask.png")
    levels = mask.astype(np.uint8)
    picture = Image.fromarray(
        {
            "jpeg": 255 * levels,
            "cutout": np.dstack([PICTURES[0], 255 * levels]),
            "dark cutout": np.dstack([0 * PICTURES[0], 255 * levels]),
        }.get(kind, levels)
    )
    if kind == "palette":
        picture.putpalette([0, 0, 0, 128, 0, 0])
    picture.save(path, quality=90)
    marks = check_example(0.1 + 0.8 * mask if kind == "floats" else path, mask.shape, "it")
    assert marks.is_complete and np.count_nonzero((marks.signs > 0) != mask) < 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"examples": [FISH[0]]}, "must be a dict"),
        ({"examples": {4: FISH[0]}}, "key of examples"),
        ({"examples": {"a.png": FISH[0]}}, "key of examples"),
        ({"examples": {3: FISH[3], -1: FISH[3]}}, "two entries"),
        ({"examples": {0: FISH[0].T}}, r"examples\[0\] has shape"),
        ({"examples": {0: [(240, 0)]}}, "outside"),
        ({"examples": {0: [(-1, 0)]}}, "outside"),
        ({"examples": {0: [(np.nan, 0)]}}, "NaN"),
        ({"examples": {0: [(1, 2), (3,)]}}, "clicks"),
        ({"examples": {0: None}}, r"examples\[0\]"),
        ({"examples": {0: []}}, "marks nothing"),
        ({"examples": {0: {"with": [(1, 2)]}}}, '"for" and "against"'),
        ({"examples": {0: {"for": [(1, 2)], "against": [(1, 2)]}}}, "both"),
        ({"examples": {0: FISH[0]}, "method": "recipe"}, "consensus"),
        ({"examples": {0: FISH[0]}, "n_neighbors": 0}, "n_neighbors"),
    ],
)
def test_bad_marks_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.cosegment(PICTURES, features="classic", **options)


@pytest.mark.parametrize("features", ["dinov2"], indirect=True)
def test_riders_and_not_their_horses(features, data_set):
    images, horses = collection(data_set("pascal/horse"))
    chosen = [34, 5, 33, 0, 2, 4, 6]  # the first three have riders
    height, width = horses[34].shape
    marks = {"for": [(0.2 * height, 0.47 * width)], "against": [(0.5 * height, 0.35 * width)]}
    result = smalti.cosegment([images[number] for number in chosen], examples={0: marks})
    assert result.present.tolist() == [True] * 3 + [False] * 4
    for mask, number in zip(result.masks[:3], chosen, strict=False):
        assert mask.mean() > 0.02 and mask[horses[number] > 0].mean() < 0.25
