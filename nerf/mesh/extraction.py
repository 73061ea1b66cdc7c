"""A textured triangle mesh of a field's subject."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...core.checks import check_float, check_int
from ...core.optional import import_optional
from ...core.threads import check_workers
from ..models.field import Field
from ..scene.views import Scene
from .baking import bake_colors, bake_texture
from .depth_maps import pinhole_in, upright_frame
from .fusion import agreed_part, fuse, zero_surface
from .photographs import Photograph, take_photographs, training_views
from .refinement import Matcher
from .solid import decimate_solid, freedom_to_move, solidify
from .surface import Surface, as_manifold, decimate, fill_holes, without_floaters

MAX_RESOLUTION = 512
DEFAULT_FACES, MIN_FACES = 50_000, 500
_DEFAULT_RESOLUTIONS = 96, 256
_MAX_CROP, _MIN_CROP_SIDE = 10, 0.01  # in sides of the subject's box
_MAX_HOLE = 0.3  # the edges around a hole that is filled, over the resolution
# Of the largest piece. A lone object may have small parts; other scenes have scraps of background.
_MIN_OBJECT_PIECE, _MIN_SCENE_PIECE = 0.01, 0.1


def check_length(length: float | None) -> float | None:
    """A model's longest side in millimeters, if one is given."""
    return None if length is None else check_float(length, "length", 1e-3, 1e9)


@dataclass(frozen=True, eq=False)
class Mesh:
    """A colored triangle mesh, from `extract_mesh`.

    Attributes
    ----------
    vertices : (n, 3) float64 array
        In the scene's coordinates.
    faces : (m, 3) int32 array
        Each triangle's vertices, counterclockwise from outside.
    colors : (n, 3) float32 array
        Each vertex's sRGB, from 0 to 1.
    upright : (4, 4) array
        The rigid transform that `save` applies: y is up, the front faces z, and the mesh stands on
        the origin.
    uv : (m, 3, 2) float32 array or None
        Where each triangle's corners lie in the texture, from (0, 0) at its bottom left to (1, 1).
    texture : (height, width, 3) uint8 array or None
        In sRGB.
    """

    vertices: np.ndarray
    faces: np.ndarray
    colors: np.ndarray
    upright: np.ndarray
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None

    def save(
        self, path: str | PathLike[str], *, points: bool = False, length: float | None = None
    ) -> None:
        """Write the mesh upright. Needs the `capture` extra.

        Parameters
        ----------
        path : path
            A `.glb` or `.obj` file has the texture, and a `.ply` the vertices' colors. An `.stl`
            has neither, and z is up in it, as printers expect.
        points : bool
            Whether to write only the vertices, as a point cloud in a `.glb` or `.ply` file.
        length : float, optional
            The longest side in millimeters, which are then the file's unit; but that of a `.glb`
            is always the meter. By default the scene's units are kept.

        Raises
        ------
        FileExistsError
            If a file in the way was edited, or is another program's.
        """
        from ..files.meshes import Model, write_mesh

        vertices = self.vertices @ self.upright[:3, :3].T + self.upright[:3, 3]
        if length := check_length(length):
            unit = 1000 if Path(path).suffix.lower() == ".glb" else 1
            vertices *= length / unit / np.ptp(vertices, axis=0).max()
        triangles = () if points else (self.faces, self.uv, self.texture)
        write_mesh(Path(path), Model(vertices, self.colors, *triangles))


def _check_crop(crop: ArrayLike) -> np.ndarray:
    try:
        corners = np.array(crop, float).reshape(2, 3)
    except (TypeError, ValueError):
        corners = np.full((2, 3), np.nan)
    if not (abs(corners).max() <= _MAX_CROP and (corners[1] - corners[0] >= _MIN_CROP_SIDE).all()):
        raise ValueError(
            "crop must be six numbers: left, bottom and back, and then a greater right, top and "
            f"front, where 0 0 0 1 1 1 is the subject's box; not {crop!r}"
        )
    return corners


def _with_libraries(faces: int | None, texture: bool) -> tuple[int | None, bool]:
    """The two options. Their defaults give way if the `capture` extra is missing."""
    try:
        if faces is not None:
            import_optional("fast_simplification", "capture", "decimating a mesh")
        if texture:
            import_optional("xatlas", "capture", "texturing a mesh")
    except ModuleNotFoundError as error:
        if faces != DEFAULT_FACES or not texture:
            raise
        warnings.warn(f"the mesh keeps all its triangles and has no texture: {error}", stacklevel=3)
        return None, False
    return faces, texture


def _cropped_frame(
    field: Field, crop: np.ndarray | None, workers: int
) -> tuple[np.ndarray, np.ndarray]:
    """`upright_frame`, for a part of its box."""
    frame, box = upright_frame(field, workers)
    if crop is not None:
        box = box[0] + crop * np.ptp(box, axis=0)
        frame[:3, 3] -= box.mean(axis=0)
    return frame, box - box.mean(axis=0)


def _default_resolution(field: Field, frame: np.ndarray, longest: float) -> int:
    cameras = [pinhole_in(frame, camera) for camera in field.cameras]
    pixel = np.median([np.linalg.norm(c.position) / c.intrinsics[0] for c in cameras])
    return int(np.clip(longest / max(pixel, 1e-30), *_DEFAULT_RESOLUTIONS))


