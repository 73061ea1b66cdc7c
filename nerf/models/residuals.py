"""Residual transfer: what a field misses of its training views is added to new views near them.

A grid's cells are wider than the pixels, and its colors change only smoothly with the direction.
The residuals hold the finer texture and the highlights. The field's depth says where they belong,
and they are blended as in unstructured lumigraph rendering [1].

References
----------
[1] Buehler, Bosse, McMillan, Gortler and Cohen, "Unstructured Lumigraph Rendering", SIGGRAPH 2001.
"""

import functools
import io
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ...kernels.runtime.pool import map_ranges
from ...kernels.voxel.cpu.transfer import MARGIN, ZERO_LEVEL, add_residual
from ...kernels.voxel.spec import CAMERA_COLUMNS, HEIGHT, POSE, R8, WIDTH
from ..scene.geometry import Arrays, saved_array

_SOURCES, _DECODED = 8, 16  # the views that a rendering draws on; those that are kept decoded
_PRIOR_WEIGHT = 8.0  # for no change: that of one view, an eighth of a radian off
_JPEG_QUALITY = 90
_PATCH, _MAX_PATCH_ERROR = 8, 0.1  # a patch that is this wrong on average is halved
_NANOSECONDS_A_POINT = 40
_DAMAGED = "the field is damaged: its residuals are impossible"


class Residual(NamedTuple):
    """One view's residual."""

    colors: bytes  # a JPEG file of the photograph less the rendering, plus `ZERO_LEVEL`
    disparities: bytes  # a PNG file of 255 × `nearest` over the distance, at half the size
    nearest: float


def _encoded(image: Image.Image, kind: str, **options: int) -> bytes:
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def encode_residual(errors: np.ndarray, disparities: np.ndarray) -> Residual:
    """Compress a view's (height, width, 3) errors, and its inverse distances or 0."""
    levels = (errors * 255 + (ZERO_LEVEL + 0.5)).clip(0, 255).astype(np.uint8)
    # A whole patch that is wrong shows what this picture alone does, such as a passer-by.
    means = (np.array(Image.fromarray(levels).reduce(_PATCH), np.float32) - ZERO_LEVEL) / 255
    kept = 1 / (1 + (abs(means).max(axis=2) / _MAX_PATCH_ERROR) ** 4)
    size = errors.shape[1], errors.shape[0]
    mask = Image.fromarray(np.rint(255 * kept).astype(np.uint8))
    mask = mask.resize(size, Image.Resampling.BILINEAR)
    colors = Image.composite(
        Image.fromarray(levels), Image.new("RGB", size, (ZERO_LEVEL,) * 3), mask
    )
    halved = disparities[::2, ::2]
    largest = float(np.percentile(halved[halved > 0], 99.5)) if halved.any() else 1.0
    depth = Image.fromarray(np.rint(halved * (255 / largest)).clip(0, 255).astype(np.uint8))
    return Residual(
        _encoded(colors, "JPEG", quality=_JPEG_QUALITY, subsampling=0),
        _encoded(depth, "PNG", compress_level=3),
        1 / largest,
    )


def _decoded(residuals: Sequence[Residual], cameras: np.ndarray, at: int) -> np.ndarray:
    """A residual as `add_residual` takes it."""
    size = cameras[at, WIDTH], cameras[at, HEIGHT]
    try:
        colors = Image.open(io.BytesIO(residuals[at].colors), formats=["JPEG"])
        depth = Image.open(io.BytesIO(residuals[at].disparities), formats=["PNG"])
        if colors.size != size:
            raise ValueError(_DAMAGED)
        image = colors.convert("RGBA")
        image.putalpha(depth.resize(image.size, Image.Resampling.NEAREST))
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise ValueError(_DAMAGED) from None
    return np.pad(np.asarray(image), [(MARGIN, MARGIN), (MARGIN, MARGIN), (0, 0)], "edge")


class Residuals:
    """The residuals of some training views, whose `cameras` are rows in the field's space."""

    def __init__(self, cameras: np.ndarray, residuals: Sequence[Residual]) -> None:
        self._cameras, self._residuals = cameras, residuals
        self._nearest = np.array([residual.nearest for residual in residuals])
        self._image = functools.lru_cache(_DECODED)(functools.partial(_decoded, residuals, cameras))

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Residuals, (self._cameras, self._residuals)

    def _sources(self, camera: np.ndarray) -> list[tuple[int, float]]:
        """The nearest views. A share fades before its view gives way, so videos do not flicker."""
        offsets = (self._cameras - camera)[:, POSE:R8].reshape(-1, 3, 4)
        _, _, turns, moves = np.linalg.norm(offsets, axis=1).T
        costs = moves / self._nearest + 0.5 * turns
        order = costs.argsort(kind="stable")
        limit = costs[order[_SOURCES]] + 1e-9 if len(order) > _SOURCES else np.inf
        return [(int(at), min(1.0, float(4 * (1 - costs[at] / limit)))) for at in order[:_SOURCES]]

    def at(
        self, camera: np.ndarray, points: np.ndarray, directions: np.ndarray, workers: int
    ) -> np.ndarray:
        """The (n, 3) RGB to add where a camera sees these points, along these unit directions."""
        points, directions = (np.ascontiguousarray(a, np.float32) for a in (points, directions))
        sums = np.zeros((len(points), 4), np.float32)
        sources = [
            (self._image(at), self._cameras[at], float(self._nearest[at]), share)
            for at, share in self._sources(camera)
        ]

        def task(start: int, stop: int) -> None:
            for source in sources:
                add_residual(*source, points[start:stop], directions[start:stop], sums[start:stop])

        map_ranges(task, len(points), _NANOSECONDS_A_POINT * len(points) * len(sources), workers)
        return sums[:, :3] / (sums[:, 3:] + _PRIOR_WEIGHT)

    def arrays(self) -> dict[str, object]:
        files = [file for residual in self._residuals for file in residual[:2]]
        return {
            "residual_cameras": self._cameras,
            "residual_nearest": self._nearest,
            "residual_files": np.frombuffer(b"".join(files), np.uint8),
            "residual_ends": np.cumsum([len(file) for file in files], dtype=np.int64),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Residuals | None":
        """Those of a saved field, if it has any."""
        if not (count := np.size(arrays.get("residual_nearest", ()))):
            return None
        cameras = saved_array(arrays, "residual_cameras", np.zeros((count, CAMERA_COLUMNS), "f4"))
        nearest = saved_array(arrays, "residual_nearest", np.zeros(count))
        ends = saved_array(arrays, "residual_ends", np.zeros(2 * count, np.int64)).tolist()
        content = arrays["residual_files"].tobytes()
        if nearest.min() <= 0 or ends[-1] != len(content):
            raise ValueError(_DAMAGED)
        files = [content[start:stop] for start, stop in itertools.pairwise([0, *ends])]
        return cls(cameras, list(map(Residual, files[::2], files[1::2], nearest.tolist())))
