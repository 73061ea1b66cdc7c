"""Tiny NeRF: a four-layer MLP on the positional encoding, trained on one whole image a step.

It is a `FieldModel`. `primitives.checked` cites the paper.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from ...kernels.voxel.spec import RESULT_COLUMNS
from ..primitives import functional
from ..primitives._compile import Tensor, torch, torch_device
from ..primitives.checked import positional_encoding, stratified_sampling
from ..scene.geometry import Arrays, SceneGeometry
from ..scene.views import View
from .casting import RayCaster
from .field import Field
from .protocol import Runtime

WIDTHS = 39, 256, 256, 256, 4
SAMPLES = 64
LEARNING_RATE = 5e-3
_WARM_UP_STEPS = 50
_VISIBLE = 0.05  # a pixel this far from the background's color shows the object
_SMALL_OBJECT = 0.2  # of the pixels
_EMPHASIS_STEPS = 500
_CPU_RAYS_AT_ONCE, _GPU_RAYS_AT_ONCE = 250, 16384
_DENSITY_UNIT = 2.0
_NEGLIGIBLE = 1e-6  # of the largest gradient among a chunk's samples


def _layers(seed: int) -> list[np.ndarray]:
    """Each layer's initial weights, with its biases as the last row."""
    rng = np.random.default_rng(seed)
    layers = [
        rng.uniform(-1, 1, (inputs + 1, outputs)) / np.sqrt(inputs)
        for inputs, outputs in itertools.pairwise(WIDTHS)
    ]
    layers[-1][-1, 3] = -2
    return layers


def _density(raw: Tensor) -> Tensor:
    return _DENSITY_UNIT * torch.nn.functional.softplus(raw)


class TinyField(Field):
    """A radiance field whose color and density come from an MLP of position alone."""

    model = "tiny"

    def __init__(self, geometry: SceneGeometry, layers: Sequence[np.ndarray], device: str) -> None:
        super().__init__(geometry, geometry.space.uncontracted())
        self._caster = RayCaster(self._space, self._space.box, torch_device(device))
        self._layers = [self._caster.upload(layer).requires_grad_() for layer in layers]
        self._background = self._caster.upload(geometry.background.color)

    def _network(self, encoded: Tensor) -> Tensor:
        """The MLP's raw color and density for each encoded point."""
        for layer in self._layers[:-1]:
            encoded = torch.addmm(layer[-1], encoded, layer[:-1]).relu_()
        return torch.addmm(self._layers[-1][-1], encoded, self._layers[-1][:-1])

    def _chunks(
        self, camera: Tensor, start: int, stop: int, generator: torch.Generator | None = None
    ) -> Iterator[tuple[slice, Tensor, Tensor, Tensor, Tensor]]:
        """Yield each chunk's slice of the pixels, rays, intervals, and encoded samples."""
        size = _CPU_RAYS_AT_ONCE if camera.is_cpu else _GPU_RAYS_AT_ONCE
        for first in range(start, stop, size):
            pixels = torch.arange(first, min(first + size, stop), device=camera.device)
            origins, directions, *span, _ = self._caster.cast(camera.repeat(len(pixels), 1), pixels)
            t_starts, t_ends = stratified_sampling(
                span[0], span[1], SAMPLES, jitter=generator is not None, generator=generator
            )
            points = functional.points_along(t_starts, origins, directions).flatten(0, 1)
            places = slice(first - start, first - start + len(pixels))
            rays = torch.cat([origins, directions], 1)
            yield places, rays, t_starts, t_ends, positional_encoding(points)

    def _composite(self, t_starts: Tensor, t_ends: Tensor, raw: Tensor) -> tuple[Tensor, ...]:
        """Activate the raw outputs, and alpha-composite them."""
        raw = raw.view(*t_starts.shape, 4)
        return functional.composite(
            t_starts, t_ends, _density(raw[..., 3]), raw[..., :3].sigmoid(), self._background
        )

    def _trace(
        self, camera: np.ndarray, start: int, stop: int, workers: int
    ) -> tuple[np.ndarray, np.ndarray]:
        results = torch.empty(stop - start, RESULT_COLUMNS + 6, device=self._caster.device)
        with torch.no_grad():
            for places, rays, *span, encoded in self._chunks(
                self._caster.upload(camera), start, stop
            ):
                rendered = self._composite(span[0], span[1], self._network(encoded))
                results[places] = torch.cat([*rendered[:3], rays], 1)
        on_host = results.cpu().numpy()
        return on_host[:, :RESULT_COLUMNS], on_host[:, RESULT_COLUMNS:]

    def _sample(self, positions: np.ndarray, views: np.ndarray | None, workers: int) -> np.ndarray:
        low, high = self._space.box
        with torch.no_grad():
            raw = self._network(positional_encoding(self._caster.upload(positions.clip(low, high))))
            samples = torch.cat([raw[:, :3].sigmoid(), _density(raw[:, 3:])], 1).cpu().numpy()
        return samples * ((low <= positions) & (positions <= high)).all(axis=1, keepdims=True)

    def _arrays(self, is_exact: bool) -> dict[str, object]:
        return {f"layer_{at}": layer.numpy(force=True) for at, layer in enumerate(self._layers)}


