"""Painting regions, and writing pictures of them."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import smalti
from benchmarks import data


@pytest.mark.parametrize("size", ["photographs", "12 megapixels"])
def test_paint_vs_take(race, photos, size):
    """The peer checks no label against -1, and so could not leave pixels out."""
    if size == "photographs":
        inputs = [smalti.slic(photo, 400) for photo in photos]
    else:
        inputs = [smalti.slic(data.tiled(photos, 3000, 4000), 12_000)]
    count = max(labels.max() for labels in inputs) + 1
    colors = np.random.default_rng(0).integers(0, 256, (count, 3), np.uint8)
    race(
        lambda labels: smalti.paint(labels, colors, workers=1),
        lambda labels: colors.take(labels, axis=0),
        inputs,
    )


@pytest.mark.parametrize("kind", ["photographs", "1080p", "a mosaic", "outlines", "a mask"])
def test_png_vs_opencv(race, note, photos, tmp_path, kind):
    """OpenCV's defaults are its fastest settings. It gets its own order of channels for free."""
    cv2 = pytest.importorskip("cv2", reason="OpenCV is missing; run make peers")
    image = data.tiled(photos, 1080, 1920)
    pictures = {
        "photographs": lambda: photos,
        "1080p": lambda: [image],
        "a mosaic": lambda: [smalti.draw_mosaic(image, smalti.slic(image, 600))],
        "outlines": lambda: [smalti.draw_boundaries(image, smalti.slic(image, 600))],
        "a mask": lambda: [np.uint8(255 * (smalti.segment(image) % 2))[..., None]],
    }[kind]()
    inputs = [(n, picture, picture[..., ::-1].copy()) for n, picture in enumerate(pictures)]
    race(
        lambda given: smalti.write_picture(tmp_path / f"ours-{given[0]}.png", given[1], workers=1),
        lambda given: cv2.imwrite(tmp_path / f"peer-{given[0]}.png", given[2]),
        inputs,
        rounds=5,
    )
    ours, theirs = (
        np.array([(tmp_path / f"{side}-{n}.png").stat().st_size for n, _, _ in inputs])
        for side in ("ours", "peer")
    )
    note(f"{ours.sum() / theirs.sum():7.2f}× the bytes, and at most {(ours / theirs).max():.3f}×")
    np.testing.assert_array_equal(smalti.read_image(tmp_path / "ours-0.png").pixels, pictures[0])


def test_command_with_drawings(race, photos, tmp_path):
    Image.fromarray(data.tiled(photos, 3456, 5000)).save(path := tmp_path / "a.jpg", quality=92)
    folders = (tmp_path / str(number) for number in itertools.count())

    def segment(*options):
        command = [sys.executable, "-m", "smalti", "segment", path, "-o", next(folders), *options]
        subprocess.run(command, check=True, capture_output=True)

    race(lambda _: segment("--draw"), lambda _: segment(), [None], rounds=3)
