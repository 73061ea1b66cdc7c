"""The `transforms*.json` of Blender, instant-ngp and nerfstudio."""

import json
import math
import warnings
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, cast

from ..cameras import Camera
from ..views import Scene
from .colmap_text import PARAMETERS
from .frames import Frame, ViewLoader

DISTORTION_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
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
_MAX_LENS_MISMATCH = 1.05
_MIN_CHECKED_SIDE = 8
_MIN_FOCAL_PER_SIDE = 0.07  # a pinhole that sees over 164°


def check_camera_model(model: str) -> None:
    """Check that a COLMAP camera model is a pinhole with OpenCV's distortion."""
    if model.upper() not in (*PARAMETERS, "PERSPECTIVE"):
        raise ValueError(
            f"the camera model {model} is not supported; undistort the pictures first, "
            "for example with colmap image_undistorter"
        )


def _number(settings: Mapping[str, Any], key: str, default: float = 0) -> float:
    try:
        return default if settings.get(key) is None else float(settings[key])
    except (TypeError, ValueError):
        raise ValueError(f"{key} must be a number, not {settings[key]!r}") from None


def _angle(settings: Mapping[str, Any], axis: str) -> float:
    """The field of view along an axis, in radians; 0 if none is given."""
    degrees = _number(settings, f"{axis}_fov")
    angle = _number(settings, f"camera_angle_{axis}", math.radians(degrees))
    if not 0 <= angle < math.pi:
        raise ValueError(f"camera_angle_{axis} must be in radians and under π, not {angle}")
    return angle


def _focal(settings: Mapping[str, Any], axis: str, pixels: float) -> float:
    """The focal length along an axis, in pixels; 0 if none is given."""
    angle = _angle(settings, axis)
    return _number(settings, f"fl_{axis}", angle and pixels / 2 / math.tan(angle / 2))


def _lens_scale(settings: Mapping[str, Any], width: float, height: float) -> float:
    """How many times larger than this are the images that the lens's pixel values are for.

    A focal length beside an angle of view gives their size away.
    """
    for axis, side in (("x", width), ("y", height)):
        focal, angle = _number(settings, f"fl_{axis}"), _angle(settings, axis)
        if not (0 < focal < math.inf and angle):
            continue
        implied = 2 * focal * math.tan(angle / 2)
        factor = max(implied / side, side / implied)
        if factor < _MAX_LENS_MISMATCH:
            return 1
        conflict = (
            f"fl_{axis} and camera_angle_{axis} disagree: together they are for pictures "
            f"{implied / side:.3g} times the size of these"
        )
        center = _number(settings, f"c{axis}")
        is_multiple = factor > 1.5 and abs(factor / round(factor) - 1) < 0.01
        if center:
            is_rescaled = abs(center / implied - 0.5) < min(0.1, abs(center / side - 0.5))
        else:
            is_whole = abs(implied - round(implied)) < 0.01
            is_rescaled = (is_multiple or is_whole) and not _stated_size(settings)
        if is_rescaled:
            warnings.warn(f"{conflict}, so the lens is rescaled to fit the angle", stacklevel=1)
            return implied / side
        if is_multiple or not (center or _stated_size(settings)):
            raise ValueError(f"{conflict}; remove the wrong one, or give the w and h it is for")
        warnings.warn(f"{conflict}; fl_{axis} is used", stacklevel=1)
        return 1
    return 1


def _distortion(settings: Mapping[str, Any]) -> list[float]:
    """`Camera`'s coefficients. k4 multiplies r⁸, as in nerfstudio, unless the model is rational."""
    k1, k2, p1, p2, k3, k4, k5, k6 = (_number(settings, key) for key in DISTORTION_KEYS)
    if not k4 or k5 or k6 or str(settings.get("camera_model")).strip().upper() == "FULL_OPENCV":
        return [k1, k2, p1, p2, k3, k4, k5, k6]
    return [k1, k2, p1, p2, k3, 0, 0, 0, k4]


def _check_in_pixels(settings: Mapping[str, Any], side: float) -> None:
    """Refuse intrinsics that look normalized, or in millimeters."""
    center = [_number(settings, key, side) for key in ("cx", "cy")]
    if side >= _MIN_CHECKED_SIDE and max(map(abs, center)) <= 1:
        raise ValueError(
            f"cx and cy are {center[0]:g} and {center[1]:g}, but must be in pixels from the "
            "picture's corner, not normalized from 0 to 1; multiply them by w and h"
        )
    for key in ("fl_x", "fl_y"):
        if 0 < (focal := _number(settings, key)) < _MIN_FOCAL_PER_SIDE * side:
            raise ValueError(f"{key} is {focal:g}, but must be in pixels, not normalized or in mm")


