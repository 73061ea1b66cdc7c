"""The base class of radiance fields: rendering, queries at points, and saving."""

from abc import ABC, abstractmethod
from os import PathLike
from typing import TYPE_CHECKING, ClassVar, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ...core.checks import check_int
from ...core.threads import check_workers
from ...files.write.encoding import encode_arrays
from ...files.write.saving import read_arrays, write_arrays
from ...kernels.voxel.spec import JITTER, MEAN_S, OPACITY, VIEW
from ..scene.cameras import Camera, check_vectors
from ..scene.geometry import SceneGeometry
from ..scene.layout import normalize
from ..scene.orbit import orbit
from ..scene.space import Space
from ..scene.subject import probe_cameras, subject_bounds
from .gaps import fill_gaps

if TYPE_CHECKING:  # the tiny model loads no voxel kernels
    from .residuals import Residuals

KIND, VERSION = "radiance field", 2
ORIGIN_KEYS = "scene", "converted"  # which views a field was fitted to
PIXELS_AT_ONCE = 1 << 16
_MIN_OPACITY_FOR_DEPTH = 0.01
_FULL_RESIDUAL_OPACITY = 0.25


class Field(ABC):
    """A fitted radiance field, from `fit` or `load_field`."""

    model: ClassVar[str]

    def __init__(self, geometry: SceneGeometry, space: Space) -> None:
        self._geometry, self._space = geometry, space
        self._origin: dict[str, object] = {}  # the `ORIGIN_KEYS`, if a checkpoint has given them
        # What the end of a fit adds.
        self._residuals: Residuals | None = None
        self._fills_gaps = False

    @property
    def background(self) -> np.ndarray:
        """The RGB color that shows where the field is transparent.

        Returns
        -------
        (3,) array
        """
        return self._geometry.background.color.copy()

    @abstractmethod
    def _trace(
        self, camera: np.ndarray, start: int, stop: int, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Render a range of pixels: the rows of results and of rays, as in `voxel.spec`."""

    def _colors(self, camera: np.ndarray, count: int) -> np.ndarray | None:
        """All `count` pixels' RGB from 0 to 1, if there is a faster way to them than `_trace`."""
        return None

    @abstractmethod
    def _sample(self, positions: np.ndarray, views: np.ndarray | None, workers: int) -> np.ndarray:
        """RGB and the density in s, (n, 4), at positions in the box, seen along unit `views`."""

    @abstractmethod
    def _arrays(self, is_exact: bool) -> dict[str, object]:
        """The model's own part of its file: exactly, or as compactly as looks the same."""

    def _surface(self, traced: np.ndarray, rays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the rays that meet anything, and where, in the normalized space."""
        hits = np.flatnonzero(traced[:, OPACITY] > _MIN_OPACITY_FOR_DEPTH)
        return hits, self._space.normalized_points(rays.take(hits, axis=0), traced[hits, MEAN_S])

    def _add_residuals(
        self, camera: np.ndarray, traced: np.ndarray, rays: np.ndarray, workers: int
    ) -> None:
        if self._residuals is not None:
            hits, points = self._surface(traced, rays)
            added = self._residuals.at(camera, points, rays[hits, VIEW:JITTER], workers)
            shares = np.minimum(traced[hits, OPACITY] / _FULL_RESIDUAL_OPACITY, 1)
            traced[hits, :3] = traced[hits, :3].clip(0, 1) + added * shares[:, None]

    @overload
    def render(
        self,
        camera: Camera,
        *,
        depth: Literal[False] = False,
        alpha: bool = False,
        workers: int | None = None,
    ) -> np.ndarray: ...
    @overload
    def render(
        self,
        camera: Camera,
        *,
        depth: Literal[True],
        alpha: bool = False,
        workers: int | None = None,
    ) -> tuple[np.ndarray, np.ndarray]: ...
    @overload
    def render(
        self, camera: Camera, *, depth: bool, alpha: bool = False, workers: int | None = None
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]: ...
    def render(
        self,
        camera: Camera,
        *,
        depth: bool = False,
        alpha: bool = False,
        workers: int | None = None,
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Render the field from a camera, on the `background` or on none.

        In a capture with no plain background, a finished fit instead fills what no training view
        saw from the colors around it.

        Parameters
        ----------
        camera : Camera
        depth : bool
            Whether to return a depth map too.
        alpha : bool
            Whether to leave the background out, and give the opacity as a fourth channel.

        Returns
        -------
        image : (height, width, 3 or 4) float32 array
            From 0 to 1. Alpha is straight, not premultiplied.
        depth : (height, width) float32 array
            Only with `depth=True`: z-depth along the camera's axis, in the scene's units, and 0
            where the ray meets nothing.
        """
        if not isinstance(camera, Camera):
            raise TypeError(f"camera must be a Camera, not {type(camera).__name__}")
        workers, count = check_workers(workers), camera.width * camera.height
        table, channels = self._space.table([camera]), 4 if alpha else 3
        is_plain = not (depth or alpha or self._fills_gaps or self._residuals)
        if is_plain and (plain := self._colors(table, count)) is not None:
            return plain.reshape(camera.height, camera.width, 3)
        colors, depths = np.empty((count, channels), np.float32), np.zeros(count, np.float32)
        opacity = np.empty(count, np.float32)
        for start in range(0, count, PIXELS_AT_ONCE):
            stop = min(start + PIXELS_AT_ONCE, count)
            traced, rays = self._trace(table, start, stop, workers)
            self._add_residuals(table, traced, rays, workers)
            opacity[start:stop] = traced[:, OPACITY]
            if alpha:
                traced[:, :3] -= self.background
                traced[:, :3] /= np.maximum(traced[:, OPACITY, None], 1e-4)
                traced[:, :3] += self.background
            np.clip(traced[:, :channels], 0, 1, out=colors[start:stop])
            if depth:
                distances = self._space.depths(camera, rays, traced[:, MEAN_S])
                depths[start:stop] = np.where(
                    traced[:, OPACITY] > _MIN_OPACITY_FOR_DEPTH, distances, 0
                )
        image = colors.reshape(camera.height, camera.width, channels)
        if self._fills_gaps and not alpha:
            fill_gaps(image, opacity.reshape(image.shape[:2]), self.background)
        return (image, depths.reshape(image.shape[:2])) if depth else image

    def _at_points(
        self, points: ArrayLike, directions: ArrayLike | None, workers: int | None
    ) -> np.ndarray:
        """RGB and the density in the world's units, on a last axis of four."""
        world, workers = check_vectors(points, "points"), check_workers(workers)
        views = np.zeros(3) if directions is None else check_vectors(directions, "directions")
        if views.shape not in ((3,), world.shape):
            raise ValueError(f"directions must have shape (3,) or {world.shape}, not {views.shape}")
        flat, views = world.reshape(-1, 3), np.broadcast_to(views, world.shape).reshape(-1, 3)
        samples, turn = np.empty((len(flat), 4), np.float32), self._space.transform[:, :3].T
        for start in range(0, len(flat), PIXELS_AT_ONCE):
            own = slice(start, start + PIXELS_AT_ONCE)
            positions, rate = self._space.to_box(flat[own])
            turned = None if directions is None else normalize(views[own] @ turn)
            samples[own] = self._sample(positions, turned, workers)
            samples[own, 3] *= rate
        return samples.reshape(*world.shape[:-1], 4)

    def density(self, points: ArrayLike, *, workers: int | None = None) -> np.ndarray:
        """The volume density at points: a path of length d through it has opacity 1 - exp(-σd).

        Parameters
        ----------
        points : (..., 3) array
            In the scene's coordinates.

        Returns
        -------
        (...) float32 array
            σ, for each of the scene's units of length. It is 0 where the field holds nothing.
        """
        return self._at_points(points, None, workers)[..., 3].copy()

    def color(
        self, points: ArrayLike, directions: ArrayLike | None = None, *, workers: int | None = None
    ) -> np.ndarray:
        """The color that points send to a viewer.

        Parameters
        ----------
        points : (..., 3) array
            In the scene's coordinates.
        directions : (..., 3) or (3,) array, optional
            The way that the viewer looks. By default, the mean over the training cameras' axes.

        Returns
        -------
        (..., 3) float32 array
            RGB from 0 to 1. It is the `background` where the field holds nothing.
        """
        samples = self._at_points(points, directions, workers)
        return np.where(samples[..., 3:] > 0, samples[..., :3], self.background.astype(np.float32))

    @property
    def up(self) -> np.ndarray:
        """The unit vector that points up, as the training cameras were held.

        Returns
        -------
        (3,) array
        """
        return self._geometry.layout.up.copy()

    @property
    def cameras(self) -> list[Camera]:
        """The training cameras, less any that stand far from all the others.

        Returns
        -------
        list of Camera
        """
        return list(self._geometry.layout.cameras)

    def bounds(self, *, workers: int | None = None) -> np.ndarray:
        """A box around the subject, from the surfaces that the training cameras see.

        Returns
        -------
        (2, 3) array
            The lowest and highest corner, in the scene's coordinates.
        """
        surfaces, workers = [], check_workers(workers)
        for camera in probe_cameras(self._geometry.layout):
            table = self._space.table([camera])
            traced, rays = self._trace(table, 0, camera.width * camera.height, workers)
            is_solid = traced[:, OPACITY] > 0.5
            surfaces.append(self._space.world_points(rays[is_solid], traced[is_solid, MEAN_S]))
        return subject_bounds(self._geometry, np.concatenate(surfaces))

    def orbit(self, frames: int = 60) -> list[Camera]:
        """A closed, upright camera path among the training views: a full circle, if they form one.

        Returns
        -------
        list of Camera
            One for each frame.
        """
        return orbit(
            self._geometry.layout, self._geometry.lens, check_int(frames, "frames", 1, 10**5)
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write a compact `.npz` file for `load_field`. `fit` cannot go on from it."""
        write_arrays(path, KIND, VERSION, **_saved_arrays(self, is_exact=False))


def _saved_arrays(field: Field, is_exact: bool) -> dict[str, object]:
    shared = {"model": field.model} | field._geometry.arrays() | field._origin
    if field._residuals is not None:
        shared |= field._residuals.arrays()
    if field._fills_gaps:
        shared["fills_gaps"] = True
    return {**shared, **field._arrays(is_exact=is_exact)}


def encode_field(field: Field, stamp: str) -> bytes:
    """The bytes that `Field.save` writes, with a stamp."""
    return encode_arrays(KIND, VERSION, _saved_arrays(field, is_exact=False), stamp)


def write_checkpoint(path: str | PathLike[str], field: Field, **state: object) -> None:
    """Save a field exactly, with the `state` of its training."""
    write_arrays(path, KIND, VERSION, **_saved_arrays(field, is_exact=True) | state)


def read_field(path: str | PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of a saved field or checkpoint. Format 1 has a subset of today's keys."""
    return read_arrays(path, KIND, VERSION)
