"""The filters, the bins and the outlines of `segment_objects`, pixel by pixel."""

import itertools

import numpy as np


def windows(values, radii):
    padded = np.pad(values, [(radius, radius) for radius in radii], "symmetric")
    return np.lib.stride_tricks.sliding_window_view(padded, [2 * radius + 1 for radius in radii])


def box_filter(values, radii, reduction):
    """`reduction` is `np.fmin` or `np.fmax`."""
    return reduction.reduce(windows(values, radii), axis=(3, 4, 5))


def gaussian_filter(values, sigmas):
    radii = [int(2.5 * sigma + 0.5) for sigma in sigmas]
    offsets = np.ogrid[tuple(slice(-radius, radius + 1) for radius in radii)]
    weights = np.exp(
        -0.5 * sum((own / (s or 1)) ** 2 for own, s in zip(offsets, sigmas, strict=True))
    )
    return (windows(values, radii) * weights).sum(axis=(3, 4, 5)) / weights.sum()


def bin_means(pixels, inside, factors):
    shape = [-(-size // factor) for size, factor in zip(inside.shape, factors, strict=True)]
    means = np.full((*shape, pixels.shape[3]), np.nan)
    for place in np.ndindex(*shape):
        box = tuple(slice(at * f, (at + 1) * f) for at, f in zip(place, factors, strict=True))
        if inside[box].any():
            means[place] = pixels[box][inside[box]].mean(axis=0, dtype=float)
    return np.moveaxis(means, -1, 0)


def outline_labels(labels, margins, factors):
    signed = np.where(labels >= 0, abs(margins), -abs(margins))
    out = np.full(np.multiply(labels.shape, factors), -1)
    for pixel in np.ndindex(out.shape):
        position = (np.array(pixel) + 0.5) / factors - 0.5
        height, votes = 0, np.zeros(labels.max() + 2)
        for corner in np.floor(position) + list(itertools.product((0, 1), repeat=3)):
            weight = np.prod(1 - abs(position - corner))
            place = tuple(corner.astype(int).clip(0, np.subtract(labels.shape, 1)))
            height += weight * signed[place]
            votes[labels[place]] += weight
        if height > 0:
            out[pixel] = votes[:-1].argmax()
    return out


def measure_margins(contrast, clipped, local, peaks, roughness, scale, floor, share, edge, top):
    margins = scale * contrast - np.maximum(floor + share * local, edge * scale * peaks)
    rough = scale * roughness * top / np.maximum(scale * peaks, top)
    cues = np.stack([0 * clipped, clipped, clipped - local, np.minimum(rough**2, 30)], axis=-1)
    return np.nan_to_num(margins), 1024 * np.nan_to_num(cues)
