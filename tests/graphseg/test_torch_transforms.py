"""Forward mode and `torch.func` give the derivatives that plain torch does."""

import numpy as np
import pytest

import smalti

torch = pytest.importorskip("torch")

from tests.torch_transforms import TRANSFORMS, assert_same_derivatives  # noqa: E402

LABELS = torch.tensor([[0, 0, 1, 1], [0, 2, 2, 1], [-1, 2, 2, 1], [3, 3, 3, -1]])
PLAIN = {
    "mean": lambda pixels: pixels.mean(0),
    "sum": lambda pixels: pixels.sum(0),
    "min": lambda pixels: pixels.amin(0),
    "max": lambda pixels: pixels.amax(0),
    "std": lambda pixels: pixels.std(0, correction=0),
    "median": lambda pixels: (pixels.median(0).values - (-pixels).median(0).values) / 2,
}
pytestmark = pytest.mark.parametrize("transform", TRANSFORMS)


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def reduce_plainly(values, statistic="mean"):
    return torch.stack([PLAIN[statistic](values[label == LABELS]) for label in range(4)])


@pytest.mark.parametrize("statistic", PLAIN)
def test_reduce_regions(transform, statistic):
    labels = LABELS.numpy()
    assert_same_derivatives(
        transform,
        lambda values: smalti.reduce_regions(labels, values, statistic=statistic),
        lambda values: reduce_plainly(values, statistic),
        random(4, 4, 2),
    )


def test_a_batch_of_coarse_feature_maps(transform):
    labels = torch.stack([LABELS, LABELS])

    def plain(maps):
        pixels = maps.repeat_interleave(2, 2).repeat_interleave(2, 3).movedim(1, -1)
        return torch.cat([reduce_plainly(image) for image in pixels])

    def ours(maps):
        return smalti.reduce_regions(labels, maps, channel_axis=1, batched=True)

    assert_same_derivatives(transform, ours, plain, random(2, 3, 2, 2))


@pytest.mark.parametrize("channel_axis", [0, -1])
def test_paint_and_its_fill(transform, channel_axis):
    assert_same_derivatives(
        transform,
        lambda rows: smalti.paint(LABELS, rows[:4], fill=rows[4], channel_axis=channel_axis),
        lambda rows: rows[LABELS].movedim(-1, channel_axis),
        random(5, 2),
    )


def test_a_laplacian_basis(transform):
    basis = smalti.laplacian_basis(np.eye(6, k=1) + np.eye(6, k=-1), 3)
    vectors = torch.tensor(basis.vectors)
    assert_same_derivatives(
        transform,
        lambda functions: basis.reconstruct(basis.project(functions)),
        lambda functions: vectors @ vectors.T @ functions,
        random(6, 2).to(vectors.dtype),
    )


def test_a_call_with_no_derivative_says_so(transform):
    with pytest.raises(ValueError, match="needs gradients"):
        TRANSFORMS[transform](lambda image: smalti.region_table(LABELS, image), random(4, 4))
