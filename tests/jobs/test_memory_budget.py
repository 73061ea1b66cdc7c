"""`max_bytes` holds for any content, and counts superpixels and polygons."""

import tracemalloc

import numpy as np
import pytest
import skimage.data
import tifffile

import smalti
from tests.noise import NOISES, noisy_scene


def save(path, pixels):
    tifffile.imwrite(path, pixels, tile=(256, 256))
    return path


def peak_bytes(path, output, **options):
    """The most that NumPy and Python hold during a job."""
    tracemalloc.start()
    try:
        report = smalti.process_collection(path, output, job="superpixels", workers=1, **options)
        assert not report.errors
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", NOISES)
def test_noise_keeps_to_the_budget_at_four_times_the_pixels(tmp_path, kind):
    options = {"n_segments": 200, "max_bytes": 24 * 10**6}
    small, large = (save(tmp_path / f"{n}.tif", noisy_scene(kind, n)) for n in (1280, 2560))
    smalti.process_collection(small, tmp_path / "compiled", job="superpixels", **options)
    before, after = (peak_bytes(path, tmp_path / "out", **options) for path in (small, large))
    assert after < 1.2 * before
    assert after < options["max_bytes"]


@pytest.mark.parametrize(
    "options",
    [
        {"job": "superpixels", "region_size": 2},
        {"job": "segment", "n_segments": 200_000},
        {"job": "superpixels", "region_size": 3.3, "table": True},
        {"job": "superpixels", "region_size": 3.3, "polygons": True},
    ],
)
def test_superpixels_that_exceed_the_budget_are_refused_from_the_header(tmp_path, options):
    """The pixels alone would fit."""
    path, stages = save(tmp_path / "a.tif", np.zeros((1000, 1000, 3), np.uint8)), []
    report = smalti.process_collection(
        path, tmp_path / "out", max_bytes=100 << 20, progress=stages.append, **options
    )
    assert len(report.errors) == 1
    assert "superpixels" in str(report.errors) and "--memory" in str(report.errors)
    assert not any(", pass " in each.stage for each in stages)


def test_many_polygons_are_traced_in_tiles(tmp_path):
    """The pixels and the superpixels would fit."""
    path, stages = save(tmp_path / "a.tif", skimage.data.coffee()), []
    options = {"job": "superpixels", "region_size": 5, "max_bytes": 30 << 20, "workers": 1}
    for polygons in (False, True):
        report = smalti.process_collection(
            path, tmp_path / str(polygons), polygons=polygons, progress=stages.append, **options
        )
        assert not report.errors
        assert any(", pass " in each.stage for each in stages) == polygons
