"""Objects with a true alpha, the backdrops to compose them on, and the errors of a cutout."""

import numpy as np
import scipy.ndimage
import simplejpeg
from PIL import Image, ImageDraw

BACKDROPS = ("white", "color", "noisy", "jpeg", "shaded")


def resized(picture, shape):
    return np.asarray(Image.fromarray(picture).resize(shape[::-1], Image.Resampling.BICUBIC))


def furry(rng, texture, shape, hairs=250):
    """RGBA: a lobed body with a hole, thin legs and hair, drawn large and averaged down."""
    fine = 4 if max(shape) < 1500 else 2
    canvas = Image.new("L", (fine * shape[1], fine * shape[0]))
    draw, size = ImageDraw.Draw(canvas), fine * min(shape)
    middle, phases = (canvas.width + 1j * canvas.height) / 2, rng.uniform(0, 7, 2)

    def rim(angle):
        radius = 0.26 + 0.04 * np.sin(3 * angle + phases[0]) + 0.02 * np.sin(7 * angle + phases[1])
        return size * radius * np.exp(1j * angle)

    def points(path):
        return [(point.real, point.imag) for point in middle + path]

    def stroke(angle, length, width):
        turns = np.exp(1j * (angle + rng.normal(0, 0.3) + np.linspace(0, rng.normal(0, 0.8), 12)))
        path = 0.9 * rim(angle) + size * length * (turns.cumsum() - turns[0]) / 12
        draw.line(points(path), 255, max(round(width), 1), joint="curve")

    draw.polygon(points(rim(np.linspace(0, 2 * np.pi, 720))), 255)
    draw.polygon(points(0.15 * rim(np.linspace(0, 2 * np.pi, 90)) + 0.08 * size), 0)
    for angle in rng.uniform(0.5, 2.6, 4):
        stroke(angle, 0.17, 0.012 * size)
    for angle in rng.uniform(3.3, 6.1, hairs):
        stroke(
            angle, rng.uniform(0.04, 0.1), fine * rng.uniform(0.3, 1.3) * (min(shape) / 400) ** 0.5
        )
    colors = 0.45 * resized(texture, shape) + rng.uniform(0, 120, 3)
    return np.dstack([colors.astype(np.uint8), np.asarray(canvas.reduce(fine))])


def lifted(picture, mask):
    """RGBA: a photograph's object with a smooth edge and a margin, clear of its old background."""
    inner = scipy.ndimage.binary_erosion(mask, iterations=2)
    alpha = (scipy.ndimage.gaussian_filter(inner * 1.0, 1.2) - 0.5) * 2.2 + 0.5
    rgba = np.dstack([picture, (255 * alpha.clip(0, 1)).round().astype(np.uint8)])
    return np.pad(rgba, ((24, 24), (24, 24), (0, 0)))


def over(rgba, backdrop):
    """The float picture of straight RGBA on a backdrop."""
    alpha = rgba[..., 3:] / np.float32(255)
    return alpha * rgba[..., :3] + (1 - alpha) * np.asarray(backdrop, np.float32)


def reflected(rgba, gain=0.45, reach=0.8, blur=1.0, by_column=False):
    """RGBA of an object that stands on its fading reflection, and the object's own alpha.

    The mirror is its lowest row or, `by_column`, the lower edge of an upright solid's foot.
    """
    rows = np.flatnonzero(rgba[..., 3].any(axis=1))
    tall = rows[-1] + 1 - rows[0]
    rgba = np.pad(rgba[: rows[-1] + 1], ((0, tall), (0, 0), (0, 0)))
    feet = len(rgba) - (rgba[::-1, :, 3] > 127).argmax(axis=0) if by_column else rows[-1] + 1
    depths = np.arange(len(rgba))[:, None] - np.broadcast_to(feet, rgba.shape[1])
    mirrored = np.take_along_axis(rgba, (feet - 1 - depths).clip(0, len(rgba) - 1)[..., None], 0)
    alpha = mirrored[..., 3:] / 255
    layers = np.dstack([mirrored[..., :3] * alpha, alpha])
    colors, alpha = np.dsplit(scipy.ndimage.gaussian_filter(layers, (blur, blur, 0)), [3])
    fade = gain * (1 - depths / (reach * tall)).clip(0) * (depths >= 0)
    below = np.dstack([colors / alpha.clip(1e-6), 255 * alpha[..., 0] * fade]).round()
    both = Image.alpha_composite(Image.fromarray(below.astype(np.uint8)), Image.fromarray(rgba))
    return np.asarray(both), rgba[..., 3]


def composed(rng, rgba, backdrop):
    """The 8-bit picture of an object on one of `BACKDROPS`, on "shadow", or on a photograph."""
    shape = rgba.shape[:2]
    if not isinstance(backdrop, str):
        return over(rgba, resized(backdrop, shape)).round().astype(np.uint8)
    color = np.full(3, 255.0) if backdrop in ("white", "jpeg") else rng.uniform(20, 250, 3)
    if backdrop == "shaded":
        y, x = (np.linspace(-1, 1, side) + rng.uniform(-0.4, 0.4) for side in shape)
        color = color * (0.75 + 0.25 * np.exp(-(y[:, None] ** 2 + x**2) / 1.5))[..., None]
    if backdrop == "shadow":
        cast = np.roll(rgba[..., 3] / 255, (shape[0] // 16, shape[1] // 25), (0, 1))
        color = 245 * (1 - 0.4 * scipy.ndimage.gaussian_filter(cast, shape[0] / 40))[..., None]
    noise = {"noisy": 5, "shaded": 1.5, "shadow": 1}.get(backdrop, 0)
    picture = over(rgba, color) + rng.normal(0, noise, (*shape, 3))
    picture = picture.clip(0, 255).round().astype(np.uint8)
    if backdrop == "jpeg":
        return simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(picture, 80, colorsubsampling="420"))
    return picture


def psnr_on_black(cutout, truth):
    return 10 * np.log10(255**2 / np.mean((over(cutout, 0) - over(truth, 0)) ** 2))


def trimap_of(alpha, radius):
    """128 within `radius` pixels of any that is translucent or on the outline."""
    least = scipy.ndimage.minimum_filter(alpha, 2 * radius + 1)
    most = scipy.ndimage.maximum_filter(alpha, 2 * radius + 1)
    return np.where((least == 255) | (most == 0), alpha, np.uint8(128))


def errors(cutout, truth, trimap):
    """Mean absolute errors from 0 to 1 over the unknown pixels: of alpha, and of color on black."""
    cutout, truth = (rgba[(trimap > 0) & (trimap < 255)] for rgba in (cutout, truth))
    of_alpha = abs(cutout[:, 3] / 255 - truth[:, 3] / 255).mean()
    return of_alpha, abs(over(cutout, 0) - over(truth, 0)).mean() / 255
