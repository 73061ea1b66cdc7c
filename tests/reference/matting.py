import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)


def windows(values, radius=1):
    """The square around each pixel. The rim repeats."""
    return sliding_window_view(np.pad(values, radius, "edge"), (2 * radius + 1,) * 2)


def outline_depths(sides, limit):
    reached = (windows(sides)[..., CROSS] + sides[..., None] == 1).any(axis=2)
    depths = np.full(sides.shape, limit + 1)
    for depth in range(1, limit + 1):
        depths[reached & (depths > depth)] = depth
        reached = windows(reached)[..., CROSS | bool(depth % 2)].any(axis=2)
    return depths


def compare_with_backdrop(rgb, by_row, by_column, noise, tint):
    """The distances; and a margin, which is positive where the backdrop is dimmed."""
    back = np.einsum("yct,tx->yxc", by_row, by_column, dtype=float).clip(0, 255)
    distances = np.linalg.norm(rgb - back, axis=2)
    along = ((rgb - back) * back).sum(axis=2) / np.maximum(np.linalg.norm(back, axis=2), 1e-9)
    astray = np.sqrt(np.maximum(distances**2 - along**2, 0))
    return np.minimum(distances, 255), np.minimum(-along, noise + tint * distances - astray)


def where_smooth(values, among, step, limit):
    sums = windows(np.pad(values.astype(int), step, "edge")).sum(axis=(2, 3))
    down, across = (np.roll(sums, step, axis) + np.roll(sums, -step, axis) for axis in (0, 1))
    bends = np.maximum(abs(down - 2 * sums), abs(across - 2 * sums))
    return among & (bends[step:-step, step:-step] <= 9 * limit)


def where_dipping(values, among, share):
    return among & (values < share * windows(windows(values).max(axis=(2, 3))).min(axis=(2, 3)))


