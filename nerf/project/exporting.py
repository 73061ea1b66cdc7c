"""Exports a project's field as a 3-D model, colored from the photographs that it was fitted to."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ..capture.project import WORKING_SIDE
from ..files.meshes import TEXTURED_SUFFIXES, check_mesh_path
from ..mesh.extraction import DEFAULT_FACES, check_length, extract_mesh
from ..mesh.photographs import training_views
from ..models.field import Field
from ..scene.views import Scene
from ..training import was_fitted_to
from .folder import saved_source

_MAX_PIXELS = 400_000_000  # of all the photographs, if they are read again at a larger size


def fitted_scene(field: Field, path: Path, workers: int | None) -> Scene | None:
    """The photographs of the field in this file, larger than they were fitted if they can be.

    A lone file has none. If a project's are gone or have changed, that is a warning.
    """
    if (source := saved_source(folder := path.parent)) is None:
        return None
    try:
        scene = source.as_fitted(source.read(folder, workers), folder, workers)
        if was_fitted_to(path, scene) is False:
            raise ValueError("they, their masks or their cameras have changed since the fit")
        training_views(field, scene)
        sizes = np.array([view.pixels.shape[:2] for view in (*scene.train, *scene.test)])
        growth = WORKING_SIDE / source.max_size
        was_shrunk = sizes.max() == source.max_size
        if was_shrunk and growth > 1 and sizes.prod(axis=1).sum() * growth**2 <= _MAX_PIXELS:
            source = replace(source, max_size=WORKING_SIDE)
            scene = source.as_fitted(source.read(folder, workers), folder, workers)
    except (OSError, ValueError) as error:
        message = f"the model is colored from the field, and not the photographs: {error}"
        warnings.warn(message, stacklevel=2)
        return None
    return scene


def export_model(
    field: Field,
    path: Path,
    output: Path,
    *,
    points: bool = False,
    faces: int | None = None,
    closed: bool | None = None,
    crop: ArrayLike | None = None,
    length: float | None = None,
    keep_backdrop: bool = False,
    resolution: int | None = None,
    workers: int | None = None,
    progress: Callable[[str, int, int], object] | None = None,
) -> str:
    """Write a model of the field that `path` holds, and return a sentence about it.

    The output's format sets the defaults: an STL is closed, and vertex colors are not decimated.
    """
    check_mesh_path(output, points)
    check_length(length)
    suffix = output.suffix.lower()
    if faces is None and not (points or suffix == ".ply"):
        faces = DEFAULT_FACES
    mesh = extract_mesh(
        field,
        fitted_scene(field, path, workers),
        faces=faces,
        texture=suffix in TEXTURED_SUFFIXES and not points,
        crop=crop,
        closed=suffix == ".stl" if closed is None else closed,
        keep_backdrop=keep_backdrop,
        resolution=resolution,
        workers=workers,
        progress=progress,
    )
    mesh.save(output, points=points, length=length)
    what = f"{len(mesh.vertices):,} points" if points else f"{len(mesh.faces):,} triangles"
    sides = np.ptp(mesh.vertices @ mesh.upright[:3, :3].T, axis=0)
    if length is None:
        hint = " It has the scene's arbitrary units; --length sets its size in millimeters."
        return f"Wrote {what} to {output}.{hint if suffix == '.stl' else ''}"
    width, height, depth = sides * length / sides.max()
    return f"Wrote {what} to {output}: {width:.4g} mm wide, {height:.4g} high and {depth:.4g} deep."
