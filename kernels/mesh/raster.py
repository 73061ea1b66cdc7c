"""Rasterizes triangles with a z-buffer, sampling each pixel at its center."""

from typing import NamedTuple

import numpy as np

from ...core.arrays import as_readonly_contiguous
from ..runtime.jit import kernel
from ..runtime.pool import map_ranges
from ..voxel.cpu.matching import project_direction
from ..voxel.spec import POSE

_EDGE_SLACK = 1e-9  # so that rounding opens no crack between two triangles


class Raster(NamedTuple):
    """The nearest triangle at each pixel."""

    faces: np.ndarray  # (height, width) int32; -1 where there is none
    depths: np.ndarray  # (height, width) float32; infinite where there is none
    weights: np.ndarray  # (height, width, 3) float32: perspective-correct barycentric coordinates

    def interpolate(self, corners: np.ndarray) -> np.ndarray:
        """Values at the covered pixels in scan order, from (faces, 3, channels) at the corners."""
        is_covered = self.faces >= 0
        return np.einsum("pk,pkc->pc", self.weights[is_covered], corners[self.faces[is_covered]])


@kernel
def project_points(
    camera: np.ndarray, points: np.ndarray, start: int, stop: int, places: np.ndarray
) -> None:
    """Give each point its x and y in pixels, and its depth, which is 0 if the lens misses it."""
    for at in range(start, stop):
        x = points[at, 0] - camera[POSE + 3]
        y = points[at, 1] - camera[POSE + 7]
        z = points[at, 2] - camera[POSE + 11]
        u, v = project_direction(camera, x, y, z)
        depth = -(camera[POSE + 2] * x + camera[POSE + 6] * y + camera[POSE + 10] * z)
        is_missed = u == -1 and v == -1
        places[at, 0], places[at, 1], places[at, 2] = u, v, 0 if is_missed else depth


@kernel
def _draw_rows(places: np.ndarray, faces: np.ndarray, top: int, bottom: int, out: Raster) -> None:
    width = out.faces.shape[1]
    for face in range(len(faces)):
        a, b, c = places[faces[face, 0]], places[faces[face, 1]], places[faces[face, 2]]
        ax, ay, bx, by = np.float64(a[0]), np.float64(a[1]), np.float64(b[0]), np.float64(b[1])
        cx, cy = np.float64(c[0]), np.float64(c[1])
        area = (bx - ax) * (cy - ay) - (by - ay) * (cx - ax)
        if not (0 < abs(area) < np.inf and min(a[2], b[2], c[2]) > 0):
            continue
        first_row = int(min(max(np.ceil(min(ay, by, cy) - 0.5), top), bottom))
        end_row = int(min(max(np.floor(max(ay, by, cy) + 0.5), top), bottom))
        first_column = int(min(max(np.ceil(min(ax, bx, cx) - 0.5), 0), width))
        end_column = int(min(max(np.floor(max(ax, bx, cx) + 0.5), 0), width))
        for row in range(first_row, end_row):
            for column in range(first_column, end_column):
                x, y = column + 0.5 - ax, row + 0.5 - ay
                of_b = (x * (cy - ay) - y * (cx - ax)) / area
                of_c = ((bx - ax) * y - (by - ay) * x) / area
                of_a = 1 - of_b - of_c
                if min(of_a, of_b, of_c) < -_EDGE_SLACK:
                    continue
                of_a, of_b, of_c = of_a / a[2], of_b / b[2], of_c / c[2]
                depth = 1 / (of_a + of_b + of_c)
                if depth < out.depths[row, column]:
                    out.faces[row, column], out.depths[row, column] = face, depth
                    out.weights[row, column, 0] = of_a * depth
                    out.weights[row, column, 1] = of_b * depth
                    out.weights[row, column, 2] = of_c * depth


def project(camera: np.ndarray, points: np.ndarray, workers: int) -> np.ndarray:
    """The (n, 3) float32 results of `project_points`, for a camera's row as in `voxel.spec`."""
    camera, points = (as_readonly_contiguous(array, np.float32) for array in (camera, points))
    places = np.empty_like(points)
    map_ranges(
        lambda *own: project_points(camera, points, *own, places),
        len(points),
        10 * len(points),
        workers,
    )
    return places


def rasterize(
    places: np.ndarray, faces: np.ndarray, shape: tuple[int, int], workers: int
) -> Raster:
    """Draw both sides of the triangles whose corners, (x, y, depth), all have a positive depth."""
    places = as_readonly_contiguous(places, np.float32)
    faces = as_readonly_contiguous(faces, np.int32)
    out = Raster(
        np.full(shape, -1, np.int32),
        np.full(shape, np.inf, np.float32),
        np.zeros((*shape, 3), np.float32),
    )
    work = 20 * out.faces.size  # each band of rows visits every triangle, so only pixels count
    map_ranges(lambda *rows: _draw_rows(places, faces, *rows, out), shape[0], work, workers)
    return out
