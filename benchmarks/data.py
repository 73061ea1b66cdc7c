"""Photographs to measure on, and large inputs built from them."""

import itertools
import math

import numpy as np
import scipy.io
import skimage.data

import smalti

PHOTO_SHAPE = (321, 481)


def bsds(data_folder, split, count=None):
    """(image, people's segmentations) pairs; `count` of them, spread evenly, or all."""
    paths = sorted((data_folder / "bsds500" / split).glob("*.jpg"))
    if not paths:
        raise SystemExit(f"found no images in {data_folder / 'bsds500' / split}")
    pairs = []
    for path in paths[:: len(paths) // count][:count] if count else paths:
        people = scipy.io.loadmat(path.with_suffix(".mat"))["groundTruth"][0]
        truths = [np.ascontiguousarray(one["Segmentation"][0, 0], np.int32) for one in people]
        pairs.append((smalti.read_image(path).pixels.copy(), truths))
    return pairs


def photographs(data_folder, count):
    """BSDS500's validation photographs or, without them, like-sized crops of scikit-image's."""
    if (data_folder / "bsds500/val").is_dir():
        return [image for image, _ in bsds(data_folder, "val", count)]
    names = ("astronaut", "coffee", "rocket", "immunohistochemistry", "hubble_deep_field")
    samples = [getattr(skimage.data, name)() for name in names]
    samples += skimage.data.stereo_motorcycle()[:1]
    return [image[: PHOTO_SHAPE[0], : PHOTO_SHAPE[1]].copy() for image in samples]


def tiled(photos, height, width):
    """Photographs side by side at their own size: an upscale would be smooth, and too easy."""
    tiles = itertools.cycle(p if p.shape[:2] == PHOTO_SHAPE else p.swapaxes(0, 1) for p in photos)
    rows, columns = math.ceil(height / PHOTO_SHAPE[0]), math.ceil(width / PHOTO_SHAPE[1])
    sheet = np.vstack([np.hstack([next(tiles) for _ in range(columns)]) for _ in range(rows)])
    return sheet[:height, :width].copy()


def volume(photos, side):
    """Gray slices that slide across a sheet of photographs, a pixel at a time."""
    sheet = tiled(photos, 2 * side, 2 * side)[..., 1]
    return np.stack([sheet[z : z + side, z : z + side] for z in range(side)])


def bands(photos, height, width, count):
    """The channels of several different sheets, stacked."""
    sheets = [tiled(photos[i:] + photos[:i], height, width) for i in range(math.ceil(count / 3))]
    return np.dstack(sheets)[..., :count].copy()


def collection(folder):
    """One class's images, and its true masks."""
    paths = sorted((folder / "images").glob("[!.]*"))
    masks = [
        smalti.read_image(folder / "masks" / f"{path.stem}.png").pixels[..., 0] for path in paths
    ]
    return [smalti.read_image(path).pixels for path in paths], masks
