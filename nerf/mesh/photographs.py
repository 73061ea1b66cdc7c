"""The photographs that a mesh is made from, and what each one sees of it."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import (
    distance_transform_edt,
    map_coordinates,
    maximum_filter,
    minimum_filter,
    uniform_filter,
)

from ...files.write.saving import to_bytes
from ...kernels.mesh.raster import project, rasterize
from ...kernels.mesh.sampling import Sight
from ...kernels.runtime.blas import map_items
from ...kernels.voxel.spec import CAMERA_COLUMNS
from ..models.field import Field
from ..scene.cameras import Camera, to_table
from ..scene.layout import without_outliers
from ..scene.views import Scene, View
from .backdrop import find_backdrop
from .depth_maps import DepthMap, pinhole_in, render_depth_map
from .surface import Surface

_MAX_VIEWS = 40
_OPAQUE = 200  # of 255
_MAX_RENDERED_SIDE = 640  # of a rendering that stands in for a photograph
_MAX_SIDE_PER_RESOLUTION = 2.5  # of a depth map
_MAX_CAMERA_SHIFT = 0.1  # between a view and the field's camera, over the cameras' spread
_OCCLUDER_GAP, _EMPTY_GAP = 10, 20  # voxels by which the field may lie before or behind the mesh
_DEPTH_STEP = 12  # pixels' widths between neighbors in the z-buffer, at an outline
_FEATHER = 0.006  # of the picture's longest side
_DOUBTFUL = 0.01  # the confidence at an outline


def camera_row(camera: Camera) -> np.ndarray:
    """The camera as kernels take it."""
    row = to_table([camera])[0]
    return np.pad(row, (0, CAMERA_COLUMNS - len(row))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Photograph:
    """A training view in the subject's upright frame, with the field's depth from there."""

    camera: Camera
    pixels: np.ndarray  # (height, width, 3) uint8
    is_usable: np.ndarray  # neither masked nor transparent; the others' colors are replaced
    is_backdrop: np.ndarray
    depth_map: DepthMap

    @property
    def pixel_width(self) -> float:
        """At the frame's origin."""
        return float(np.linalg.norm(self.camera.position) / self.camera.intrinsics[0])

    def sight(self, surface: Surface, voxel: float, unit: float) -> Sight:
        """The z-buffer, and a confidence that fades toward outlines, so that no seam shows.

        What the mesh leaves out, such as a tree in front, hides it too; and what the mesh adds,
        such as a base, is in no photograph. The field's depth tells both.
        """
        row = camera_row(self.camera)
        places = project(row, surface.vertices, 1)
        raster = rasterize(places, surface.faces, self.is_usable.shape, 1)
        seen, _, ahead = self.depth_map.look_up(surface.vertices)
        is_hidden = np.zeros(len(places), bool)
        is_hidden[seen] = (ahead < -_OCCLUDER_GAP * voxel) | (ahead > _EMPTY_GAP * voxel)
        is_hidden_face = np.append(is_hidden[surface.faces].all(axis=1), False)
        is_usable = self.is_usable & ~self.is_backdrop & ~is_hidden_face[raster.faces]
        limit = 1 + _DEPTH_STEP / self.camera.intrinsics[0]
        is_outline = maximum_filter(raster.depths, 3) > limit * minimum_filter(raster.depths, 3)
        is_sure = is_usable & ~is_outline
        width = 2 * round(_FEATHER * max(is_sure.shape)) + 1
        nearby = uniform_filter(is_sure.astype(np.float32), width, mode="constant")
        inside = minimum_filter(is_sure, 3, mode="constant") * nearby**8
        confidence = is_usable * (uniform_filter(inside, 3).clip(0) + np.float32(_DOUBTFUL))
        return Sight(row, raster.depths, confidence, unit)


def typical_pixel(photographs: Sequence[Photograph]) -> float:
    """The median width of a pixel at the subject."""
    return float(np.median([photograph.pixel_width for photograph in photographs]))


def take_sights(
    surface: Surface, photographs: Sequence[Photograph], voxel: float, workers: int
) -> list[Sight]:
    """What each photograph sees of the surface."""
    unit = typical_pixel(photographs)
    return map_items(lambda own: own.sight(surface, voxel, unit), photographs, workers)


def training_views(field: Field, scene: Scene) -> list[View]:
    """The scene's view for each of the field's cameras, with that camera."""
    views, cameras = without_outliers(scene.train), field.cameras
    own = np.array([camera.position for camera in cameras])
    given = np.array([view.camera.position for view in views])
    tolerance = _MAX_CAMERA_SHIFT * np.linalg.norm(own.std(axis=0)) + 1e-6 * abs(own).max()
    if own.shape != given.shape or np.linalg.norm(own - given, axis=1).max() > tolerance:
        raise ValueError(
            "scene has other training cameras than the field; give the scene that it was fitted "
            "to, at any size, or none"
        )
    return [
        replace(view, camera=camera.resized(view.camera.width, view.camera.height))
        for view, camera in zip(views, cameras, strict=True)
    ]


