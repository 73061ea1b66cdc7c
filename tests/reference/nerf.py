"""Cameras and volume rendering, a ray and a sample at a time."""

import numpy as np


def project(points, intrinsics, pose, distortion):
    """The pixels at which OpenCV's lens model shows these world points."""
    local = (points - pose[:3, 3]) @ pose[:3, :3]
    x, y = local[:, 0] / -local[:, 2], local[:, 1] / local[:, 2]
    k1, k2, p1, p2, k3, k4, k5, k6, *r8 = distortion
    r = x**2 + y**2
    radial = np.polyval([*r8, k3, k2, k1, 1], r) / np.polyval([k6, k5, k4, 1], r)
    seen_x = x * radial + 2 * p1 * x * y + p2 * (r + 2 * x**2)
    seen_y = y * radial + 2 * p2 * x * y + p1 * (r + 2 * y**2)
    return np.column_stack([seen_x, seen_y]) * intrinsics[:2] + intrinsics[2:]


def encoding(points, frequencies):
    waves = [f(2**k * np.pi * points) for k in range(frequencies) for f in (np.sin, np.cos)]
    return np.concatenate([points, *waves], axis=-1)


def quadrature(starts, ends, sigmas, rgbs, background):
    weights, trans = np.zeros_like(sigmas), np.zeros_like(sigmas)
    for ray in range(len(sigmas)):
        transmittance = 1.0
        for at in range(sigmas.shape[1]):
            alpha = 1 - np.exp(-sigmas[ray, at] * (ends[ray, at] - starts[ray, at]))
            weights[ray, at], trans[ray, at], transmittance = (
                transmittance * alpha,
                transmittance,
                transmittance * (1 - alpha),
            )
    opacity = weights.sum(1, keepdims=True)
    colors = (weights[..., None] * rgbs).sum(1) + (1 - opacity) * background
    depths = (weights * (starts + ends) / 2).sum(1, keepdims=True) / opacity
    return colors, opacity, depths, weights, trans


def inverse_distribution(edges, weights, count):
    targets = (np.arange(count) + 0.5) / count
    totals = np.pad(weights.cumsum(1) / weights.sum(1, keepdims=True), ((0, 0), (1, 0)))
    return np.array([np.interp(targets, *pair) for pair in zip(totals, edges, strict=True)])


def slopes(function, array, step=1e-6):
    """The gradient of a scalar function, by central differences."""
    nudges = step * np.eye(array.size).reshape(-1, *array.shape)
    changes = [function(array + nudge) - function(array - nudge) for nudge in nudges]
    return np.reshape(changes, array.shape) / (2 * step)
