"""Graphs and pictures on which a careless method takes quadratic time or memory."""

import math

import numpy as np
import scipy.sparse
import scipy.spatial


def path(nodes):
    return np.column_stack([np.arange(nodes - 1), np.arange(1, nodes)])


def star(nodes, hubs=1):
    """The first `hubs` nodes are each joined to all the rest."""
    return np.stack(np.meshgrid(np.arange(hubs), np.arange(hubs, nodes)), axis=-1).reshape(-1, 2)


def fan(nodes, hubs=1):
    """A `star` whose leaves lie in a row."""
    return np.vstack([star(nodes, hubs), hubs + path(nodes - hubs)])


def stars_in_a_row(nodes, hubs):
    leaves = np.arange(hubs, nodes)
    return np.vstack([path(hubs), np.column_stack([leaves % hubs, leaves])])


def nearest_neighbors(nodes, axes, count):
    """Of points that are uniform in a cube."""
    points = np.random.default_rng(0).random((nodes, axes))
    nearest = scipy.spatial.KDTree(points).query(points, count + 1)[1][:, 1:]
    return np.column_stack([np.arange(nodes).repeat(count), nearest.ravel()])


def adjacency(edges):
    """The symmetric matrix of zeros and ones."""
    half = scipy.sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (edges.max() + 1,) * 2)
    return (half + half.T).sign()


def objects_on_a_background(count):
    """A picture of about `count` squares in random colors, and its labels. The background is 0."""
    side = math.isqrt(count)
    labels = np.zeros((side, 4, side, 4), np.int32)
    labels[:, 1:3, :, 1:3] = np.arange(1, side * side + 1).reshape(side, 1, side, 1)
    labels = labels.reshape(4 * side, 4 * side)
    colors = np.random.default_rng(0).integers(256, size=(side * side + 1, 3), dtype=np.uint8)
    return colors[labels], labels
