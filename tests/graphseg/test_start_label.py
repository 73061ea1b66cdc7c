"""`start_label=1` adds 1 to every label, and so makes 0 the outside."""

import dask.array as da
import numpy as np
import pytest
import torch

import smalti
from tests.checks import ball


@pytest.mark.parametrize("function", [smalti.slic, smalti.segment])
@pytest.mark.parametrize("convert", [np.asarray, torch.tensor, da.from_array])
def test_labels_of_an_image(photo, function, convert):
    image, inside = photo[:60, :80], ball((60, 80), 28)
    found = function(convert(image), mask=inside, start_label=1)
    assert type(found) is type(convert(image))
    np.testing.assert_array_equal(np.asarray(found), function(image, mask=inside) + 1, strict=True)
    with pytest.raises(ValueError, match="start_label"):
        function(image, start_label=2)


def test_cuts_and_batches(photo):
    image, inside = photo[:60, :80], ball((60, 80), 28)
    tree = smalti.hierarchy(image, mask=inside)
    np.testing.assert_array_equal(tree.cut(start_label=1), tree.cut() + 1, strict=True)
    assert smalti.seeded_watershed(tree, 3 * inside, start_label=1).min() == 0
    images = np.stack([image, image[::-1]])
    ones, zeros = (smalti.process_batch(images, mask=inside, start_label=n) for n in (1, 0))
    np.testing.assert_array_equal(ones.labels, zeros.labels + 1, strict=True)
    np.testing.assert_allclose(ones.reduce_regions(images), zeros.graph.mean)
