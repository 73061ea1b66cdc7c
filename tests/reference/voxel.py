"""Rendering and training a voxel grid, a ray and a sample at a time.

`xp` is NumPy, or torch for autograd. The layouts are those of `kernels/voxel/spec.py`.
"""

import itertools

import numpy as np
from scipy.ndimage import map_coordinates

from .nerf import project


def corners(place, shape):
    """The eight indices around a place in an array, each with its trilinear weight."""
    cell = np.minimum(place.astype(int), np.array(shape[:3]) - 2)
    around = cell + list(itertools.product((0, 1), repeat=3))
    return [(tuple(corner), float(np.prod(1 - abs(place - corner)))) for corner in around]


def trilinear(array, place):
    return sum(array[corner] * weight for corner, weight in corners(place, array.shape))


def basis_at(table, view):
    """The (3, 16) color basis in a unit direction."""
    return trilinear(table, (view[::-1] + 1) / 2 * (len(table) - 1))


def march(xp, dense, table, cells, low, spacing, step, contraction, ray, min_weight=None):
    """The weights, colors and s of one ray's samples.

    No gradient passes through a sample that weighs at most `min_weight`.
    """

    def let_through(log_density):
        return xp.exp(-(xp.exp(log_density) * step).clip(max=20))

    transmittance, samples, basis = 1.0, [], basis_at(table, ray[8:11])
    for s in np.arange(ray[6] + ray[11] * step, ray[7], step):
        along = np.sign(s) * 1.5 / max(2.5 - abs(s), 1e-4) if contraction and abs(s) > 1.5 else s
        point = ray[:3] + along * ray[3:6]
        if contraction and (reach := abs(point).max()) > 1:
            point = point / reach * (1 + contraction - contraction / reach)
        place = ((point - low) / spacing)[::-1].clip(0, np.array(cells.shape) - 1)
        if cells[tuple(place.astype(int))] and transmittance >= 2e-3:
            values = trilinear(dense, place)
            logits, density = basis @ values, values[3]
            if min_weight is not None and transmittance * (1 - let_through(density)) <= min_weight:
                logits, density = logits.detach(), density.detach()
            after = transmittance * let_through(density)
            samples.append((transmittance - after, 1 / (1 + xp.exp(-logits)), float(s)))
            transmittance = after
    return samples


def exposed(samples, gain, offset, background):
    """A ray's color."""
    return background + sum(w * (c * gain + offset - background) for w, c, _ in samples)


def color_error(samples, target):
    """A ray's color less its target's. Brighter than a clipped target is no error."""
    color = exposed(samples, target[8:11], target[12:15], target[4:7])
    return (color - target[:3]) * ~((target[:3] >= 0.99) & (color > 1))


def ray_loss(samples, last_s, target, distortion, near_camera, depth, width):
    loss, pull = (color_error(samples, target) ** 2).sum() / 2, 0
    for weight, _, s in samples:
        spread = sum(other * abs(s - t) for other, _, t in samples) / 2
        loss = loss + weight * (distortion * spread + near_camera * (last_s - s))
        pull = pull + weight / (1 + abs(s - target[11]) / width)
    return target[3] * loss - target[15] * depth * pull


def rmsprop(values, moments, gradient, neighbors, rates, tv_weights):
    """Every node's values and moments after a step, with a Huber total variation."""
    smoothing = (values[:, None] - values[neighbors]).clip(-1, 1).sum(axis=1)
    gradient = gradient + tv_weights * smoothing
    squares = np.where(np.arange(16) == 11, 1, gradient**2 + 1e-12)
    moments = moments + 0.03 * (squares - moments)
    return (values - rates * gradient * np.sqrt(moments[:, 11:12] / moments)).clip(-15, 15), moments