def load(geometry: SceneGeometry, arrays: Arrays, runtime: Runtime) -> TinyField:
    """Rebuild a saved network."""
    layers = [arrays[f"layer_{at}"] for at in range(len(WIDTHS) - 1)]
    if [layer.shape for layer in layers] != [(a + 1, b) for a, b in itertools.pairwise(WIDTHS)]:
        raise ValueError("the field is damaged: its layers have the wrong shapes")
    return TinyField(geometry, layers, runtime.device)


class TinyTrainer:
    """Adam on the squared error of one random image a step."""

    has_short_steps: ClassVar[bool] = False

    def __init__(self, field: TinyField, views: Sequence[View], saved: Arrays) -> None:
        self.field, caster = field, field._caster
        self.cameras = caster.upload(field._space.table([view.camera for view in views]))
        self.images = [torch.from_numpy(view.to_fit()).to(caster.device) for view in views]
        shown = np.mean([(abs(v.image - field.background).max(2) > _VISIBLE).mean() for v in views])
        # Left alone, the network would give up a small object to get the background right.
        self.emphasis = 0.5 / max(float(shown), 1e-5) if shown < _SMALL_OBJECT else 1.0
        self.generator = torch.Generator(caster.device)
        self.optimizer = torch.optim.Adam(field._layers, LEARNING_RATE)
        for at, layer in enumerate(field._layers if "moments_0" in saved else ()):
            first, second = caster.upload(saved[f"moments_{at}"])
            steps = torch.tensor(float(saved["steps"]))
            self.optimizer.state[layer] = {"step": steps, "exp_avg": first, "exp_avg_sq": second}

    def add_gradients(self, view: int, emphasis: float) -> None:
        """Backpropagate an image's summed squared error, with the object's times `emphasis`."""
        field, image = self.field, self.images[view]
        chunks = field._chunks(self.cameras[view], 0, len(image), self.generator)
        for places, _, t_starts, t_ends, encoded in chunks:
            rgba = image[places] / 255
            target = torch.lerp(field._background, rgba[:, :3], rgba[:, 3:])
            with torch.set_grad_enabled(not image.is_cpu):
                raw = field._network(encoded)
            colors = field._composite(t_starts, t_ends, raw.requires_grad_())[0]
            shows_object = (target - field._background).abs().amax(1, keepdim=True) > _VISIBLE
            counts = (rgba[:, 3:] > 0) | (rgba[:, :1] == 0)
            errors = (colors - target).square() * counts
            (errors * (1 + (emphasis - 1) * shows_object)).sum().backward()
            if image.is_cpu:
                # Most samples are in empty space or hidden, so the network's backward pass can
                # leave them out. Picking them would stall a GPU.
                sizes = raw.grad.abs().amax(1)
                live = (sizes > _NEGLIGIBLE * sizes.max().clamp(min=1e-3)).nonzero()[:, 0]
                field._network(encoded[live]).backward(raw.grad[live])

    def step(self, number: int, share: float, seed: int) -> None:
        self.generator.manual_seed(seed)
        self.optimizer.zero_grad()
        with torch.enable_grad():
            fading = max(0, 1 - number / _EMPHASIS_STEPS)
            self.add_gradients(seed % len(self.images), self.emphasis**fading)
        self.optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(1, (number + 1) / _WARM_UP_STEPS)
        self.optimizer.step()

    def arrays(self) -> dict[str, object]:
        states = (self.optimizer.state[layer] for layer in self.field._layers)
        return {
            f"moments_{at}": torch.stack([state["exp_avg"], state["exp_avg_sq"]]).numpy(force=True)
            for at, state in enumerate(states)
            if state
        }

    def finishing_share(self) -> float:
        return 0

    def finish(self) -> bool:
        return False

    def synchronize(self) -> None:
        if self.cameras.is_cuda:
            torch.cuda.synchronize(self.cameras.device)


def make_trainer(
    geometry: SceneGeometry, views: Sequence[View], saved: Arrays, seed: int, runtime: Runtime
) -> TinyTrainer:
    """Resume from the checkpoint `saved`, or start from random weights."""
    if saved:
        return TinyTrainer(load(geometry, saved, runtime), views, saved)
    return TinyTrainer(TinyField(geometry, _layers(seed), runtime.device), views, saved)
