"""Rendering, sampling and refining a grid, against the references."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import map_coordinates

from smalti.nerf.models.voxel.grid import kept_cells, resampled_grid
from smalti.nerf.models.voxel.numba_renderer import NumbaRenderer
from tests.kernels.voxel.settings import KINDS, marched, setting
from tests.reference import voxel as reference
from tests.reference.nerf import project

TONE = np.array([[1.2, 0.9, 1, 0], [0.1, 0, -0.1, 0], [0.2, 0.4, 1, 0]], np.float32)


@settings(max_examples=25)
@given(
    st.sampled_from(KINDS),
    st.integers(0, 999),
    st.sampled_from([0, 0.3, 1]),
    st.sampled_from([-40, 0, 3, 200]),
    st.sampled_from([12, 37]),
)
def test_rendering(kind, seed, fill, density, side):
    views, geometry, grid, cells = setting(kind, seed, fill, density, side=side)
    camera = geometry.space.table([views[0].camera.resized(8, 5)])  # more than one group of rays
    results, rays = NumbaRenderer(grid, geometry.space).trace(camera, 0, 40, TONE, 1)
    assert np.isfinite(results).all()
    for result, ray in zip(results, rays, strict=True):
        samples = marched(grid, cells, geometry.space, ray)
        assert_allclose(result[:3], reference.exposed(samples, *TONE[:, :3]), atol=1e-4)
        assert result[3] == pytest.approx(sum(w for w, _, _ in samples), abs=1e-4)
        assert result[3] * result[4] == pytest.approx(sum(w * s for w, _, s in samples), abs=1e-3)


@settings(max_examples=15)
@given(st.sampled_from(KINDS), st.integers(0, 999), st.sampled_from([0, 0.3, 1]))
def test_sampling_at_points(kind, seed, fill):
    _, geometry, grid, cells = setting(kind, seed, fill)
    rng, dense = np.random.default_rng(seed), grid.values[grid.rows()].astype(float)
    places, views = rng.uniform(-0.1, 1.1, (50, 3)) * grid.shape, rng.uniform(-1, 1, (50, 3))
    positions = grid.low + grid.spacing * places[:, ::-1]
    samples = grid.sample(geometry.space, positions, views, grid.basis, 1)
    for sample, place, view in zip(samples, places, views, strict=True):
        expected = np.zeros(4)
        if ((place >= 0) & (place < grid.shape)).all() and cells[tuple(place.astype(int))]:
            values = reference.trilinear(dense, place)
            logits = reference.basis_at(grid.basis, view) @ values
            expected[:3], expected[3] = 1 / (1 + np.exp(-logits)), np.exp(values[3])
        assert_allclose(sample, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_depths_lead_back_to_the_pixel_and_the_sample(kind):
    views, geometry, grid, _ = setting(kind, 0)
    camera, space = views[1].camera, geometry.space
    rays = NumbaRenderer(grid, space).trace(space.table([camera]), 0, 30, TONE, 1)[1]
    along = 0.3 * rays[:, 6] + 0.7 * rays[:, 7]
    reach = space.depths(camera, rays, along) / (
        rays[:, 8:11] @ space.transform[:, :3] @ camera.forward
    )
    world = camera.position + reach[:, None] * (rays[:, 8:11] @ space.transform[:, :3])
    centers = np.mgrid[:5, :6].reshape(2, -1)[::-1].T + 0.5
    pixels = project(world, camera.intrinsics, camera.pose, camera.distortion)
    assert_allclose(pixels, centers, atol=1e-3)
    points = world @ space.transform[:, :3].T + space.transform[:, 3]
    if kind == "forward":
        points = (
            np.column_stack([points[:, :2], -space.ndc_depth * (1 + points[:, 2])]) / -points[:, 2:]
        )
    assert_allclose(points, rays[:, :3] + along[:, None] * rays[:, 3:6], atol=1e-3)
    assert_allclose(space.world_points(rays, along), world, rtol=1e-3, atol=1e-3)
    assert_allclose(space.s_of(rays, world), along, atol=1e-3)


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([0, 0.05, 0.6]))
def test_neighbors(seed, fill):
    grid = setting("object", seed, fill)[2]
    rows = grid.rows()
    around = [np.roll(rows, shift, axis)[rows > 0] for axis in (2, 1, 0) for shift in (1, -1)]
    assert_array_equal(grid.neighbors()[1:].T, np.where(around, around, rows[rows > 0]))


@settings(max_examples=20)
@given(st.integers(0, 999), st.sampled_from([1, 1.37, 2]))
def test_refining_keeps_the_field(seed, factor):
    _, _, grid, _ = setting("object", seed, fill=1)
    kept = np.zeros(grid.shape, bool)
    kept[4:9, 4:7, 5:9] = np.random.default_rng(seed).random((5, 3, 4)) < 0.5
    finer = resampled_grid(grid, *kept_cells(grid, kept.ravel()[grid.nodes]), factor, 1)
    places = np.column_stack(np.unravel_index(finer.nodes[1:], finer.shape))
    old = (places * finer.spacing + (finer.low - grid.low)[::-1]) / grid.spacing
    for lane in (0, 3, 14):
        expected = map_coordinates(grid.values[grid.rows(), lane], old.T, order=1)
        assert_allclose(finer.values[1:, lane], expected, atol=1e-4)
    assert all(abs(old - node).max(axis=1).min() < 0.51 for node in np.argwhere(kept))
    assert len(finer.nodes) < len(grid.nodes) * factor**3 / 3
