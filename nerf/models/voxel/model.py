"""A sparse voxel grid of density and view-dependent color, and its coarse-to-fine training.

It is a `FieldModel`, after Plenoxels [1], with the distortion loss of mip-NeRF 360 (see
`scene.space`).

References
----------
[1] Fridovich-Keil, Yu, Tancik, Chen, Recht and Kanazawa, "Plenoxels: Radiance Fields without Neural
Networks", CVPR 2022.
"""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from ....core.devices import check_device
from ....core.typing import Array
from ....kernels.runtime.blas import map_items
from ....kernels.voxel.spec import POSE, R8, Tallies
from ...scene.geometry import Arrays, SceneGeometry, saved_array
from ...scene.space import Space
from ...scene.views import View, has_transparency
from ..field import PIXELS_AT_ONCE, Field
from ..protocol import Runtime
from ..residuals import Residual, Residuals, encode_residual
from . import color_basis, schedule
from .batches import RayBatch, new_draw, new_tallies, training_set
from .exposure import Exposures, solve_exposures
from .grid import SparseGrid, full_grid, kept_cells, node_rows, resampled_grid
from .packing import pack_values
from .protocol import Renderer

_GROWTH = 1.6  # along each axis
_MIN_SPACING = 0.6  # of a training pixel's width
_MAX_CELLS, _MAX_CELLS_PER_PIXEL, _MAX_CELLS_IN_BOX = 3_000_000, 2, 2**27
# A node stays if its weight is this share of a surface's, or if single samples weigh this much.
_MIN_SHARE, _MIN_PEAK = 0.015, 0.05

_STEPS_PER_APPEARANCE = 8  # between updates of the exposures and the color basis
_EXPOSURE_MEMORY = 0.5  # the weight of the earlier tallies at each
_TALLY_KEYS = "exposure_tallies", "basis_tallies"


def make_renderer(grid: SparseGrid, space: Space, runtime: Runtime) -> Renderer:
    """Put the grid on the runtime's device, whose kernels are imported only now."""
    if runtime.device != "cpu":
        device = check_device(runtime.device)
        from .cuda_renderer import CudaRenderer

        return CudaRenderer(grid, space, device)
    from .numba_renderer import NumbaRenderer

    return NumbaRenderer(grid, space)


