"""What `fit` and `load_field` need of a field model."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

from ..scene.geometry import Arrays, SceneGeometry
from ..scene.views import View
from .field import Field


class Runtime(NamedTuple):
    """Where a model runs, as `fit` and `load_field` are told."""

    device: str
    workers: int = 1  # threads for training


class Trainer(Protocol):
    """A field with its training data and optimizer state."""

    has_short_steps: ClassVar[bool]  # so that Ctrl-C can wait for one to end

    @property
    def field(self) -> Field:
        """The field as trained so far."""

    def step(self, number: int, share: float, seed: int) -> None:
        """Take step `number`, with `share` of the budget spent. `seed` is this step's own."""

    def finishing_share(self) -> float:
        """The time that `finish` would take, over that of the steps so far."""

    def finish(self) -> bool:
        """Do what follows the last step, and return whether there was anything left to do."""

    def arrays(self) -> dict[str, object]:
        """What a checkpoint holds beyond the field, by key."""

    def synchronize(self) -> None:
        """Return once the steps taken are done; a GPU may still be at the last."""


class FieldModel(Protocol):
    """A kind of field. Each is a module, which `registry.get_model` imports."""

    def load(self, geometry: SceneGeometry, arrays: Arrays, runtime: Runtime) -> Field:
        """Rebuild a saved field."""

    def make_trainer(
        self,
        geometry: SceneGeometry,
        views: Sequence[View],
        saved: Arrays,
        seed: int,
        runtime: Runtime,
    ) -> Trainer:
        """Resume from the checkpoint `saved`, or start afresh if that is empty."""
