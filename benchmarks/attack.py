"""Bounded attacks on segmentation: one that sees only a method's labels, and one on a network.

The first knows the ground truth, and keeps a change only if covering falls. The first changes span
the image. Each later one is aimed at a region of the method's latest result, so the attack adapts
to whatever holds that method's regions together or apart.
"""

import numpy as np
import scipy.ndimage

import smalti
from benchmarks.damage import as_bytes
from smalti import metrics
from smalti.graphseg.network.tokens import backbone, patch_grid, unit_tokens


def _blur(image, sigma):
    return scipy.ndimage.gaussian_filter(image.astype(np.float32), (sigma, sigma, 0))


def _tiles(shape, count, rng):
    """A random Voronoi partition."""
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    sites = rng.random((count, 2)) * shape
    return np.argmin([(rows - y) ** 2 + (columns - x) ** 2 for y, x in sites], axis=0)


def together(image, labels, rng):
    """Push each region's color toward its neighbors'."""
    graph = smalti.region_graph(labels, image, workers=1)
    contact = graph.to_scipy()
    return (contact @ graph.mean - contact.sum(axis=1)[:, None] * graph.mean)[labels]


def apart(image, labels, rng):
    """Push the parts of each region away from its mean color."""
    smooth = _blur(image, rng.choice([2, 5, 12]))
    return smooth - smalti.reduce_regions(labels, smooth, workers=1)[labels]


def soften(image, labels, rng):
    """Wear edges and texture down."""
    return _blur(image, rng.choice([1.5, 4])) - image


def sharpen(image, labels, rng):
    return -soften(image, labels, rng)


def false_edges(image, labels, rng):
    """Tint random tiles in opposed colors."""
    count = rng.choice([6, 20, 60])
    return rng.choice([-1, 1], (count, 3))[_tiles(labels.shape, count, rng)]


def false_texture(image, labels, rng):
    """Roughen half of some random tiles, and smooth the others."""
    grain, count = rng.choice([1, 3, 5]), rng.choice([6, 20])
    rows, columns = np.indices(labels.shape) // grain
    speckle = rng.choice([-1, 1], (rows.max() + 1, columns.max() + 1, 1))[rows, columns]
    is_rough = _tiles(labels.shape, count, rng)[..., None] % 2 == 0
    return np.where(is_rough, speckle, soften(image, labels, rng))


MOVES = [together, apart, soften, sharpen, false_edges, false_texture]


def attack(method, image, truths, bound, queries, rng):
    """The most harmful image found within `bound` of `image`, and the method's covering on it."""
    worst, labels = image, smalti.relabel(method(image))
    least, successes = metrics.covering(labels, truths), np.ones(len(MOVES))
    for query in range(queries):
        is_opening = query < len(MOVES)
        move = query if is_opening else rng.choice(len(MOVES), p=successes / successes.sum())
        trial = as_bytes(image + bound * np.sign(MOVES[move](image, labels, rng)))
        if not is_opening:
            # A region, chosen by area, with a margin so that both sides of its boundary move.
            region = scipy.ndimage.maximum_filter(labels == rng.choice(labels.ravel()), 13)
            trial = np.where(region[..., None], trial, worst)
        result = smalti.relabel(method(trial))
        if (covering := metrics.covering(result, truths)) < least:
            worst, labels, least = trial, result, covering
            successes[move] += 1
    return worst, least


def attack_tokens(image, bound, steps, rng, bfloat16=False):
    """An image within `bound` whose DINOv2 tokens are turned as far as possible from `image`'s.

    This is projected gradient descent on their mean cosine, from a random start (Madry et al.,
    2018). Returns the image, and that cosine before the last step.
    """
    import torch

    network = backbone()
    size = [network.patch_size * patches for patches in patch_grid(*image.shape[:2])]

    def tokens_of(pixels):
        small = torch.nn.functional.interpolate(pixels, size, mode="bicubic", antialias=True)
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            return unit_tokens(network, small).float()

    with torch.no_grad():
        clean = tokens_of(network.standardized(image[None]))
    change = rng.uniform(-bound, bound, image.shape)
    for _ in range(steps):
        pixels = network.standardized(as_bytes(image + change)[None]).requires_grad_()
        cosine = (tokens_of(pixels) * clean).sum(dim=-1).mean()
        signs = torch.autograd.grad(cosine, pixels)[0][0].sign().permute(1, 2, 0).numpy()
        change = (change - 2.5 * bound / steps * signs).clip(-bound, bound)
    return as_bytes(image + change), cosine.item()