def _subject(
    photographs: Sequence[Photograph],
    box: np.ndarray,
    voxel: float,
    has_backdrop: bool,
    is_closed: bool,
    workers: int,
) -> Surface | None:
    """The surface in the box that the views agree on, or else a solid around that."""
    maps = [photograph.depth_map for photograph in photographs]
    volume = fuse(maps, box, voxel, workers)
    surface = without_floaters(zero_surface(volume, box[0], voxel), _MIN_OBJECT_PIECE)
    if not len(surface.faces):
        return None
    matcher = Matcher(surface, photographs, voxel, workers)
    if has_backdrop:
        surface = agreed_part(surface, maps, matcher.matches(surface), voxel)
        surface = without_floaters(surface, _MIN_SCENE_PIECE)
    if is_closed and len(surface.faces):
        solid = solidify(surface, volume, box[0], voxel, maps)
        if len(solid.faces):
            return matcher.refine(solid, freedom_to_move(solid, surface, voxel))
        return None
    surface = fill_holes(as_manifold(surface), _MAX_HOLE * max(volume.shape))
    return matcher.refine(surface) if len(surface.faces) else None


def extract_mesh(
    field: Field,
    scene: Scene | None = None,
    *,
    faces: int | None = DEFAULT_FACES,
    texture: bool = True,
    crop: ArrayLike | None = None,
    closed: bool = False,
    keep_backdrop: bool = False,
    resolution: int | None = None,
    workers: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> Mesh:
    """Mesh the surface of a field's subject, and color it from the photographs.

    The depths that the training cameras see are fused, and the surface is moved to where the
    photographs agree. Sky, plain backdrops and small loose pieces are left out.

    Parameters
    ----------
    field : Field
    scene : Scene, optional
        The one that the field was fitted to, at any size. Without it, the field's own renderings
        stand in for the photographs, and the mesh is less sharp.
    faces : int or None
        The most triangles, from 500 up. None keeps them all.
    texture : bool
        Whether to bake a texture. The vertices have colors either way.
    crop : six numbers, optional
        The box to keep: its left, bottom and back, and then its right, top and front. The subject's
        own box runs from 0 to 1 each way, so `(0, 0.2, 0, 1, 1, 1)` cuts off the lowest fifth.
    closed : bool
        Make one watertight solid on a flat base, to print. Otherwise what no camera saw stays open.
    keep_backdrop : bool
        Keep all in the box, such as a room's plain walls, however few views agree on it.
    resolution : int, optional
        Voxels along the box's longest side, from 16 to 512. By default one for each training
        pixel, from 96 to 256.
    workers : int, optional
    progress : callable, optional
        Called with a stage's name, its steps done, and their total.

    Returns
    -------
    Mesh

    Raises
    ------
    ValueError
        If the box holds no surface, or the scene has other cameras than the field.

    Warns
    -----
    UserWarning
        Without the `capture` extra, the default mesh is neither decimated nor textured.

    Examples
    --------
    >>> from smalti import nerf
    >>> scene = nerf.generated_scene(views=24, size=32)
    >>> mesh = nerf.extract_mesh(nerf.fit(scene, steps=100), scene, faces=2000, resolution=32)
    >>> len(mesh.faces) <= 2000
    True
    """
    if not isinstance(field, Field):
        raise TypeError(f"field must be a Field, as from fit, not {type(field).__name__}")
    if not isinstance(scene, Scene | None):
        raise TypeError(f"scene must be a Scene, as from load_scene, not {type(scene).__name__}")
    if resolution is not None:
        resolution = check_int(resolution, "resolution", 16, MAX_RESOLUTION)
    if faces is not None:
        faces = check_int(faces, "faces", MIN_FACES)
    faces, texture = _with_libraries(faces, texture)
    corners = None if crop is None else _check_crop(crop)
    views = None if scene is None else training_views(field, scene)
    workers, report = check_workers(workers), progress or (lambda *_: None)

    frame, box = _cropped_frame(field, corners, workers)
    longest, is_lone = np.ptp(box, axis=0).max(), field._geometry.background.is_plain
    voxel = float(longest / (resolution or _default_resolution(field, frame, longest)))
    has_backdrop, rendered = not (is_lone or keep_backdrop), partial(report, "Rendering depth")
    photographs = take_photographs(field, views, frame, box, voxel, has_backdrop, workers, rendered)

    report("Meshing", 0, 2)
    surface = _subject(photographs, box, voxel, has_backdrop, closed, workers)
    if surface is None:
        remedy = "fit it for longer" if crop is None else "give a crop that holds some"
        hint = ", or keep the backdrop if the subject is plain" if has_backdrop else ""
        raise ValueError(f"the field has no solid surface to mesh; {remedy}{hint}")
    report("Meshing", 1, 2)
    if faces is not None and len(surface.faces) > faces:
        surface = (decimate_solid if closed else decimate)(surface, faces)
    report("Meshing", 2, 2)

    report("Coloring", 0, 1)
    if texture:
        colors, uv, pixels = bake_texture(surface, photographs, voxel, workers)
    else:
        colors, uv, pixels = bake_colors(surface, photographs, voxel, workers), None, None
    report("Coloring", 1, 1)
    upright, low, high = frame.copy(), surface.vertices.min(axis=0), surface.vertices.max(axis=0)
    upright[:3, 3] -= (low[0] + high[0]) / 2, low[1], (low[2] + high[2]) / 2
    vertices = (surface.vertices - frame[:3, 3]) @ frame[:3, :3]
    return Mesh(vertices, surface.faces, colors, upright, uv, pixels)
