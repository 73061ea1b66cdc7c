"""Unwraps a mesh into a texture atlas, with xatlas."""

from collections.abc import Iterator

import numpy as np

from ...kernels.mesh.raster import Raster, rasterize
from .surface import Surface

_FACES_AT_ONCE = 1000  # xatlas's time grows faster than a part's size, and it ignores Ctrl-C
_PADDING = 2  # texels around a chart
_COARSE = 4  # texels in each of a part's own packing, which is thrown away


def _parts(centers: np.ndarray, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """The numbers of the faces in each leaf of a k-d tree."""
    if len(numbers) <= _FACES_AT_ONCE:
        yield numbers
        return
    own = centers[numbers]
    order = own[:, np.ptp(own, axis=0).argmax()].argsort(kind="stable")
    for half in np.array_split(numbers[order], 2):
        yield from _parts(centers, half)


def unwrap(surface: Surface, texel: float) -> tuple[np.ndarray, tuple[int, int]]:
    """The corners' (faces, 3, 2) places in an atlas, from 0 to 1, and its height and width.

    `texel` is about the length on the surface that one of the atlas's pixels covers.
    """
    import xatlas

    scaled = Surface(surface.vertices / np.float32(texel), surface.faces)
    parts = list(_parts(scaled.vertices[scaled.faces].mean(axis=1), np.arange(len(scaled.faces))))
    whole, packing = xatlas.Atlas(), xatlas.PackOptions()
    packing.texels_per_unit, packing.blockAlign = 1 / _COARSE, True
    for numbers in parts:
        part, atlas = scaled.only(numbers), xatlas.Atlas()
        atlas.add_mesh(part.vertices, part.faces.astype(np.uint32))
        atlas.generate(pack_options=packing)
        _, corners, places = atlas.get_mesh(0)
        size = _COARSE * np.array([atlas.width, atlas.height], np.float32)
        whole.add_uv_mesh(np.nan_to_num(places) * size, corners)
    packing.texels_per_unit, packing.padding = 1, _PADDING
    whole.generate(pack_options=packing)
    uv = np.empty((len(surface.faces), 3, 2), np.float32)
    for number, numbers in enumerate(parts):
        _, corners, places = whole.get_mesh(number)
        uv[numbers] = places[corners]
    return uv, (whole.height, whole.width)


def cover(uv: np.ndarray, shape: tuple[int, int], workers: int) -> Raster:
    """The triangle at each texel. One too thin to cover a texel's center gets its own center's."""
    places = uv * shape[::-1]
    corners = np.dstack([places, np.ones(uv.shape[:2])]).reshape(-1, 3)
    raster = rasterize(corners, np.arange(len(corners)).reshape(-1, 3), shape, workers)
    columns, rows = places.mean(axis=1).astype(int).clip(0, np.subtract(shape[::-1], 1)).T
    missed = np.flatnonzero(raster.faces[rows, columns] < 0)
    raster.faces[rows[missed], columns[missed]] = missed
    raster.weights[rows[missed], columns[missed]] = 1 / 3
    return raster
