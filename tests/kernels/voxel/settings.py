"""Small random scenes and grids, in each kind of space."""

import numpy as np

from smalti import nerf
from smalti.nerf.models.voxel import color_basis
from smalti.nerf.models.voxel.batches import per_lane, training_set
from smalti.nerf.models.voxel.grid import SparseGrid
from smalti.nerf.scene.geometry import SceneGeometry
from smalti.nerf.scene.layout import look_at
from tests.nerf.scene.test_formats import UP, ring
from tests.reference import voxel as reference

KINDS = "object", "capture", "forward"
USED = np.array(per_lane(1, 1, 1)) > 0


def setting(kind, seed, fill=0.6, density=1.0, masked=0, side=12, zoom=1):
    """Small views of noise, their geometry, a random grid over it, and its cells."""
    rng, poses = np.random.default_rng(seed), ring([0, 1.5, 3, 4.5])
    if kind == "forward":
        axes = look_at(np.array([1, 0, 0.0]), UP)
        poses = [np.column_stack([axes, (0, *rng.normal(size=2))]) for _ in poses]
    views, size = [], (5 * zoom, 6 * zoom)
    for pose in poses:
        pixels = rng.integers(300, size=(*size, 4)).clip(max=255).astype(np.uint8)
        if kind == "object":
            pixels[..., 3] = np.pad(pixels[1:-1, 1:-1, 3], 1)
        camera = nerf.Camera(6, 5, (8, 9, 3, 2.4), pose, (-0.2, 0.05, 0.01, -0.01))
        views.append(nerf.View(camera.resized(*size[::-1]), pixels, mask=rng.random(size) > masked))
    geometry = SceneGeometry.of(views)
    assert (geometry.space.contraction > 0, geometry.space.ndc_depth > 0) == (
        kind == "capture",
        kind == "forward",
    )
    sides = np.ptp(geometry.space.box, axis=0)
    spacing = sides.max() / side
    cells = np.pad(rng.random(np.ceil(sides[::-1] / spacing).astype(int)) < fill, (1, 2))
    terms = rng.normal(0, 0.5, color_basis.view_terms(color_basis.linear_basis()).shape)
    basis = color_basis.with_view_terms(terms)
    grid = SparseGrid(cells, geometry.space.box[0] - spacing, spacing, basis)
    grid.values[1:] = rng.normal(size=(len(grid.values) - 1, 16)) * USED
    grid.values[:, 3] += density
    return views, geometry, grid, cells


def random_training_set(views, geometry, seed, anchors=5):
    """The views, with random errors, exposures and anchors."""
    rng, data = np.random.default_rng(seed), training_set(geometry, views, 1)
    limits = len(views), views[0].camera.width, views[0].camera.height
    return data._replace(
        errors=rng.random(len(data.errors), np.float32) ** 3,
        exposures=data.exposures + rng.uniform(-0.2, 0.6, data.exposures.shape).astype(np.float32),
        anchors=rng.integers(limits, size=(anchors, 3), dtype=np.int32),
        anchor_s=rng.random(anchors, np.float32),
    )


def marched(grid, cells, space, ray, min_weight=None, xp=np, values=None, basis=None):
    """The reference's samples of a ray. Tensors may stand in for the values and the basis."""
    dense = (grid.values.astype(float) if values is None else values)[grid.rows().astype(int)]
    table = grid.basis if basis is None else basis
    place = grid.low, grid.spacing, grid.step_size, space.contraction
    return reference.march(xp, dense, table, cells, *place, ray.astype(float), min_weight)