def _camera(settings: Mapping[str, Any], width: int, height: int) -> Camera:
    """A frame's camera, for an image of this size."""
    size = _stated_size(settings) or (width, height)
    scale = _lens_scale(settings, *size)
    _check_in_pixels(settings, scale * min(size))
    stated_width, stated_height = scale * size[0], scale * size[1]
    fx, fy = _focal(settings, "x", stated_width), _focal(settings, "y", stated_height)
    if not (fx or fy):
        raise ValueError("it has no focal length: give fl_x or camera_angle_x")
    cx, cy = _number(settings, "cx", stated_width / 2), _number(settings, "cy", stated_height / 2)
    # Those of an image twice the size would still lie inside this one, near its corner.
    offset = max(abs(cx / stated_width - 0.5), abs(cy / stated_height - 0.5))
    if offset > 0.2 and not _stated_size(settings):
        raise ValueError(
            "cx and cy lie far from the picture's center: give the w and h that they are for"
        )
    across, down = width / stated_width, height / stated_height
    intrinsics = (fx or fy) * across, (fy or fx) * down, cx * across, cy * down
    if "transform_matrix" not in settings:
        raise ValueError("it has no transform_matrix")
    return Camera(width, height, intrinsics, settings["transform_matrix"], _distortion(settings))


def _stated_size(settings: Mapping[str, Any]) -> tuple[float, float] | None:
    """The `w` and `h` that the intrinsics are for, if they are given."""
    width, height = _number(settings, "w"), _number(settings, "h")
    if not (width or height):
        return None
    if not (1 <= width < math.inf and 1 <= height < math.inf):
        raise ValueError(f"w and h must both be positive, not {width:g} and {height:g}")
    return width, height


def _with_named_distortion(settings: dict[str, Any]) -> dict[str, Any]:
    """Expand nerfstudio's `distortion_params` list into named coefficients."""
    if (listed := settings.get("distortion_params")) is None:
        return settings
    if not isinstance(listed, list) or len(listed) != len(_LISTED_DISTORTION):
        raise ValueError(f"distortion_params must be a list of {', '.join(_LISTED_DISTORTION)}")
    return settings | dict(zip(_LISTED_DISTORTION, listed, strict=True))


def _frame(path: Path, number: int, shared: dict[str, Any], own: dict[str, Any]) -> Frame:
    """Parse a frame, whose `own` settings override the file's `shared` ones."""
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
        model = str(settings.get("camera_model") or "OPENCV").strip()
        check_camera_model(
            next((name for key, name in _OTHER_LENSES.items() if settings.get(key)), model)
        )
        name, mask = str(own.get("file_path", f"frame {number}")), own.get("mask_path")
        size = _stated_size(settings)
        given = {key for key in _FOCAL_KEYS if _number(settings, key)}
        assumes_image_size = not size and given <= {"fl_x", "fl_y"}
        return Frame(name, size, camera, None, str(mask) if mask else None, assumes_image_size)
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def read_json(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None


def frames_of(path: Path, content: object) -> list[Frame]:
    """Parse all the frames of a transforms file."""
    frames = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
        raise ValueError(f'{path} has no list of "frames", so it is not a transforms file')
    shared = cast(dict[str, Any], content)
    return [_frame(path, number, shared, own) for number, own in enumerate(frames)]


def _listed(content: dict[str, Any], split: str, frames: list[Frame]) -> list[Frame]:
    """The frames that nerfstudio's `*_filenames` lists for a split."""

    def plain(name: object) -> PurePosixPath:
        return PurePosixPath(str(name).replace("\\", "/"))

    names = set(map(plain, content.get(f"{split}_filenames") or ()))
    return [frame for frame in frames if plain(frame.name) in names]


def read_transforms(path: Path, loader: ViewLoader) -> Scene:
    """Read a transforms file, with the test split that it lists or that lies beside it."""
    content = cast(dict[str, Any], read_json(path))
    frames = frames_of(path, content)
    test = _listed(content, "test", frames) or _listed(content, "val", frames)
    if path.stem.endswith("_train"):
        others = (path.with_stem(path.stem[:-5] + split) for split in ("test", "val"))
        test = next(
            (frames_of(other, read_json(other)) for other in others if other.exists()), test
        )
    return loader.scene(path.parent, _listed(content, "train", frames) or frames, test)