def color_bins(rgb):
    luma = rgb @ np.array([77, 151, 28]) // 256
    axes = luma, 128 + 2 * (rgb[..., 0] - luma), 128 + 2 * (rgb[..., 2] - luma)
    return np.ravel_multi_index([axis.clip(0, 255) * 12 // 256 for axis in axes], (12,) * 3)


def weigh_by_color(rgb, scores, in_band, favors, cell):
    """`in_band` has a flag for each pixel, and `favors` a value for each cell and bin."""
    down, across = (
        np.array(
            [np.interp((np.arange(size) + 0.5) / cell - 0.5, range(n), one) for one in np.eye(n)]
        )
        for size, n in zip(scores.shape, favors.shape[:2], strict=True)
    )
    favor = np.einsum("iy,jx,ijyx->yx", down, across, favors[:, :, color_bins(rgb)])
    pro, con = (scores + 0.02) * favor, (1.02 - scores) * (1 - favor)
    taps = np.array([1, 4, 6, 4, 1]) / 16
    blurred = windows(np.where(in_band, pro / (pro + con), scores), 2) @ taps @ taps
    return np.where(in_band, blurred, scores)


def _rim(trimap, level, spacing):
    """The last pixel in each square that has the `level`, beside one that does not."""
    on_rim = (trimap == level) & (windows(trimap)[..., CROSS] != level).any(axis=2)
    return np.array(list({tuple(at // spacing): at for at in np.argwhere(on_rim)}.values()))


def _nearest(places, middle):
    """The 16 nearest, repeated if they are too few. None if a tie leaves that open."""
    distances = ((places - middle) ** 2).sum(axis=1)
    order, cut = distances.argsort(), 16 if len(places) > 16 else 16 % len(places)
    if cut and distances[order[cut - 1]] == distances[order[cut]]:
        return None
    return places[np.resize(order, 16)]


def _posterior(color, gray, fore, back, weights, model):
    """Alpha's mean and deviation, and the two mean colors, over all 3 × 16 × 16 hypotheses."""
    sigma, _, mixing, lean = model
    fore, back = np.broadcast_arrays(fore[:, None], back)
    squared, odds = ((fore - back) ** 2).sum(axis=2), np.exp(lean * (gray - 128) / 128)
    mixed = (((color - back) * (fore - back)).sum(axis=2) / (squared + 1)).clip(0, 1)
    alpha = np.array([np.ones_like(mixed), np.zeros_like(mixed), mixed])
    prior = np.broadcast_arrays(odds, 1 / odds, mixing * sigma / np.sqrt(squared + sigma**2))
    missed = ((color - back - alpha[..., None] * (fore - back)) ** 2).sum(axis=3)
    posterior = np.outer(*weights) * prior * (missed / sigma**2 + 1) ** -3
    posterior /= posterior.sum()
    mean = (posterior * alpha).sum()
    deviation = np.sqrt((posterior * (alpha - mean) ** 2).sum())
    return 255 * mean, 255 * deviation, *np.tensordot(posterior.sum(0), np.dstack([fore, back]))


def sample_alpha(rgb, trimap, spacing, model):
    """(height, width, 8): alpha, its deviation, and the two colors. NaN where samples are tied."""
    rgb, out = rgb.astype(float), np.zeros((*trimap.shape, 8))
    out[..., 0] = trimap
    rims = [_rim(trimap, level, spacing) for level in (255, 0)]
    for at in np.argwhere((trimap > 0) & (trimap < 255)):
        middle = at // (2 * spacing) * 2 * spacing + spacing - 0.5
        near, (y, x) = [_nearest(rim, middle) for rim in rims], at
        if any(places is None for places in near):
            out[y, x] = np.nan
            continue
        weights = [(((places - at) ** 2).sum(axis=1) / model[1] ** 2 + 1) ** -2 for places in near]
        fore, back = (rgb[tuple(places.T)] for places in near)
        out[y, x] = _posterior(rgb[y, x], int(trimap[y, x]), fore, back, weights, model)
    return out


def matting_laplacian(rgb, epsilon):
    """Levin, Lischinski and Weiss's matrix, over the 3×3 windows that fit in the picture."""
    count = rgb[..., 0].size
    pixels = sliding_window_view(np.arange(count).reshape(rgb.shape[:2]), (3, 3)).reshape(-1, 9)
    colors = rgb.reshape(-1, 3)[pixels]
    colors = colors - colors.mean(axis=1, keepdims=True)
    across = colors.swapaxes(1, 2)
    fits = colors @ np.linalg.solve(across @ colors + 9 * epsilon * np.eye(3), across) + 1 / 9
    laplacian = np.zeros((count, count))
    np.add.at(laplacian, (pixels[:, :, None], pixels[:, None]), np.eye(9) - fits)
    return laplacian


def smooth_alpha(rgb, trimap, alpha, weights, epsilon):
    """The exact minimum in each tile of 24 pixels, with a margin of 4."""
    out, (height, width) = np.zeros(np.add(trimap.shape, 24)), trimap.shape
    for top in range(0, height, 24):
        for left in range(0, width, 24):
            span = np.arange(-4, 28)
            tile = np.ix_((top + span).clip(0, height - 1), (left + span).clip(0, width - 1))
            laplacian, solved = matting_laplacian(rgb[tile], epsilon), alpha[tile].ravel() * 1.0
            free = np.flatnonzero((trimap[tile] > 0) & (trimap[tile] < 255))
            system = laplacian[np.ix_(free, free)] + np.diag(weights[tile].ravel()[free])
            solved[free] -= np.linalg.solve(system, (laplacian @ solved)[free])
            out[top : top + 24, left : left + 24] = solved.reshape(32, 32)[4:-4, 4:-4]
    return out[:height, :width].clip(0, 255)


def unmix(rgb, alpha, colors, back_variance):
    share, (fore, back) = alpha[..., None] / 255, np.split(colors * 1.0, 2, axis=2)
    missed = rgb - share * fore - (1 - share) * back
    fore += missed * share / (share**2 + back_variance * (1 - share) ** 2)
    return np.dstack([fore.clip(0, 255) * (share > 0), alpha])
