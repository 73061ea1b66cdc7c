"""Examples choose one team among players, and `agreement` ranks the doubtful masks first."""

import numpy as np
import pytest

import smalti
from benchmarks.data import collection
from smalti.coseg.consensus.agreement import certainty
from tests.graphseg.coseg.scenes import jaccards
from tests.graphseg.coseg.teams import match


def test_masks_of_one_team_leave_out_the_others(features):
    pictures, own, others = match(5, [(220, 120, 20), (40, 130, 200), (130, 40, 150)], seed=1)
    masks = smalti.cosegment(pictures, examples=dict(enumerate(own[:3])), features=features).masks
    assert jaccards(masks[3:], own[3:]).min() > 0.75
    assert all(mask[other].mean() < 0.1 for mask, other in zip(masks, others, strict=True))


@pytest.mark.parametrize("features", ["dinov2"], indirect=True)
def test_one_mask_does_not_choose_by_color(features, data_set):
    images, truths = collection(data_set("pascal/bottle"))  # the first has a red can by its bottle
    masks = smalti.cosegment(images[:8], examples={0: truths[0]}, features=features).masks
    assert jaccards(masks[1:], truths[1:8]).mean() > 0.65


def test_certainty_is_the_expected_jaccard_index():
    assert certainty(np.array([1, 1, 0, 0.0])) == 1
    assert certainty(np.array([1, 0.8, 0.4, 0])) == pytest.approx(1.8 / 2.4)
    assert certainty(np.zeros(3)) == 0


def test_the_lowest_agreement_has_the_worse_masks(data_set):
    images, truths = collection(data_set("msrc/dog"))
    result = smalti.cosegment(images, features="classic")
    scores = jaccards(result.masks, truths)[result.agreement.argsort()]
    assert scores[:10].mean() < scores[10:].mean() - 0.15
