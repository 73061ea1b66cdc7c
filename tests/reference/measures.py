"""The properties of one region, from its boolean image, and statistics that skip values."""

import itertools

import numpy as np


def extents(region):
    """The area, the box's starts and stops, and the centroid."""
    points = np.argwhere(region)
    return len(points), [*points.min(axis=0), *points.max(axis=0) + 1], points.mean(axis=0)


def euler_number(region):
    """The alternating count of the corners, edges, faces and cubes of the closed pixels."""
    offsets = np.array(list(itertools.product((-1, 0, 1), repeat=region.ndim)))
    cells = np.unique((2 * np.argwhere(region)[:, None] + offsets).reshape(-1, region.ndim), axis=0)
    return np.sum((-1) ** (cells % 2 == 0).sum(axis=1))


def _edge_middles(region):
    """In half pixels."""
    steps = np.concatenate([np.eye(2, dtype=int), -np.eye(2, dtype=int)])
    return np.unique((2 * np.argwhere(region)[:, None] + steps).reshape(-1, 2), axis=0)


def convex_image(region):
    """The pixels of a 2-D region's box that no line through two edge middles parts from it."""
    points, centers = _edge_middles(region), 2 * np.indices(region.shape).reshape(2, -1)
    normals = np.unique((points[:, None] - points).reshape(-1, 2), axis=0)[:, ::-1] * [1, -1]
    reach = (normals @ points.T).max(axis=1, keepdims=True)
    return (normals @ centers <= reach).all(axis=0).reshape(region.shape)


def feret_diameter(region, spacing):
    points = _edge_middles(convex_image(region)) * spacing / 2
    return np.linalg.norm(points[:, None] - points, axis=-1).max()


def _mode(values):
    levels, counts = np.unique(values, return_counts=True)
    return np.nan if np.isnan(values).any() else levels[counts.argmax()]


def reduce(labels, values, statistic, skipna=False, q=None):
    """The (rows, channels) statistic of (..., channels) values, which may be masked."""
    function = {"count": len, "mode": _mode, "quantile": lambda own: np.quantile(own, q)}.get(
        statistic
    ) or getattr(np, statistic)
    rows = np.full((labels.max() + 1, values.shape[-1], *np.shape(q)), np.nan)
    for label, channel in np.ndindex(rows.shape[:2]):
        own = np.ma.compressed(values[..., channel][labels == label]).astype(float)
        own = own[~np.isnan(own)] if skipna else own
        if len(own) or statistic in ("sum", "count"):
            rows[label, channel] = function(own)
    return rows