def _rendered_view(field: Field, camera: Camera, workers: int) -> View:
    shrink = min(_MAX_RENDERED_SIDE / max(camera.width, camera.height), 1)
    camera = camera.resized(*(max(round(shrink * n), 1) for n in (camera.width, camera.height)))
    is_lone = field._geometry.background.is_plain
    return View(camera, to_bytes(field.render(camera, alpha=is_lone, workers=workers)))


def _spread_out(cameras: Sequence[Camera], count: int) -> list[int]:
    """At most `count` cameras' indices, by farthest-point sampling of where they stand and look."""
    positions = np.array([camera.position for camera in cameras])
    scale = np.linalg.norm(positions, axis=1).mean() or 1
    places = np.column_stack([positions / scale, [camera.forward for camera in cameras]])
    chosen, distances = [], np.full(len(cameras), np.inf)
    for _ in range(min(count, len(cameras))):
        chosen.append(at := int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(places - places[at], axis=1))
        distances[at] = -1
    return chosen


def _framing(camera: Camera, box: np.ndarray, voxel: float) -> Camera | None:
    """The part of a camera's view that shows the box, with pixels as wide as a voxel there."""
    corners = (np.array(list(itertools.product(*box.T))) - camera.position) @ camera.pose[:3, :3]
    focals, center = camera.intrinsics[:2], camera.intrinsics[2:]
    low, high = -center / focals, ((camera.width, camera.height) - center) / focals
    if corners[:, 2].max() < 0:
        slopes = corners[:, :2] * (1, -1) / -corners[:, 2:]
        low, high = np.maximum(low, slopes.min(axis=0)), np.minimum(high, slopes.max(axis=0))
    if (high <= low).any():
        return None
    longest = np.ptp(box, axis=0).max()
    distance = max(float(np.linalg.norm(camera.position)), longest / 2)
    focal = min(distance, _MAX_SIDE_PER_RESOLUTION * longest / (high - low).max()) / voxel
    width, height = np.ceil((high - low) * focal).clip(2).astype(int).tolist()
    return Camera(width, height, (focal, focal, *-low * focal), camera.pose)


def _photograph(view: View, depth_map: DepthMap, has_backdrop: bool) -> Photograph:
    """The view, with its backdrop flagged in the depth map too."""
    rgba = view.rgba().reshape(*view.pixels.shape[:2], 4)
    pixels, is_usable = np.ascontiguousarray(rgba[..., :3]), rgba[..., 3] > _OPAQUE
    if view.mask is not None:
        is_usable &= view.mask
    is_backdrop = find_backdrop(pixels) & is_usable if has_backdrop else np.zeros_like(is_usable)
    if is_usable.any() and not is_usable.all():
        # Interpolation would carry a little of the other pixels into the texture.
        pixels = pixels[*distance_transform_edt(~is_usable, return_indices=True)[1]]
    camera = replace(view.camera, pose=depth_map.camera.pose)
    x, y, _ = project(camera_row(camera), depth_map.points, 1).T
    flags = depth_map.is_backdrop.copy()
    flags[np.isfinite(depth_map.depths)] = map_coordinates(
        is_backdrop, [y - 0.5, x - 0.5], order=0, mode="nearest"
    )
    return Photograph(camera, pixels, is_usable, is_backdrop, replace(depth_map, is_backdrop=flags))


def take_photographs(
    field: Field,
    views: Sequence[View] | None,
    frame: np.ndarray,
    box: np.ndarray,
    voxel: float,
    has_backdrop: bool,
    workers: int,
    report: Callable[[int, int], object],
) -> list[Photograph]:
    """A spread of the `training_views` that show the box. Without them, it is rendered."""
    framings = [_framing(pinhole_in(frame, camera), box, voxel) for camera in field.cameras]
    framed = {number: camera for number, camera in enumerate(framings) if camera}
    numbers = list(framed)
    chosen = _spread_out(list(framed.values()), _MAX_VIEWS) if framed else []
    pairs = []
    for number in (numbers[at] for at in chosen):
        view = views[number] if views else _rendered_view(field, field.cameras[number], workers)
        pairs.append((view, render_depth_map(field, framed[number], frame, workers)))
        report(len(pairs), len(chosen))
    return map_items(lambda pair: _photograph(*pair, has_backdrop), pairs, workers)
