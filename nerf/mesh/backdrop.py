"""Finds sky and plain backdrops. Any depth explains them, so a field's is arbitrary."""

import numpy as np
from PIL import Image
from scipy import ndimage

_SIDE = 400  # the lengths below are in pixels of a picture with this longest side
_DENOISING = 1.0
_MAX_GRADIENT = 1.5 / 255
_MIN_WIDTH = 5  # through a narrower gap, the backdrop would leak into a plain subject
_MIN_AREA = 0.01  # of the picture
_BORDER = 8  # a picture may have a thin frame
# Pixels join it, toward an outline, by these distances from it and differences in color.
_REACHES, _MAX_DIFFERENCES = (0, 10, 40), (0.1, 0.08, 0.04)


def _plain_regions(image: np.ndarray) -> np.ndarray:
    """Flag the insides of the large regions that have no detail and reach the border."""
    smooth = ndimage.gaussian_filter(image, (_DENOISING, _DENOISING, 0))
    is_plain = np.hypot(*np.gradient(smooth, axis=(0, 1))).max(axis=2) < _MAX_GRADIENT
    regions, _ = ndimage.label(ndimage.minimum_filter(is_plain, _MIN_WIDTH))
    is_border = np.ones(regions.shape, bool)
    is_border[_BORDER:-_BORDER, _BORDER:-_BORDER] = False
    is_found = np.bincount(regions.ravel()) >= _MIN_AREA * regions.size
    is_found &= np.bincount(regions[is_border], minlength=len(is_found)) > 0
    is_found[0] = False
    return is_found[regions]


def find_backdrop(pixels: np.ndarray) -> np.ndarray:
    """Flag the backdrop in uint8 RGB pixels: plain regions, grown to the outlines around them."""
    picture = Image.fromarray(pixels)
    small = picture.reduce(max(round(max(picture.size) / _SIDE), 1))
    image = np.asarray(small, np.float32) / 255
    if min(small.size) < _MIN_WIDTH or not (is_inside := _plain_regions(image)).any():
        return np.zeros(pixels.shape[:2], bool)
    distances, nearest = ndimage.distance_transform_edt(~is_inside, return_indices=True)
    limits = np.interp(distances, _REACHES, _MAX_DIFFERENCES, right=0)
    is_alike = abs(image - image[*nearest]).max(axis=2) < limits
    grown = ndimage.binary_propagation(is_inside, np.ones((3, 3)), is_alike)
    return np.asarray(Image.fromarray(grown).resize(picture.size, Image.Resampling.NEAREST))
