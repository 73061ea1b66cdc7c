"""The geometry that is estimated from a scene's training views, and its keys in a saved field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .cameras import from_table, to_table
from .layout import CameraLayout, estimate_layout
from .orbit import upright_lens
from .space import Space, estimate_space
from .views import Background, View, estimate_background

# The keys of a saved field, which never change, and the attribute that each one holds.
_LAYOUT_KEYS = {
    "facing": "facing",
    "cameras": "cameras",
    "up": "up",
    "centre": "center",
    "nearest": "nearest",
}
_SPACE_KEYS = {
    "frame": "transform",
    "box": "box",
    "near": "near",
    "pixel": "pixel_size",
    "shell": "contraction",
    "deep": "ndc_depth",
}
_BACKGROUND_KEYS = {"colour": "color", "is_plain": "is_plain", "is_painted": "is_painted"}
_SAVED_SHAPES = (
    {"frame": (3, 4), "box": (2, 3)}
    | dict.fromkeys(("up", "centre", "colour", "lens"), (3,))
    | dict.fromkeys(("near", "pixel", "shell", "deep"), ())
)

Arrays = Mapping[str, np.ndarray]  # a saved field or checkpoint, by key


def saved_array(arrays: Arrays, key: str, default: np.ndarray) -> np.ndarray:
    """A saved array, which must be finite and shaped like the default that stands in for it."""
    if key not in arrays:
        return default
    array = arrays[key]
    if (
        array.shape != default.shape
        or array.dtype.kind not in "fiu"
        or not np.isfinite(array).all()
    ):
        raise ValueError(f"the field is damaged: its {key} is impossible")
    return np.array(array, default.dtype, order="C")


@dataclass(frozen=True, eq=False)
class SceneGeometry:
    """The camera layout, space, background and orbit `lens`, all fixed before training."""

    layout: CameraLayout
    space: Space
    background: Background
    lens: np.ndarray

    @classmethod
    def of(cls, views: Sequence[View]) -> "SceneGeometry":
        """Estimate it from the training views."""
        layout, background = estimate_layout(views), estimate_background(views)
        return cls(
            layout, estimate_space(layout, background.is_plain), background, upright_lens(views)
        )

    def arrays(self) -> dict[str, object]:
        """Its part of a saved field, by key."""
        parts = (
            (self.layout, _LAYOUT_KEYS),
            (self.space, _SPACE_KEYS),
            (self.background, _BACKGROUND_KEYS),
        )
        saved = {key: getattr(part, name) for part, keys in parts for key, name in keys.items()}
        return saved | {"cameras": to_table(self.layout.cameras), "lens": self.lens}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "SceneGeometry":
        """Rebuild it from a saved field, checking the numbers that kernels will read."""
        for key, shape in _SAVED_SHAPES.items():
            saved_array({key: arrays[key]}, key, np.zeros(shape))
        values: dict[str, Any] = {
            key: value if value.ndim else value.item() for key, value in arrays.items()
        }
        values["cameras"] = from_table(values["cameras"])
        layout, space, background = (
            {name: values[key] for key, name in keys.items()}
            for keys in (_LAYOUT_KEYS, _SPACE_KEYS, _BACKGROUND_KEYS)
        )
        return cls(CameraLayout(**layout), Space(**space), Background(**background), values["lens"])
