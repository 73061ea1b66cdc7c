"""COLMAP's sparse models, binary or text."""

from pathlib import Path
from typing import Any

import numpy as np

from smalti.nerf.cameras import Camera
from smalti.nerf.formats.frames import Frame, Reader, picture_folders, stated_frame
from smalti.nerf.formats.transforms import DISTORTION, check_model
from smalti.nerf.scene import Scene

_LEAST_POINTS = 10


def find_models(folder: Path) -> list[Path]:
    places = ("", "sparse/", "sparse/*/", "colmap/sparse/*/", "[0-9]/")
    files = (
        path
        for place in places
        for suffix in ("bin", "txt")
        for path in sorted(folder.glob(f"{place}cameras.{suffix}"))
    )
    return list(dict.fromkeys(path.parent for path in files))


def _frame(image: Any, model: Any) -> Frame:
    lens = image.camera
    check_model(lens.model.name)
    values = dict(zip(lens.params_info.split(", "), lens.params, strict=True))
    values.setdefault("k1", values.get("k", 0))
    intrinsics = lens.focal_length_x, lens.focal_length_y, values["cx"], values["cy"]
    # COLMAP's cameras look along z, with y down.
    pose = image.cam_from_world().inverse().matrix() * (1, -1, -1, 1)
    distortion = [values.get(key, 0) for key in DISTORTION]
    camera = Camera(lens.width, lens.height, intrinsics, pose, distortion)

    points = [model.points3D[seen.point3D_id].xyz for seen in image.get_observation_points2D()]
    depths = (np.reshape(points, (-1, 3)) - camera.position) @ camera.forward
    if len(depths := depths[depths > 0]) < _LEAST_POINTS:
        return stated_frame(image.name, camera, None)
    near, far = np.percentile(depths, (1, 99))
    return stated_frame(image.name, camera, (near, far))


def read_colmap(folders: list[Path], reader: Reader) -> Scene:
    """Of several models, the one with the most pictures."""
    try:
        import pycolmap
    except ImportError:
        raise ModuleNotFoundError(
            "COLMAP models need the colmap extra: run pip install '.[colmap]' in smalti's folder"
        ) from None
    models = {}
    for folder in folders:
        try:
            models[folder] = pycolmap.Reconstruction(str(folder))
        except (ValueError, RuntimeError, IndexError, MemoryError) as error:
            raise ValueError(f"cannot read the COLMAP model in {folder}: {error}") from None
    folder = max(models, key=lambda folder: models[folder].num_reg_images())
    model = models[folder]
    images = sorted((i for i in model.images.values() if i.has_pose), key=lambda i: i.name)
    around = [folder, *folder.absolute().parents[:3]]
    root = next((up for up in around if any(map(Path.is_dir, picture_folders(up)))), folder)
    return reader.scene(root, [_frame(image, model) for image in images])
