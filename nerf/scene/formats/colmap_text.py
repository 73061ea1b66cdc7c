"""COLMAP's text models. pycolmap's reader cuts a name at its first space, and skips frames."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

PARAMETERS = {
    "SIMPLE_PINHOLE": ("f", "cx", "cy"),
    "PINHOLE": ("fx", "fy", "cx", "cy"),
    "SIMPLE_RADIAL": ("f", "cx", "cy", "k1"),
    "RADIAL": ("f", "cx", "cy", "k1", "k2"),
    "OPENCV": ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2"),
    "FULL_OPENCV": ("fx", "fy", "cx", "cy", "k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
}


class Lens(NamedTuple):
    """What COLMAP calls a camera: a model's name, an image size and intrinsics."""

    model: str
    width: int
    height: int
    parameters: list[float]


class PosedImage(NamedTuple):
    """A registered image."""

    name: str
    lens: Lens
    world_from_camera: np.ndarray  # (3, 4)
    points: np.ndarray  # those that it sees


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that hold data, with their numbers."""
    if not path.is_file():
        raise ValueError(f"the COLMAP model in {path.parent} has no {path.name}")
    with path.open("rb") as stream:
        encoding = json.detect_encoding(stream.read(4))
    with path.open(encoding=encoding, errors="surrogateescape") as text:
        for number, line in enumerate(text, 1):
            if (line := line.strip()) and not line.startswith("#"):
                yield number, line


@contextlib.contextmanager
def _parsing(path: Path, number: int, form: str) -> Iterator[None]:
    """Report a bad line with its place and its expected form."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}, line {number}, must be {form}: {error}") from None


def _lenses(path: Path) -> dict[int, Lens]:
    """Parse `cameras.txt`."""
    lenses = {}
    for number, line in _lines(path):
        with _parsing(path, number, "CAMERA_ID MODEL WIDTH HEIGHT PARAMS[]"):
            key, model, width, height, *values = line.split()
            size = (int(side.removesuffix(".0")) for side in (width, height))
            lens = Lens(model.upper(), next(size), next(size), list(map(float, values)))
            if len(values) != len(names := PARAMETERS.get(lens.model, values)):
                raise ValueError(f"{model} takes {', '.join(names)}")
            lenses[int(key)] = lens
    return lenses


def _points(path: Path) -> dict[int, tuple[float, float, float]]:
    """Parse `points3D.txt`. A fit can do without points, so a model may have none."""
    points = {}
    for number, line in _lines(path) if path.exists() else ():
        with _parsing(path, number, "POINT3D_ID X Y Z ..."):
            key, x, y, z = line.split(maxsplit=4)[:4]
            points[int(key)] = float(x), float(y), float(z)
    return points


def _is_observations(words: list[str]) -> bool:
    """Whether a line is an image's second: triples that end in an id, and not a name."""
    return len(words) % 3 == 0 and words[-1].lstrip("-").isdecimal()


def read_text_model(folder: Path) -> list[PosedImage]:
    """Read a text model's registered images."""
    lenses, points = _lenses(folder / "cameras.txt"), _points(folder / "points3D.txt")
    path, images = folder / "images.txt", list[PosedImage]()
    for number, line in _lines(path):
        words = line.split()
        if images and not len(images[-1].points) and _is_observations(words):
            with _parsing(path, number, "triples of X Y POINT3D_ID"):
                seen = [points[key] for key in map(int, words[2::3]) if key in points]
            images[-1] = images[-1]._replace(points=np.reshape(seen, (-1, 3)))
            continue
        with _parsing(path, number, "IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME"):
            _, qw, qx, qy, qz, tx, ty, tz, key, name = line.split(maxsplit=9)
            if int(key) not in lenses:
                raise ValueError(f"cameras.txt has no camera {key}")
            turn = Rotation.from_quat(list(map(float, (qx, qy, qz, qw)))).as_matrix().T
            pose = np.column_stack([turn, -turn @ list(map(float, (tx, ty, tz)))])
        images.append(PosedImage(name, lenses[int(key)], pose, np.empty(0)))
    return images
