"""Cameras to render: those of a transforms file, or of nerfstudio's `camera_path.json`."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from ..cameras import Camera
from ..views import Scene
from .transforms import frames_of, read_json

# nerfstudio turns a COLMAP model so, before it does anything else.
_COLMAP_TO_NERFSTUDIO = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class CameraPath:
    """The cameras of a file, with its frame rate if it has one."""

    cameras: list[Camera]
    is_nerfstudio: bool = False
    fps: int | None = None


def _nerfstudio_camera(content: Mapping[str, Any], entry: Mapping[str, Any]) -> Camera:
    """The camera of one entry, whose `fov` is vertical and in degrees."""
    width, height = (round(float(content[f"render_{side}"])) for side in ("width", "height"))
    if not 0 < (degrees := float(entry["fov"])) < 180:
        raise ValueError(f"fov must be in degrees and under 180, not {degrees:g}")
    focal = height / 2 / math.tan(math.radians(degrees) / 2)
    if (pose := np.array(entry["camera_to_world"], float)).size not in (12, 16):
        raise ValueError("camera_to_world must be 16 numbers, row by row")
    return Camera(width, height, (focal, focal, width / 2, height / 2), pose.reshape(-1, 4))


def _nerfstudio_path(path: Path, content: Mapping[str, Any]) -> CameraPath:
    """Parse nerfstudio's `camera_path.json`."""
    if (kind := str(content.get("camera_type") or "perspective")).lower().strip() != "perspective":
        raise ValueError(f"{path}: the camera_type {kind} is not supported; choose perspective")
    if content.get("crop"):
        warnings.warn(f"the crop in {path} is not applied", stacklevel=4)
    try:
        cameras = [_nerfstudio_camera(content, entry) for entry in content["camera_path"]]
        fps = round(float(content.get("fps") or 0))
    except KeyError as error:
        raise ValueError(f"{path} is a nerfstudio camera path, but lacks {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"cannot use the camera path {path}: {error}") from None
    return CameraPath(cameras, True, fps if 1 <= fps <= 240 else None)


def read_camera_path(path: Path, size: tuple[int, int]) -> CameraPath:
    """Read a path's cameras, in the file's own coordinates."""
    content = read_json(path)
    if isinstance(content, dict) and "camera_path" in content:
        found = _nerfstudio_path(path, content)
    else:
        frames = frames_of(path, content)
        found = CameraPath([frame.camera(*map(round, frame.size or size)) for frame in frames])
    if not found.cameras:
        raise ValueError(f"{path} has no frames")
    return found


def _denormalized(cameras: Sequence[Camera], poses: np.ndarray, turn: np.ndarray) -> list[Camera]:
    """Undo nerfstudio's defaults: the mean up is z, the mean position 0, and the farthest is 1."""
    middle, up = poses[:, :3, 3].mean(axis=0), turn @ poses[:, :3, 1].mean(axis=0)
    if np.linalg.norm(up) > 1e-9:
        turn = Rotation.align_vectors([(0, 0, 1)], [up])[0].as_matrix() @ turn
    extent = abs((poses[:, :3, 3] - middle) @ turn.T).max() or 1
    moved = []
    for camera in cameras:
        pose = turn.T @ camera.pose[:3]
        pose[:, 3] = pose[:, 3] * extent + middle
        moved.append(replace(camera, pose=pose))
    return moved


def in_scene_coordinates(
    cameras: list[Camera], captured: Sequence[Camera], is_colmap: bool = False
) -> list[Camera]:
    """A nerfstudio path, moved to the scene that these cameras captured.

    nerfstudio normalizes some scenes and not others, and the path does not say. Of the two
    readings, this is the one that lies nearer the captured poses. It is `cameras` itself if the
    path needs no move.
    """
    poses = np.array([camera.pose for camera in captured])
    spread = np.linalg.norm(poses[:, :3, 3].std(axis=0)) or 1
    weights = np.array([1, 1, 1, 1 / spread])
    tree = KDTree((poses[:, :3] * weights).reshape(-1, 12))

    def distance(path: list[Camera]) -> float:
        return float(np.mean(tree.query([(c.pose[:3] * weights).ravel() for c in path])[0]))

    moved = _denormalized(cameras, poses, _COLMAP_TO_NERFSTUDIO if is_colmap else np.eye(3))
    return min(moved, cameras, key=distance)


def load_cameras(
    path: str | PathLike[str], *, size: tuple[int, int], scene: Scene | None = None
) -> list[Camera]:
    """The cameras of a transforms file or a nerfstudio `camera_path.json`. It needs no images.

    `size` is the (width, height) of those for which the file gives none. With `scene`, a
    nerfstudio path is moved from nerfstudio's normalized coordinates to the scene's.

    Returns
    -------
    list of Camera
        In the file's order.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is not a camera path in either format.

    Examples
    --------
    >>> import json, pathlib, numpy as np
    >>> from smalti import nerf
    >>> path = {"camera_angle_x": 0.7, "frames": [{"transform_matrix": np.eye(4).tolist()}]}
    >>> _ = pathlib.Path("path.json").write_text(json.dumps(path))
    >>> nerf.load_cameras("path.json", size=(640, 480))[0].width
    640
    """
    if not isinstance(scene, Scene | None):
        raise TypeError(f"scene must be a Scene, as from load_scene, not {type(scene).__name__}")
    found = read_camera_path(Path(path), size)
    if not (found.is_nerfstudio and scene):
        return found.cameras
    captured = [view.camera for view in (*scene.train, *scene.test)]
    return in_scene_coordinates(found.cameras, captured, scene.format == "colmap")
