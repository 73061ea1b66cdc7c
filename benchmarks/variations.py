"""Large collections, made from a few photographs by random crops, flips and color shifts."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image


def variation(photos, number, side=None):
    """A crop of 75% to 100% of each side of a photograph; or a square of it, shrunk to `side`."""
    rng = np.random.default_rng(number)
    photo = photos[number % len(photos)]
    height, width = (np.array(photo.shape[:2]) * rng.uniform(0.75, 1, 2)).astype(int).tolist()
    if side:
        height = width = min(height, width)
    top, left = rng.integers(np.subtract(photo.shape[:2], (height, width)) + 1).tolist()
    image = Image.fromarray(photo).crop((left, top, left + width, top + height))
    if side:
        image = image.resize((side, side), Image.Resampling.BOX)
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    levels = np.arange(256) * rng.uniform(0.8, 1.2, (3, 1)) + rng.uniform(-20, 20, (3, 1))
    return image.point(levels.clip(0, 255).astype(int).ravel().tolist())


def write_jpegs(photos, count, folder):
    """`count` files, a thousand to a sub-folder."""
    paths = [folder / f"{number // 1000:03}" / f"{number:06}.jpg" for number in range(count)]
    for path in paths[::1000]:
        path.parent.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: variation(photos, n).save(paths[n], quality=90), range(count)))
    return paths
