"""Photographs that structure from motion can place: a patterned ball in a patterned room."""

import functools

import numpy as np
from PIL import ExifTags, Image
from scipy.ndimage import map_coordinates

from smalti import nerf
from smalti.nerf.scene.layout import look_at, normalize

WIDTH, HEIGHT, FOCAL = 160, 120, 150
_NOISE = np.random.default_rng(0).random((3, 32, 32, 32))
# What stores an upright picture under each EXIF orientation.
_STORE = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 2, 6, 4)), strict=True))


def camera_at(azimuth, turn=0.0, zoom=1.0):
    back, place = (
        normalize(np.array([np.cos(a), np.sin(a), 0.3])) for a in (azimuth + turn, azimuth)
    )
    pose = np.column_stack([look_at(back, np.array([0, 0, 1.0])), 3 * place])
    return nerf.Camera(WIDTH, HEIGHT, (zoom * FOCAL, zoom * FOCAL, WIDTH / 2, HEIGHT / 2), pose)


@functools.cache
def photograph(azimuth, turn=0.0, zoom=1.0):
    """RGB pixels, and where they show the ball."""
    camera = camera_at(azimuth, turn)
    rows, columns = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    local = np.dstack([columns - WIDTH / 2, HEIGHT / 2 - rows, np.full_like(rows, -zoom * FOCAL)])
    rays = normalize(local) @ camera.pose[:3, :3].T
    closest = -rays @ camera.position
    inside = 0.8**2 - 9 + closest**2
    is_ball = inside > 0
    along = np.where(is_ball, closest - np.sqrt(abs(inside)), closest + np.sqrt(7 + closest**2))
    cells = (camera.position + along[..., None] * rays) * np.where(is_ball, 12, 4)[..., None]
    red, green, blue = (
        map_coordinates(noise, cells.transpose(2, 0, 1), order=1, mode="grid-wrap")
        for noise in _NOISE
    )
    rgb = np.dstack([np.where(is_ball, 0.6 + 0.4 * red, 0.4 * red), green, 0.5 * blue])
    return np.rint(255 * rgb).astype(np.uint8), is_ball


def save(path, pixels, orientation=1, **options):
    """Save upright pixels as a camera that was held otherwise would."""
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = image.transpose(_STORE[orientation]) if orientation > 1 else image
    stored.save(path, exif=exif.tobytes(), quality=95, **options)


def save_walk(folder, count=9):
    """Save `count` photographs along an arc, and return their azimuths by name."""
    azimuths = {f"IMG {number}.JPG": 0.12 * number for number in range(count)}
    for number, (name, azimuth) in enumerate(azimuths.items()):
        save(folder / name, photograph(azimuth)[0], (1, 6, 3, 8)[number % 4])
    return azimuths