class VoxelField(Field):
    """A radiance field that interpolates a sparse grid trilinearly."""

    model = "voxel"

    def __init__(
        self, geometry: SceneGeometry, grid: SparseGrid, exposures: Exposures, runtime: Runtime
    ) -> None:
        super().__init__(geometry, geometry.space)
        self._renderer, self._exposures = make_renderer(grid, geometry.space, runtime), exposures

    def _tone(self, exposure: np.ndarray) -> np.ndarray:
        tone = np.zeros((3, 4), np.float32)
        tone[:2, :3], tone[2, :3] = exposure, self.background
        return tone

    def _trace(
        self, camera: np.ndarray, start: int, stop: int, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        tone = self._tone(self._exposures.at(camera))
        return self._renderer.trace(camera, start, stop, tone, workers)

    def _colors(self, camera: np.ndarray, count: int) -> np.ndarray | None:
        return self._renderer.colors(camera, count, self._tone(self._exposures.at(camera)))

    def _residual(self, view: View, number: int) -> Residual:
        """What the grid misses of the training view with this number, at its own exposure."""
        camera, shape = self._exposures.cameras[number : number + 1], view.pixels.shape[:2]
        tone, count = self._tone(self._exposures.values[number]), shape[0] * shape[1]
        position, seen = camera[0, POSE:R8].reshape(3, 4)[:, 3], view.rgba()
        errors, disparities = np.zeros((count, 3), np.float32), np.zeros(count, np.float32)
        for start in range(0, count, PIXELS_AT_ONCE):
            stop = min(start + PIXELS_AT_ONCE, count)
            traced, rays = self._renderer.trace(camera, start, stop, tone, 1)
            hits, points = self._surface(traced, rays)
            rgba = seen[start + hits] / np.float32(255)
            on_white = 1 - (1 - rgba[:, :3]) * rgba[:, 3:]
            errors[start + hits] = on_white - traced[hits, :3].clip(0, 1)
            disparities[start + hits] = 1 / np.linalg.norm(points - position, axis=1).clip(1e-6)
        if view.mask is not None:
            errors[~view.mask.ravel()] = disparities[~view.mask.ravel()] = 0
        return encode_residual(errors.reshape(*shape, 3), disparities.reshape(shape))

    def _seen_basis(self) -> np.ndarray:
        """The (n, 3, 16) color basis along the training cameras' axes."""
        axes = [camera.forward for camera in self._geometry.layout.cameras]
        turn = self._space.transform[:, :3].T / self._space.scale
        return color_basis.nearest_entries(self._renderer.grid.basis, axes @ turn)

    def _sample(self, positions: np.ndarray, views: np.ndarray | None, workers: int) -> np.ndarray:
        grid = self._renderer.host_grid()
        basis, (gain, offset) = grid.basis, self._exposures.mean
        if views is None:
            views = np.zeros_like(positions)
            basis = np.broadcast_to(self._seen_basis().mean(axis=0), basis.shape)
        samples = grid.sample(self._space, positions, views, basis, workers)
        samples[:, :3] = (samples[:, :3] * gain + offset).clip(0, 1)
        return samples

    def _arrays(self, is_exact: bool) -> dict[str, object]:
        grid = self._renderer.host_grid()
        arrays = grid.arrays() | self._exposures.arrays()
        if not is_exact:
            del arrays["values"]
            arrays |= pack_values(
                grid.values, np.sqrt((self._seen_basis() ** 2).mean(axis=0).max(axis=0))
            )
        return arrays


def load(geometry: SceneGeometry, arrays: Arrays, runtime: Runtime) -> VoxelField:
    """Rebuild a saved grid."""
    grid, exposures = SparseGrid.from_arrays(arrays), Exposures.from_arrays(arrays)
    field = VoxelField(geometry, grid, exposures, runtime)
    field._residuals, field._fills_gaps = Residuals.from_arrays(arrays), "fills_gaps" in arrays
    return field


class VoxelTrainer:
    """Takes the steps, learns the appearance between them, and prunes and upsamples the grid."""

    has_short_steps: ClassVar[bool] = True

    def __init__(
        self, field: VoxelField, views: Sequence[View], saved: Arrays, runtime: Runtime
    ) -> None:
        self.field, self.views, self.runtime = field, views, runtime
        self.rays, self.rays_at_growth = map(int, saved.get("rays", (0, 0)))
        data = training_set(field._geometry, views, runtime.workers)
        tallies = new_tallies(len(views))
        self.data = data._replace(
            errors=saved_array(saved, "errors", data.errors),
            exposures=saved_array(saved, "exposures", data.exposures),
        )
        self.max_cells = min(_MAX_CELLS, _MAX_CELLS_PER_PIXEL * len(data.rgba))
        self.exposure_sums = saved_array(saved, "exposure_sums", tallies.exposures.copy())
        self.basis_moments = saved_array(saved, "basis_moments", color_basis.new_moments())
        field._exposures = Exposures(data.cameras, self.data.exposures.copy())
        tallies = Tallies(*map(partial(saved_array, saved), _TALLY_KEYS, tallies))
        moments = node_rows(self.node_count)
        if "moments" in saved:
            moments[:] = saved["moments"]
        self.optimizer = field._renderer.optimizer(moments, self.data, tallies, runtime.workers)
        # Compile now, while the budget is not running.
        self.optimizer.regridded(lambda grid, sums, _: self._refined(grid, 0 * sums, 0 * sums))

    @property
    def node_count(self) -> int:
        return len(self.field._renderer.grid.nodes)

    def _learn_appearance(self, basis_rate: float) -> None:
        """Fit the exposures and step the color basis, from the rays tallied since the last time."""
        tallies, basis = self.optimizer.tallies(), self.field._renderer.grid.basis
        self.exposure_sums = _EXPOSURE_MEMORY * self.exposure_sums + tallies.exposures
        fitted = Exposures(self.data.cameras, solve_exposures(self.exposure_sums))
        exposures = fitted.less_smooth_part(schedule.exposure_leak(self.rays))
        if basis_rate:
            basis = color_basis.adam_step(basis, tallies.basis, self.basis_moments, basis_rate)
        self.optimizer.set_appearance(exposures, basis)
        self.field._exposures = Exposures(self.data.cameras, exposures)

    def _refined(self, grid: SparseGrid, weights: Array, squares: Array) -> SparseGrid:
        """Prune the nodes that got little rendering weight, and upsample the rest."""
        space, peaks = self.field._space, squares / weights.clip(1e-20, None)
        view_size = len(self.data.rgba) / len(self.data.cameras)
        passes = (self.rays - self.rays_at_growth) / view_size
        on_surface = passes * (grid.spacing / space.pixel_size) ** 2
        # An object that is thinner than a cell fills none, so the heaviest node sets the scale.
        scale = min(max(float(weights.max()), 0.01 * on_surface), on_surface)
        cells, first = kept_cells(grid, (weights > _MIN_SHARE * scale) | (peaks > _MIN_PEAK))
        factor = min(
            _GROWTH,
            grid.spacing / (_MIN_SPACING * space.pixel_size),
            (self.max_cells / (int(cells.sum()) or 1)) ** (1 / 3),
            (_MAX_CELLS_IN_BOX / cells.size) ** (1 / 3),
        )
        return resampled_grid(
            grid, cells, first, factor if factor > 1.1 else 1, self.runtime.workers
        )

    def step(self, number: int, share: float, seed: int) -> None:
        self.field._residuals, self.field._fills_gaps = None, False
        is_lone, level = self.field._geometry.background.is_plain, self.rays - self.rays_at_growth
        if schedule.is_level_over(share, level, is_lone, self.node_count, self.max_cells):
            self.optimizer = self.optimizer.regridded(self._refined)
            self.field._renderer, self.rays_at_growth = self.optimizer.renderer, self.rays
        grid = self.field._renderer.grid
        count, draw = schedule.batch_size(self.node_count), new_draw(len(self.data.errors), seed)
        settings = schedule.lane_settings(share, self.rays, is_lone)
        loss_weights = schedule.loss_weights(share, self.rays, is_lone, grid.spacing)
        self.optimizer.step(RayBatch(count, draw, settings, loss_weights))
        self.rays += count
        if (number + 1) % _STEPS_PER_APPEARANCE == 0:
            self._learn_appearance(schedule.basis_rate(share))

    def _residual_plan(self) -> tuple[int, float]:
        is_lone = self.field._geometry.background.is_plain
        return schedule.residual_plan(self.rays, len(self.views), len(self.data.rgba), is_lone)

    def finishing_share(self) -> float:
        return self._residual_plan()[1]

    def finish(self) -> bool:
        """Keep the training views' residuals, and have gaps filled unless they are meant."""
        field, views = self.field, self.views
        count = self._residual_plan()[0]
        if field._residuals is not None or not count:
            return False
        chosen = (np.arange(count) * len(views) // count).tolist()
        workers = self.runtime.workers if self.runtime.device == "cpu" else 1  # one stream
        residuals = map_items(lambda at: field._residual(views[at], at), chosen, workers)
        field._residuals = Residuals(self.data.cameras[chosen], residuals)
        field._fills_gaps = not (field._geometry.background.is_plain or has_transparency(views))
        return True

    def arrays(self) -> dict[str, object]:
        return {
            "moments": self.optimizer.moments(),
            "errors": self.optimizer.errors(),
            "rays": (self.rays, self.rays_at_growth),
            "exposure_sums": self.exposure_sums,
            "basis_moments": self.basis_moments,
        } | dict(zip(_TALLY_KEYS, self.optimizer.tallies(), strict=True))

    def synchronize(self) -> None:
        self.optimizer.synchronize()


def make_trainer(
    geometry: SceneGeometry, views: Sequence[View], saved: Arrays, seed: int, runtime: Runtime
) -> VoxelTrainer:
    """Resume from the checkpoint `saved`, or start from a coarse, dense grid."""
    if saved:
        field = load(geometry, saved, runtime)
    else:
        field = VoxelField(geometry, full_grid(geometry.space), Exposures.from_arrays({}), runtime)
    return VoxelTrainer(field, views, saved, runtime)
