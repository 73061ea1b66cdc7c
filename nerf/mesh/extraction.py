"""A colored triangle mesh of a field's subject."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ...core.checks import check_int
from ...core.threads import check_workers
from ..models.field import Field
from ..scene.cameras import Camera
from .depth_maps import pinhole_in, render_depth_map, upright_frame
from .fusion import fuse, vertex_colors, without_floaters

MAX_RESOLUTION = 512
_DEFAULT_RESOLUTIONS = 96, 256
_MAX_VIEWS = 40
_MAX_SIDE_PER_RESOLUTION = 2.5
# Of the largest piece. A lone object may have small parts; other scenes have scraps of background.
_MIN_OBJECT_PIECE, _MIN_SCENE_PIECE = 0.01, 0.1


@dataclass(frozen=True, eq=False)
class Mesh:
    """A colored triangle mesh, from `extract_mesh`.

    Attributes
    ----------
    vertices : (n, 3) float64 array
        In the scene's coordinates.
    faces : (m, 3) int32 array
        Each triangle's vertices, anticlockwise from outside.
    colors : (n, 3) float32 array
        Each vertex's sRGB, from 0 to 1.
    upright : (4, 4) array
        The rigid transform that `save` applies: y is up, the front faces z, and the mesh stands on
        the origin.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray
    upright: np.ndarray

    def save(self, path: str | PathLike[str], *, points: bool = False) -> None:
        """Write the mesh upright, as a `.glb` or `.ply` file. Needs the `capture` extra.

        Parameters
        ----------
        path : path
        points : bool
            Whether to write only the vertices, as a point cloud.
        """
        from ..files.meshes import write_mesh

        vertices = self.vertices @ self.upright[:3, :3].T + self.upright[:3, 3]
        write_mesh(Path(path), vertices, None if points else self.faces, self.colors)


def _spread_out(cameras: list[Camera], count: int) -> list[Camera]:
    """At most `count` cameras, by farthest-point sampling of where they stand and look."""
    positions = np.array([camera.position for camera in cameras])
    scale = np.linalg.norm(positions, axis=1).mean() or 1
    places = np.column_stack([positions / scale, [camera.forward for camera in cameras]])
    chosen, distances = [], np.full(len(cameras), np.inf)
    for _ in range(min(count, len(cameras))):
        chosen.append(cameras[at := int(distances.argmax())])
        distances = np.minimum(distances, np.linalg.norm(places - places[at], axis=1))
    return chosen


def _framing(camera: Camera, box: np.ndarray, voxel: float, max_side: float) -> Camera | None:
    """The part of a camera's view that shows the box, with pixels as wide as a voxel there."""
    corners = (np.array(list(itertools.product(*box.T))) - camera.position) @ camera.pose[:3, :3]
    focals, center = camera.intrinsics[:2], camera.intrinsics[2:]
    low, high = -center / focals, ((camera.width, camera.height) - center) / focals
    if corners[:, 2].max() < 0:
        slopes = corners[:, :2] * (1, -1) / -corners[:, 2:]
        low, high = np.maximum(low, slopes.min(axis=0)), np.minimum(high, slopes.max(axis=0))
    if (high <= low).any():
        return None
    distance = max(float(np.linalg.norm(camera.position)), np.ptp(box, axis=0).max() / 2)
    focal = min(distance / voxel, max_side / (high - low).max())
    width, height = np.ceil((high - low) * focal).clip(2).astype(int).tolist()
    return Camera(width, height, (focal, focal, *-low * focal), camera.pose)


def extract_mesh(
    field: Field,
    *,
    resolution: int | None = None,
    workers: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Mesh:
    """Mesh the surface of a field's subject, by fusing the depths that its training cameras see.

    The mesh is cropped to the subject, and small loose pieces are left out. What no camera saw,
    such as an object's underside, stays open.

    Parameters
    ----------
    field : Field
    resolution : int, optional
        Voxels along the subject's longest side, from 16 to 512. By default one for each training
        pixel, from 96 to 256.
    workers : int, optional
    progress : callable, optional
        Called with a stage's name, its steps done, and their total.

    Returns
    -------
    Mesh
    """
    if not isinstance(field, Field):
        raise TypeError(f"field must be a Field, as from fit, not {type(field).__name__}")
    if resolution is not None:
        resolution = check_int(resolution, "resolution", 16, MAX_RESOLUTION)
    workers, report = check_workers(workers), progress or (lambda *_: None)
    frame, box = upright_frame(field, workers)
    cameras, longest = [pinhole_in(frame, c) for c in field.cameras], np.ptp(box, axis=0).max()
    pixel = np.median([np.linalg.norm(c.position) / c.intrinsics[0] for c in cameras])
    resolution = resolution or int(np.clip(longest / max(pixel, 1e-30), *_DEFAULT_RESOLUTIONS))
    voxel, max_side = float(longest / resolution), _MAX_SIDE_PER_RESOLUTION * resolution
    framed = [found for camera in cameras if (found := _framing(camera, box, voxel, max_side))]
    maps, chosen = [], _spread_out(framed, _MAX_VIEWS) if framed else []
    for camera in chosen:
        maps.append(render_depth_map(field, camera, frame, workers))
        report("Rendering depth", len(maps), len(chosen))
    report("Meshing", 0, 2)
    vertices, faces = fuse(maps, box, voxel, workers)
    if not len(faces):
        raise ValueError("the field has no solid surface to mesh; fit it for longer")
    is_lone = field._geometry.background.is_plain
    share = _MIN_OBJECT_PIECE if is_lone else _MIN_SCENE_PIECE
    vertices, faces = without_floaters(vertices, faces, share)
    report("Meshing", 1, 2)
    colors = vertex_colors(vertices, maps, voxel, workers)
    report("Meshing", 2, 2)
    upright, low, high = frame.copy(), vertices.min(axis=0), vertices.max(axis=0)
    upright[:3, 3] -= (low[0] + high[0]) / 2, low[1], (low[2] + high[2]) / 2
    return Mesh((vertices - frame[:3, 3]) @ frame[:3, :3], faces, colors.clip(0, 1), upright)
