import numpy as np
import pytest
import skimage.data

import smalti
from benchmarks.data import collection
from smalti.cli.generated import fish_collection
from smalti.coseg.consensus import grouping
from smalti.coseg.consensus.tuning import DEEP_TUNING
from smalti.coseg.features.tokens import normalized
from tests.checks import ball
from tests.graphseg.coseg.scenes import fish_then_disks, jaccards

pytestmark = pytest.mark.usefixtures("one_pass_each")


def test_one_kind_is_one_group(features):
    result = smalti.cosegment(fish_collection(6)[0], features=features)
    np.testing.assert_array_equal(result.groups, np.zeros(6, np.int32), strict=True)
    np.testing.assert_array_equal(result.present, np.ones(6, bool), strict=True)


def test_two_kinds_are_numbered_by_size(features):
    pictures, truths = fish_then_disks(6, 4)
    result = smalti.cosegment(pictures[::-1], features=features)
    assert result.groups.tolist() == [1] * 4 + [0] * 6
    assert jaccards(result.masks, truths[::-1]).min() > 0.85


def test_a_stray_gets_no_mask_and_sways_nothing(features):
    pictures = fish_collection(6)[0]
    options = {"features": features}
    if features == "classic":
        options["dictionary"] = smalti.coseg.Dictionary.train([*pictures, skimage.data.rocket()])
    alone = smalti.cosegment(pictures, **options)
    mixed = smalti.cosegment([*pictures, skimage.data.rocket()], **options)
    assert mixed.present.tolist() == [True] * 6 + [False]
    assert (mixed.groups[6], mixed.agreement[6]) == (-1, 0)
    assert mixed.masks[6].shape == (427, 640)
    assert not (mixed.masks[6].any() or mixed.scores[6].any() or mixed.cutouts[6].any())
    np.testing.assert_array_equal(list(mixed.scores[:6]), list(alone.scores))
    assert (
        smalti.cosegment([*pictures, skimage.data.rocket()], keep_all=True, **options)
        .masks[6]
        .any()
    )


@pytest.mark.parametrize("features", ["dinov2"], indirect=True)
def test_real_kinds_and_strays(features, data_set):
    counts = {"cow": 6, "plane": 5, "car": 1}
    images = [
        image
        for name, count in counts.items()
        for image in collection(data_set(f"msrc/{name}"))[0][::4][:count]
    ]
    assert smalti.cosegment(images).groups.tolist() == [0] * 6 + [1] * 5 + [-1]


def summaries_of(kinds, noise=0.12):
    """Unit vectors around one direction for each kind."""
    rng = np.random.default_rng(0)
    vectors = normalized(np.eye(64)[kinds] + rng.normal(0, noise, (len(kinds), 64)))
    return grouping.Summaries(*[vectors.astype(np.float32)] * 2)


def test_kinds_are_found_across_chunks(monkeypatch):
    monkeypatch.setattr(grouping, "_CHUNK", 32)
    truth = np.repeat([2, 0, 1], [30, 100, 60])
    np.testing.assert_array_equal(grouping.find_kinds(summaries_of(truth), DEEP_TUNING)[0], truth)


@pytest.mark.parametrize(
    ("rejected", "left"), [([], {0, 1}), ([0], {-1, 1}), ([16], {0, 1}), ([0, 8], {0, 1})]
)
def test_only_a_typical_image_rejects_its_kind(rejected, left):
    groups = np.repeat([0, 1, 0], [8, 8, 1])  # the last is a stray
    summaries = summaries_of(np.repeat([0, 1, 2], [8, 8, 1]), noise=0.05)
    assert set(grouping.without_kinds_of(rejected, groups, summaries)) == left


def test_a_weak_match_is_left_out_only_beside_a_clear_stray():
    def is_present(*odd):
        peaks = np.array([0.6] * 8 + list(odd))
        scenes = np.where(peaks < 0.6, 0.03, 0.3)
        return grouping.Matches(peaks, scenes, 0.6, 0.3).is_present(DEEP_TUNING)[8:].tolist()

    assert is_present(0.3) == [True] and is_present(0.3, 0.1) == [False, False]


def test_classic_features_keep_a_product_in_another_color():
    truth = ball((120, 160), 40)
    colors = [(200, 30, 30)] * 5 + [(30, 30, 200)]
    pictures = [np.where(truth[..., None], color, 250).astype(np.uint8) for color in colors]
    assert jaccards(smalti.cosegment(pictures, features="classic").masks, [truth] * 6).min() > 0.95
