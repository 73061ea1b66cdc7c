"""Ways in which 8-bit images get damaged by accident."""

import io

import numpy as np
from PIL import Image


def as_bytes(image):
    return image.round().clip(0, 255).astype(np.uint8)


def gaussian(image, sigma, rng):
    return as_bytes(image + rng.normal(0, sigma, image.shape))


def salt_and_pepper(image, share, rng):
    """Turn a share of the pixels black or white."""
    damaged, hit = image.copy(), rng.random(image.shape[:2]) < share
    damaged[hit] = 255 * rng.integers(0, 2, (hit.sum(), 1))
    return damaged


def jpeg(image, quality, rng=None):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=quality)
    return np.array(Image.open(stream))


def random_signs(image, bound, rng):
    """The strongest random noise within a bound: every value moves by all of it."""
    return as_bytes(image + bound * rng.choice([-1.0, 1.0], image.shape))