def splitmix64(seed, counter):
    bits = (seed + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def draw(number, sizes, errors, anchors, first, stride, seed, floor):
    """The view, column, row and tile of a batch's ray, and the weight of its loss."""
    bits = splitmix64(seed, 2 * number)
    if len(anchors) and number % 16 == 0:
        return (*anchors[(bits >> 33) * len(anchors) >> 31], -1), 0
    tiles = [
        (view, left, top, min(8, width - left), min(8, height - top))
        for view, (width, height) in enumerate(sizes)
        for top in range(0, height, 8)
        for left in range(0, width, 8)
    ]
    candidates = (first + (8 * number + np.arange(8)) * stride) % len(tiles)
    chances = errors[candidates].astype(float) + floor
    chosen = np.searchsorted(chances.cumsum(), chances.sum() * (bits & 0xFFFF) / 2**16, "right")
    view, left, top, columns, rows = tiles[candidates[chosen]]
    column, row = (side * (bits >> low & 0xFFF) >> 12 for side, low in ((columns, 16), (rows, 28)))
    weight = chances.mean() / chances[chosen] * columns * rows / 64
    return (view, left + column, top + row, candidates[chosen]), weight


def tally(samples, target, view, tile, errors, sums):
    """Add a ray to its tile's error, and to its view's normal equations."""
    error = np.linalg.norm(color_error(samples, target)) * (target[3] > 0)
    errors[tile] += 0.2 * (error - errors[tile])
    color, opacity = exposed(samples, 1, 0, np.zeros(3)), np.full(3, sum(w for w, _, _ in samples))
    wanted = target[:3] - (1 - opacity) * target[4:7]
    terms = color * color, color * opacity, opacity * opacity, color * wanted, opacity * wanted
    sums[view, :, :3] += target[3] * (wanted < 0.99) * np.array(terms)


def patch_score(image, place, points, other, lens):
    """The NCC of a patch with what the `other` image shows of it; 0 near or past its border.

    `points` are in the world: the patch's center, and a pixel to its right and one below.
    """

    def normalized(picture, places):
        patch = map_coordinates(picture, places.T[::-1] - 0.5, float, order=1, mode="nearest")
        return (patch - patch.mean()) / np.sqrt(len(patch) * (patch.var() + 4))

    center, *beside = project(points, *lens)
    if not ((center > 2) & (center < np.array(other.shape[::-1]) - 2)).all():
        return 0
    offsets = np.array([(x, y) for y in range(6) for x in range(6) if x % 5 or y % 5]) - 2.5
    warped = center + offsets @ (beside - center)
    return normalized(image, place + offsets) @ normalized(other, warped)


def residual_sums(image, camera, nearest, share, points, directions):
    """What `add_residual` adds for each point, from a `Camera` and its unpadded RGBA residual."""
    from smalti.kernels.voxel.cpu import transfer

    def cubic(distances):
        d = abs(distances)
        outer = -0.5 * d**3 + 2.5 * d**2 - 4 * d + 2
        return np.where(d < 1, 1.5 * d**3 - 2.5 * d**2 + 1, np.where(d < 2, outer, 0))

    sums, padded = np.zeros((len(points), 4)), np.pad(image, [(2, 2), (2, 2), (0, 0)], "edge")
    for at, (u, v) in enumerate(camera.project(points)[0]):
        if np.isnan(u):
            continue
        offset = points[at] - camera.position
        distance = np.linalg.norm(offset)
        angle = np.hypot(np.linalg.norm(offset / distance - directions[at]), transfer.MIN_ANGLE)
        edge = min(u, v, camera.width - u, camera.height - v)
        weight = share * min(edge / (transfer.FADE * camera.width), 1) / angle
        expected = 255 * nearest / distance
        miss = (image[int(v), int(u), 3] - expected) / (transfer.DEPTH_TOLERANCE * expected + 1)
        seen = weight / (1 + miss**2)
        down = cubic(np.arange(-2, camera.height + 2) + 0.5 - v)
        across = cubic(np.arange(-2, camera.width + 2) + 0.5 - u)
        color = np.einsum("y,x,yxc->c", down, across, padded[..., :3])
        sums[at, :3] = seen * (color - transfer.ZERO_LEVEL) / 255
        sums[at, 3] = seen + transfer.HIDDEN_WEIGHT * (weight - seen)
    return sums
