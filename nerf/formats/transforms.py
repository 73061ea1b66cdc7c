"""The `transforms*.json` of Blender, instant-ngp and nerfstudio."""

import json
import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

from smalti.nerf.cameras import Camera
from smalti.nerf.formats.frames import Frame, Reader
from smalti.nerf.scene import Scene

PINHOLE_MODELS = ("SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
DISTORTION = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
_LISTED_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
# instant-ngp names no model: it marks its other lenses with these keys.
_OTHER_LENSES = {
    "is_fisheye": "fisheye",
    "ftheta_p1": "f-theta fisheye",
    "latlong": "latitude-longitude panorama",
    "equirectangular": "equirectangular panorama",
    "orthographic": "orthographic",
}
_FOCAL_KEYS = frozenset({"fl_x", "fl_y", "camera_angle_x", "camera_angle_y", "x_fov", "y_fov"})


def check_model(model: str) -> None:
    if model.upper() not in (*PINHOLE_MODELS, "PERSPECTIVE"):
        raise ValueError(
            f"the camera model {model} is not supported; undistort the pictures first, "
            "for example with colmap image_undistorter"
        )


def _number(settings: Mapping[str, Any], key: str, default: float = 0) -> float:
    try:
        return default if settings.get(key) is None else float(settings[key])
    except (TypeError, ValueError):
        raise ValueError(f"{key} must be a number, not {settings[key]!r}") from None


def _focal(settings: Mapping[str, Any], axis: str, pixels: float) -> float:
    degrees = _number(settings, f"{axis}_fov")
    angle = _number(settings, f"camera_angle_{axis}", math.radians(degrees))
    if not 0 <= angle < math.pi:
        raise ValueError(f"camera_angle_{axis} must be in radians and under π, not {angle}")
    return _number(settings, f"fl_{axis}", angle and pixels / 2 / math.tan(angle / 2))


def _camera(settings: Mapping[str, Any], width: int, height: int) -> Camera:
    stated_width, stated_height = _stated_size(settings) or (width, height)
    fx, fy = _focal(settings, "x", stated_width), _focal(settings, "y", stated_height)
    if not (fx or fy):
        raise ValueError("it has no focal length: give fl_x or camera_angle_x")
    cx, cy = _number(settings, "cx", stated_width / 2), _number(settings, "cy", stated_height / 2)
    # Those of a picture twice the size would still lie inside this one, near its corner.
    if max(abs(cx / width - 0.5), abs(cy / height - 0.5)) > 0.2 and not _stated_size(settings):
        raise ValueError(
            "cx and cy lie far from the picture's centre: give the w and h that they are for"
        )
    across, down = width / stated_width, height / stated_height
    intrinsics = (fx or fy) * across, (fy or fx) * down, cx * across, cy * down
    if "transform_matrix" not in settings:
        raise ValueError("it has no transform_matrix")
    distortion = [_number(settings, key) for key in DISTORTION]
    return Camera(width, height, intrinsics, settings["transform_matrix"], distortion)


def _stated_size(settings: Mapping[str, Any]) -> tuple[float, float] | None:
    width, height = _number(settings, "w"), _number(settings, "h")
    if not (width or height):
        return None
    if not (1 <= width < math.inf and 1 <= height < math.inf):
        raise ValueError(f"w and h must both be positive, not {width:g} and {height:g}")
    return width, height


def _with_named_distortion(settings: dict[str, Any]) -> dict[str, Any]:
    """nerfstudio also takes the coefficients as one list."""
    if (listed := settings.get("distortion_params")) is None:
        return settings
    if not isinstance(listed, list) or len(listed) != len(_LISTED_DISTORTION):
        raise ValueError(f"distortion_params must be a list of {', '.join(_LISTED_DISTORTION)}")
    return settings | dict(zip(_LISTED_DISTORTION, listed, strict=True))


def _frame(path: Path, number: int, shared: dict[str, Any], own: dict[str, Any]) -> Frame:
    if _FOCAL_KEYS & own.keys():
        shared = {key: value for key, value in shared.items() if key not in _FOCAL_KEYS}
    place = f"{path}, frame {number}"

    def camera(width: int, height: int) -> Camera:
        try:
            return _camera(settings, width, height)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from None

    try:
        settings = _with_named_distortion(shared) | _with_named_distortion(own)
        model = str(settings.get("camera_model") or "OPENCV")
        check_model(next((name for key, name in _OTHER_LENSES.items() if settings.get(key)), model))
        if _number(settings, "k4") and model != "FULL_OPENCV":
            check_model(f"{model} with k4 (a fisheye's coefficient)")
        name, mask = str(own.get("file_path", f"frame {number}")), own.get("mask_path")
        mask_file = path.parent / str(mask).replace("\\", "/") if mask else None
        size, is_in_pixels = _stated_size(settings), settings.get("fl_x") or settings.get("fl_y")
        return Frame(
            name, size, camera, mask=mask_file, trusts_picture=bool(is_in_pixels and not size)
        )
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def _read(path: Path) -> tuple[dict[str, Any], list[Frame]]:
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    frames = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError(f'{path} has no list of "frames", so it is not a transforms file')
    return content, [_frame(path, number, content, own) for number, own in enumerate(frames)]


def _listed(content: dict[str, Any], split: str, frames: list[Frame]) -> list[Frame]:
    def plain(name: Any) -> PurePosixPath:
        return PurePosixPath(str(name).replace("\\", "/"))

    names = set(map(plain, content.get(f"{split}_filenames") or ()))
    return [frame for frame in frames if plain(frame.name) in names]


def read_transforms(path: Path, reader: Reader) -> Scene:
    content, frames = _read(path)
    test = _listed(content, "test", frames) or _listed(content, "val", frames)
    if path.stem.endswith("_train"):
        others = (path.with_stem(path.stem[:-5] + split) for split in ("test", "val"))
        test = next((_read(other)[1] for other in others if other.exists()), test)
    return reader.scene(path.parent, _listed(content, "train", frames) or frames, test)


def load_cameras(path: str | PathLike[str], *, size: tuple[int, int]) -> list[Camera]:
    """The cameras of a transforms file, which needs no pictures.

    `size` is the (width, height) of those for which the file gives no `w` and `h`.
    """
    frames = _read(Path(path))[1]
    if not frames:
        raise ValueError(f"{path} has no frames")
    return [frame.camera(*map(round, frame.size or size)) for frame in frames]
