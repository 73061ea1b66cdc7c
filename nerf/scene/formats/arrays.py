"""The two formats that are NumPy files: Tiny NeRF's archive, and LLFF's table of poses."""

import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from ..cameras import Camera
from ..views import Scene, View, train_test_split
from .frames import ViewLoader, image_folders, images_in, stated_frame


def _shrunk(view: View, max_size: int) -> View:
    """The view, downsampled to a longest side of `max_size`."""
    height, width, _ = view.pixels.shape
    if max(height, width) <= max_size:
        return view
    picture = Image.fromarray(view.rgba().reshape(height, width, 4))
    picture.thumbnail((max_size, max_size), Image.Resampling.LANCZOS)
    pixels = np.asarray(picture)[..., : view.pixels.shape[2]]
    return View(view.camera.resized(*picture.size), pixels, view.name)


def read_tiny(path: Path, loader: ViewLoader) -> Scene:
    """Read a Tiny NeRF archive of `images`, `poses` and `focal`."""
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            images, poses, focal = archive["images"], archive["poses"], archive["focal"].item()
        if images.ndim != 4 or len(images) != len(poses):
            raise ValueError(f"images have shape {images.shape} and poses {poses.shape}")
        _, height, width, _ = images.shape
        intrinsics = focal, focal, width / 2, height / 2
        views = [
            View(Camera(width, height, intrinsics, pose), image, f"view {number}")
            for number, (image, pose) in enumerate(zip(images, poses, strict=True))
        ]
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not an archive of images, poses and focal: {error}") from None
    return train_test_split([_shrunk(view, loader.max_size) for view in views])


def read_llff(path: Path, loader: ViewLoader) -> Scene:
    """Read LLFF's `poses_bounds.npy`, and the images beside it."""
    try:
        with path.open("rb") as stream:
            table = np.lib.format.read_array(stream)
    except ValueError as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    if table.shape[1:] != (17,) or table.dtype.kind != "f" or not np.isfinite(table).all():
        raise ValueError(f"{path} must hold 17 finite numbers a view; it has shape {table.shape}")
    folders = [loader.images] if loader.images else image_folders(path.parent)
    listings = [images_in(folder) for folder in folders]
    # Rows pair with images by order alone, so a gap would shift every later camera.
    pictures = next((found for found in listings if len(found) == len(table)), None)
    if not pictures:
        raise ValueError(
            f"{path} has {len(table)} cameras, but the images folder has "
            f"{max(map(len, listings))} pictures; give the right one as images= (--images)"
        )
    frames = []
    for picture, row in zip(pictures, table, strict=True):
        down, right, back, position, (height, width, focal) = row[:15].reshape(3, 5).T
        pose = np.column_stack([right, -down, back, position])
        camera = Camera(round(width), round(height), (focal, focal, width / 2, height / 2), pose)
        depths = (row[15], row[16]) if 0 < row[15] <= row[16] else None
        frames.append(stated_frame(picture.name, camera, depths))
    return replace(loader, images=pictures[0].parent).scene(path.parent, frames)
