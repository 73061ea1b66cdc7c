"""Simulated clicks, and the objects that they select."""

from typing import NamedTuple

import numpy as np
import scipy.ndimage
from PIL import Image, ImageDraw

import smalti
from benchmarks.data import bsds, collection

MAX_CLICKS, GOAL, FALL = 20, 0.9, 0.3


class Example(NamedTuple):
    """A picture, the masks of some objects in it, and any people's segmentations of it all."""

    name: str
    image: np.ndarray
    objects: list
    segmentations: list | None = None


def depths_of(mask):
    return smalti.distance_transform(np.pad(mask, 1), workers=1)[1:-1, 1:-1]


def next_click(mask, truth):
    """The middle of the largest error: the wrong pixel that lies deepest among like errors."""
    depths = np.maximum(depths_of(truth & ~mask), depths_of(mask & ~truth))
    return tuple(map(int, np.unravel_index(depths.argmax(), depths.shape)))


def box_around(truth):
    rows, columns = scipy.ndimage.find_objects(truth.astype(np.uint8))[0]
    return rows.start, columns.start, rows.stop, columns.stop


def simulate(tree, truth, box=None, count=MAX_CLICKS):
    """The IoU after each of `count` clicks. A box counts as the first two."""
    seeds, background, mask, scores = [], [], np.zeros_like(truth), []
    if box:
        mask = smalti.foreground(tree, box=box)
        scores = [0, smalti.metrics.jaccard(mask, truth)]
    while len(scores) < count:
        if (mask != truth).any():
            point = next_click(mask, truth)
            (seeds if truth[point] else background).append(point)
            mask = smalti.foreground(tree, seeds, background=background, box=box)
        scores.append(smalti.metrics.jaccard(mask, truth))
    return np.array(scores)


def summary(curves):
    """The measures of some objects' `simulate`d scores."""
    curves = np.array(curves)
    is_reached = curves >= GOAL
    clicks = np.where(is_reached.any(axis=1), is_reached.argmax(axis=1) + 1, MAX_CLICKS)
    falls = -np.diff(curves).min(axis=1)
    return {
        "clicks to 90%": clicks.mean(),
        "never reached": np.mean(~is_reached.any(axis=1)),
        "with a fall of over 0.3": np.mean(falls > FALL),
        "largest fall": falls.max(),
        **{f"IoU at {count}": curves[:, count - 1].mean() for count in (1, 2, 3, 5, 10, 20)},
    }


def scored_examples(data):
    """BSDS500's objects, on which nothing is fitted."""
    for path in sorted((data / "bsds500/objects").glob("*.png")):
        image = smalti.read_image(data / "bsds500/val" / f"{path.stem}.jpg").pixels
        yield Example(path.stem, image, [smalti.read_image(path).pixels[..., 0] > 0])


def _pieces(labels):
    """The connected regions of a size that one might select, from the largest."""
    pieces = smalti.connected_components(labels)
    shares = np.bincount(pieces[pieces >= 0]) / pieces.size
    return [pieces == k for k in np.argsort(-shares) if 0.008 < shares[k] < 0.65]


def _frame_contact(mask):
    on_frame = mask[[0, -1]].sum() + mask[:, [0, -1]].sum()
    return on_frame / np.sqrt(mask.sum())


def _objects_among(segmentations):
    """Regions that hardly touch the frame, the wholes that they form, and one that does touch."""
    things, stuff = [], []
    for labels in sorted(segmentations, key=np.max)[:3]:
        regions = (labels == label for label in np.unique(labels))
        free = sum(region for region in regions if _frame_contact(region) < 1) + 0 * labels
        things += _pieces(free)[:2]
        for region in _pieces(labels)[:7]:
            (things if _frame_contact(region) < 1 else stuff).append(region)
    distinct = []
    for mask in things:
        if all(smalti.metrics.jaccard(mask, other) < 0.7 for other in distinct):
            distinct.append(mask)
    return distinct[:6] + stuff[:1]


def _drawing(seed):
    """Flat shapes, few or many, in gray or in color: what photographs do not teach."""
    rng, canvas = np.random.default_rng(seed), Image.new("L", (420, 315))
    count, is_gray = rng.choice([2, 5, 25]), seed % 2
    draw = ImageDraw.Draw(canvas)
    if seed % 4 == 0:
        draw.rectangle([0, rng.uniform(100, 250), 420, 315], fill=1)
    for label in range(2, count + 2):
        center, radii = rng.uniform(0.1, 0.9, 2) * canvas.size, rng.uniform(60, 150, 2) / count**0.5
        shape = draw.ellipse if rng.random() < 0.7 else draw.rectangle
        shape([*(center - radii), *(center + radii)], fill=label)
    labels = np.asarray(canvas)
    colors = rng.uniform(0, 255, (count + 2, 3))
    if is_gray:
        colors = np.r_[0, 0, rng.uniform(100, 255, count)][:, None]
    image = scipy.ndimage.gaussian_filter(colors[labels], rng.uniform(0, 1.2), axes=(0, 1))
    image += rng.normal(0, rng.choice([0, 3, 10]), image.shape)
    image = np.broadcast_to(image.clip(0, 255).astype(np.uint8), (*labels.shape, 3)).copy()
    return Example(f"drawing-{seed}", image, _pieces(labels + 1)[:5])


def training_examples(data):
    """BSDS500's training pictures, PASCAL's, every second one of MSRC's, and some drawings."""
    paths = sorted((data / "bsds500/train").glob("*.jpg"))
    for path, (image, people) in zip(paths, bsds(data, "train"), strict=True):
        yield Example(path.stem, image, _objects_among(people), people)
    for name, stride in ("pascal", 1), ("msrc", 2):
        examples = []
        for folder in sorted((data / name).glob("*/images")):
            paths = sorted(folder.glob("[!.]*"))
            for path, image, mask in zip(paths, *collection(folder.parent), strict=True):
                stem = f"{name}-{folder.parent.name}-{path.stem}"
                examples.append(Example(stem, image, _pieces(mask > 0)[:2]))
        yield from (example for example in examples[::stride] if example.objects)
    yield from map(_drawing, range(20))
