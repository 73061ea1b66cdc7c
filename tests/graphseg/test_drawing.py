import numpy as np
import pytest

import smalti
from smalti.graphseg.regions import drawing

DRAWINGS = [smalti.draw_mosaic, smalti.draw_boundaries, smalti.draw_graph, smalti.draw_segmentation]
HALVES = np.repeat([[0, 1]], 21, axis=1).repeat(21, axis=0)
IMAGE = np.full((21, 42, 3), 100, np.uint8)


def test_mosaic_shows_means():
    mosaic = smalti.draw_mosaic(np.array([[10, 30, 90, 7]], np.uint8), [[0, 0, 1, -1]])
    assert mosaic.tolist() == [[[20] * 3, [20] * 3, [90] * 3, [48] * 3]]


def test_boundaries_touch_only_the_boundary():
    expected = IMAGE.copy()
    expected[:, 20] = 1, 2, 3
    np.testing.assert_array_equal(smalti.draw_boundaries(IMAGE, HALVES, color=(1, 2, 3)), expected)


def test_thick_lines_go_on_from_band_to_band(monkeypatch):
    monkeypatch.setattr(drawing, "_PIXELS_PER_LINE_WIDTH", 7)
    monkeypatch.setattr(drawing, "_PIXELS_PER_BAND", 2 * 42)
    labels, expected = HALVES.copy(), IMAGE.copy()
    labels[11:] += 2
    expected[:, 18:21] = expected[8:11] = 0
    np.testing.assert_array_equal(smalti.draw_boundaries(IMAGE, labels, color=(0, 0, 0)), expected)


def test_graph_joins_centroids():
    changed = (smalti.draw_graph(IMAGE, HALVES) != IMAGE).any(axis=2)
    assert changed[10, 10:32].all()
    assert not changed[:7].any() and not changed[:, :7].any()


def test_segmentation_tells_regions_of_one_color_apart():
    drawn = smalti.draw_segmentation(IMAGE, HALVES).astype(int)
    assert abs(drawn[5, 5] - drawn[5, 35]).sum() > 100


@pytest.mark.parametrize("draw", DRAWINGS)
def test_any_depth_is_drawn_alike(photo, draw):
    inside = np.ones(photo.shape[:2], bool)
    inside[:9] = False
    labels = smalti.slic(photo, 50, mask=inside)
    bands = np.where(inside[..., None], np.dstack([photo, photo]) / 255, np.nan)
    np.testing.assert_array_equal(draw(bands, labels), draw(photo.astype(np.uint16) * 16, labels))
    assert draw(photo[..., 0], labels).shape == photo.shape
    with pytest.raises(ValueError, match="2-D"):
        draw(photo, np.zeros(photo.shape, int))


@pytest.mark.parametrize("draw", [smalti.draw_boundaries, smalti.draw_segmentation])
def test_the_background_shows_the_image(photo, draw):
    labels = np.zeros(photo.shape[:2], int)
    labels[50:90, 50:90], labels[-20:] = 3, -1
    drawn = draw(photo, labels, background=0)
    np.testing.assert_array_equal(drawn[:40], photo[:40])
    assert (drawn[-10:] == 48).all()
