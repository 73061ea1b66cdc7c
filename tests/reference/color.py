import numpy as np

OUTSIDE = -32768


def extremes(image, inside, floor=-np.inf, ceiling=np.inf):
    """`image` is (rows, width, channels). The extremes of neighbors within the fences."""
    paired = inside[:, 1:] & inside[:, :-1]
    for one, other in [(image[:, 1:][paired], image[:, :-1][paired]), (image[inside],) * 2]:
        lesser, greater = np.minimum(one, other), np.maximum(one, other)
        valid = (lesser >= floor) & (greater <= ceiling)
        if valid.any() and greater[valid].min() < lesser[valid].max():
            break
    return [greater[valid].min(), lesser[valid].max()]


def lab(rgb):
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    to_xyz = np.array(
        [
            [0.412453, 0.357580, 0.180423],
            [0.212671, 0.715160, 0.072169],
            [0.019334, 0.119193, 0.950227],
        ]
    )
    xyz = linear @ (to_xyz / to_xyz.sum(axis=1, keepdims=True)).T
    f = np.where(xyz > (6 / 29) ** 3, np.cbrt(xyz), xyz / (3 * (6 / 29) ** 2) + 4 / 29)
    x, y, z = np.moveaxis(f, -1, 0)
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], axis=-1)


def working_levels(image, inside, low, high, as_lab):
    levels = np.round((image.astype(float) - low) / (high - low) * 4096)
    levels = lab(levels.clip(0, 4096) / 4096) * 40.96 if as_lab else levels.clip(-4096, 8192)
    return np.where(inside[..., None], levels, OUTSIDE)


def smooth(levels, sixteenths):
    """One pass over (depth, height, width, channels) levels."""
    levels = levels.astype(int)
    padded = np.pad(levels, [(1, 1)] * 3 + [(0, 0)], constant_values=OUTSIDE)
    pull = 0
    for axis, weight in enumerate(sixteenths):
        for shift in (-1, 1):
            other = np.roll(padded, shift, axis)[1:-1, 1:-1, 1:-1]
            pull = pull + weight * np.where(other == OUTSIDE, 0, (other - levels).clip(-410, 410))
    return np.where(levels == OUTSIDE, OUTSIDE, levels + (pull + 8) // 16)
