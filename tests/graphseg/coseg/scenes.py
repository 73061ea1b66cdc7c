"""Generated collections with two kinds of object: the fish, and a dotted blue disk."""

import numpy as np

from smalti import metrics
from smalti.cli.generated import fish_collection
from tests.checks import ball


def jaccards(masks, truths):
    return np.array([metrics.jaccard(*pair) for pair in zip(masks, truths, strict=True)])


def _disks(count):
    """Pictures of a disk, on the grounds of `fish_collection`; and the disks' masks."""
    rng, (rows, columns) = np.random.default_rng(1), np.mgrid[:240, :320]
    dots = np.where(
        ((rows % 12 < 4) & (columns % 12 < 4))[..., None], (150, 170, 255), (40, 30, 200)
    )
    pictures, masks = [], []
    for picture in fish_collection(count)[0]:
        ground = np.tile(np.hstack([picture[:, :16], picture[:, 15::-1]]), (1, 10, 1))
        masks.append(
            np.roll(ball((240, 320), rng.integers(45, 60)), rng.integers(-30, 30, 2), (0, 1))
        )
        pictures.append(np.where(masks[-1][..., None], dots, ground).astype(np.uint8))
    return pictures, masks


def fish_then_disks(n_fish, n_disks):
    """Pictures of one object each, and their masks."""
    return [a + b for a, b in zip(fish_collection(n_fish), _disks(n_disks), strict=True)]


def fish_beside_disks(count):
    """Pictures of both, on alternate sides; the masks of the fish; and those of the disks."""
    pictures, fish, disks = [], [], []
    for number, parts in enumerate(zip(*fish_collection(count), *_disks(count), strict=True)):
        left, left_mask, right, right_mask = (part[:, 30:290] for part in parts)
        step, blank = -1 if number % 2 else 1, np.zeros_like(left_mask)
        pictures.append(np.hstack([left, right][::step]))
        fish.append(np.hstack([left_mask, blank][::step]))
        disks.append(np.hstack([blank, right_mask][::step]))
    return pictures, fish, disks


def center_of(mask):
    return np.argwhere(mask).mean(axis=0).astype(int).tolist()
