"""COLMAP's sparse models, binary or text."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ..cameras import Camera
from ..views import Scene, View
from .colmap_binary import BINARY_FILES, read_binary_model
from .colmap_text import PARAMETERS, PosedImage, read_text_model
from .frames import Frame, ViewLoader, image_folders, stated_frame
from .transforms import DISTORTION_KEYS, check_camera_model

_MIN_POINTS = 10


def find_models(folder: Path) -> list[Path]:
    """The folders at or under this one that hold a sparse model."""
    places = ("", "sparse/", "sparse/*/", "colmap/sparse/*/", "[0-9]/")
    files = (
        path
        for place in places
        for suffix in ("bin", "txt")
        for path in sorted(folder.glob(f"{place}cameras.{suffix}"))
    )
    return list(dict.fromkeys(path.parent for path in files))


def _frame(image: PosedImage) -> Frame:
    """An image's camera in OpenGL's axes, with depth bounds from the points that it sees."""
    check_camera_model(image.lens.model)
    values = dict(zip(PARAMETERS[image.lens.model], image.lens.parameters, strict=True))
    focal = [values.get(key, values.get("f")) for key in ("fx", "fy")]
    intrinsics = *focal, values["cx"], values["cy"]
    # COLMAP's cameras look along z, with y down.
    pose = image.world_from_camera * (1, -1, -1, 1)
    distortion = [values.get(key, 0) for key in DISTORTION_KEYS]
    camera = Camera(image.lens.width, image.lens.height, intrinsics, pose, distortion)

    depths = (np.reshape(image.points, (-1, 3)) - camera.position) @ camera.forward
    if len(depths := depths[depths > 0]) < _MIN_POINTS:
        return stated_frame(image.name, camera, None)
    near, far = np.percentile(depths, (1, 99))
    return stated_frame(image.name, camera, (near, far))


def is_text_model(folder: Path) -> bool:
    """Whether the text files are the model. The binary ones come first, as in COLMAP."""
    is_binary = all((folder / name).exists() for name in BINARY_FILES)
    return not is_binary and (folder / "cameras.txt").exists()


def read_model(folder: Path) -> list[PosedImage]:
    """Read a model's registered images."""
    return read_text_model(folder) if is_text_model(folder) else read_binary_model(folder)


def read_colmap(folders: list[Path], loader: ViewLoader) -> Scene:
    """Read the model that has the most registered images."""
    folder, images = max(((f, read_model(f)) for f in folders), key=lambda model: len(model[1]))
    if not images:
        raise ValueError(f"the COLMAP model in {folder} has no posed images; run its mapper first")
    around = [folder, *folder.absolute().parents[:3]]
    root = next((up for up in around if any(map(Path.is_dir, image_folders(up)))), folder)
    scene = loader.scene(root, [_frame(image) for image in sorted(images, key=lambda i: i.name)])
    points = {image.name: np.reshape(image.points, (-1, 3)) for image in images}

    def with_points(view: View) -> View:
        seen = points.get(view.name, np.empty((0, 3)))
        return replace(view, points=seen[np.isfinite(seen).all(axis=1)])

    train, test = (list(map(with_points, views)) for views in (scene.train, scene.test))
    return replace(scene, train=train, test=test)
