"""COLMAP's binary models."""

import struct
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np

from ....core.optional import import_optional
from .colmap_text import Lens, PosedImage

BINARY_FILES = "cameras.bin", "images.bin", "points3D.bin"

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # its id, model, width and height; then its parameters
_IMAGE = struct.Struct("<I7dI")  # its id, pose and camera; then its name and observations
_POINT = struct.Struct("<Q3d3Bd")  # its id, position, color and error; then its track
_OBSERVATION_BYTES, _TRACK_ELEMENT_BYTES = 24, 8


def _end_of_list(content: bytes, start: int, item_bytes: int) -> int:
    return start + _COUNT.size + item_bytes * _COUNT.unpack_from(content, start)[0]


def _is_cut_short(name: str, content: bytes, pycolmap: ModuleType) -> bool:
    """Whether a file ends within its records. pycolmap would read garbage, or fill the memory."""
    end = _COUNT.size
    try:
        for _ in range(_COUNT.unpack_from(content)[0]):
            if name == "cameras.bin":
                model = pycolmap.CameraModelId(_CAMERA.unpack_from(content, end)[1])
                camera = pycolmap.Camera.create_from_model_id(1, model, 1, 1, 1)
                end += _CAMERA.size + camera.params.nbytes
            elif name == "images.bin":
                end_of_name = content.index(b"\0", end + _IMAGE.size) + 1
                end = _end_of_list(content, end_of_name, _OBSERVATION_BYTES)
            else:
                end = _end_of_list(content, end + _POINT.size, _TRACK_ELEMENT_BYTES)
    except (struct.error, ValueError, OverflowError):
        return True
    return end > len(content)


def read_binary_model(folder: Path) -> list[PosedImage]:
    """Read a binary model's registered images, with pycolmap."""
    pycolmap = import_optional("pycolmap", "colmap", "a binary COLMAP model")
    try:
        # A tool from before COLMAP 3.12 edits these three files and leaves `frames.bin`, whose
        # old poses pycolmap would prefer. Every version keeps the poses in `images.bin`.
        with tempfile.TemporaryDirectory() as copy:
            for name in BINARY_FILES:
                content = (folder / name).read_bytes()
                if _is_cut_short(name, content, pycolmap):
                    raise ValueError(f"{name} is cut short")
                Path(copy, name).write_bytes(content)
            model = pycolmap.Reconstruction(copy)
    except (FileNotFoundError, ValueError, RuntimeError, IndexError, MemoryError) as error:
        raise ValueError(f"cannot read the COLMAP model in {folder}: {error}") from None
    images = []
    for image in (image for image in model.images.values() if image.has_pose):
        camera = image.camera
        lens = Lens(camera.model.name, camera.width, camera.height, list(camera.params))
        seen = (point.point3D_id for point in image.get_observation_points2D())
        points = np.array([model.points3D[at].xyz for at in seen if at in model.points3D])
        pose = image.cam_from_world().inverse().matrix()
        images.append(PosedImage(image.name, lens, pose, points))
    return images
