"""Renders a mesh from a scene's cameras, and scores it against their photographs."""

import numpy as np
from scipy.ndimage import binary_opening, binary_propagation, map_coordinates

from smalti.kernels.mesh.raster import project, rasterize
from smalti.nerf.evaluation import _ssim, mean_score
from smalti.nerf.mesh.photographs import camera_row

_SAMPLES = 2  # along each side of a pixel


def colors_at(mesh, raster):
    """The colors of a raster's covered pixels: the texture's, or else the vertices'."""
    if getattr(mesh, "texture", None) is None:
        return raster.interpolate(mesh.colors[mesh.faces])
    (u, v), (height, width, _) = raster.interpolate(mesh.uv).T, mesh.texture.shape
    places = (1 - v) * height - 0.5, u * width - 0.5
    channels = np.moveaxis(mesh.texture / 255, 2, 0)
    return np.column_stack([map_coordinates(c, places, order=1, mode="nearest") for c in channels])


def render(mesh, camera):
    """An unlit, antialiased image on gray, and the pixels that the mesh covers wholly."""
    fine = camera.resized(_SAMPLES * camera.width, _SAMPLES * camera.height)
    places = project(camera_row(fine), mesh.vertices, 1)
    raster = rasterize(places, mesh.faces, (fine.height, fine.width), 1)
    image, is_covered = np.full((*raster.faces.shape, 3), 0.5, np.float32), raster.faces >= 0
    image[is_covered] = colors_at(mesh, raster)
    blocks = camera.height, _SAMPLES, camera.width, _SAMPLES
    return image.reshape(*blocks, 3).mean(axis=(1, 3)), is_covered.reshape(blocks).all(axis=(1, 3))


def mean_ssims(meshes, views):
    """Each mesh's mean SSIM against the views, on the pixels that all of the meshes cover."""
    scores = []
    for view in views:
        images, masks = zip(*(render(mesh, view.camera) for mesh in meshes), strict=True)
        scores.append([_ssim(image, view.image, np.all(masks, axis=0)) for image in images])
    return [mean_score(own) for own in zip(*scores, strict=True)]


def sky_share(mesh, views):
    """The share of a mesh's area that is sky in most of the views that frame it.

    Sky is told by color alone, unlike the export's backdrop: it is bright, no less blue than red,
    and joined to the top of the picture by more of the same.
    """
    a, b, c = mesh.vertices[mesh.faces.T]
    areas, framed, votes = np.linalg.norm(np.cross(b - a, c - a), axis=1), 0, 0
    for view in views:
        red, _, blue = np.moveaxis(view.image, 2, 0)
        is_bright = binary_opening((blue > 0.85) & (blue >= red - 0.02))
        is_top = np.indices(is_bright.shape)[0] < 5
        is_sky = binary_propagation(is_top & is_bright, mask=is_bright)
        places, _ = view.camera.project((a + b + c) / 3)
        columns, rows = np.nan_to_num(places).astype(int).T
        framed += (is_framed := np.isfinite(places[:, 0]))
        votes += is_framed & is_sky[rows, columns]
    return areas[2 * votes > framed].sum() / areas.sum()
