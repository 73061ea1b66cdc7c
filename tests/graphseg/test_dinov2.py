"""`features="dinov2"`. But for the score, the network sees few patches, which is quicker."""

import pickle

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import smalti
from benchmarks.data import bsds
from smalti.cli.main import app
from smalti.graphseg.network import tokens
from smalti.metrics import covering
from tests.folders import save

DINO = {"features": "dinov2"}


@pytest.fixture
def network():
    try:
        tokens.backbone()
    except (ImportError, OSError) as error:
        pytest.skip(str(error))


@pytest.fixture
def small(network, photo, monkeypatch):
    monkeypatch.setattr(tokens, "_PATCHES", 30)
    return photo[::3, ::3]


def test_it_covers_people_s_segments_better(network, data_set):
    pairs = bsds(data_set("bsds500").parent, "val", 4)
    gains = [
        covering(smalti.segment(image, **DINO), truths) - covering(smalti.segment(image), truths)
        for image, truths in pairs
    ]
    assert np.mean(gains) > 0.04


def test_every_way_in_gives_the_same_regions(small, tmp_path, request):
    expected = smalti.hierarchy(small, workers=1, **DINO).cut()
    assert 0 < expected.max() < 50
    assert_array_equal(smalti.process_batch(small[None], "segment", **DINO).labels[0], expected)
    save(small, path := tmp_path / "a.tif")
    command = ["segment", path, "-o", tmp_path, "--features", "dinov2", "--memory", 0.001]
    assert CliRunner().invoke(app, [*map(str, command), "--threads"]).exit_code == 0
    assert_array_equal(smalti.read_labels(tmp_path / "a.tif.segments.tif"), expected)
    assert_array_equal(smalti.segment(small / np.float32(255), **DINO), expected)
    request.getfixturevalue("tiny_pieces")
    assert_array_equal(smalti.segment(small, workers=3, **DINO), expected)


def test_a_hierarchy_holds_its_superpixels_mean_tokens(small):
    fine = smalti.hierarchy(small, **DINO)
    coarse = pickle.loads(pickle.dumps(smalti.hierarchy(small, min_size=200, **DINO)))
    assert coarse.features.shape == (coarse.n_superpixels, 384)
    means = smalti.reduce_regions(coarse.superpixels, fine.features[fine.superpixels])
    assert_allclose(coarse.features, means, atol=1e-5)
    assert smalti.hierarchy(small).features is None


def test_masked_pixels_have_no_effect(small):
    mask = np.hypot(*(np.indices(small.shape[:2]) - 50)) < 40
    gray = small[..., 1].astype(float)
    labels = smalti.segment(gray, mask=mask, **DINO)
    assert_array_equal(labels >= 0, mask)
    assert_array_equal(smalti.segment(np.where(mask, gray, np.nan), mask=mask, **DINO), labels)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3000), (20, 20, 3)])
def test_a_blank_picture_is_one_region(small, shape):
    tree = smalti.hierarchy(np.full(shape, 90, np.uint8), **DINO)
    assert not tree.cut().any() and np.isfinite(tree.features).all()


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.ones((9, 9, 5)), {"channel_axis": -1}, "2-D gray or RGB"),
        (np.ones((9, 9, 9)), {"channel_axis": None}, "2-D gray or RGB"),
        (dask.array.ones((9, 9)), {}, "not a Dask or GPU array"),
        (np.ones((9, 9)), {"weight": "ward"}, "omit weight"),
        (np.ones((9, 9)), {"boundary": np.ones((9, 9))}, "no boundary map"),
        (np.ones((9, 9)), {"features": "dino"}, "features must be"),
    ],
)
def test_what_the_network_cannot_take_is_refused(image, options, message):
    with pytest.raises(ValueError, match=message):
        smalti.segment(image, **DINO | options)
