"""Saves a labels layer in smalti's format."""

from typing import Any

import numpy as np

from ..files.write.saving import write_labels
from .layers import State, label_origin


def write_layer(path: str, data: Any, state: State) -> list[str]:
    """Save labels with their file's numbering and georeferencing, and the layer's voxel size."""
    if not isinstance(data, np.ndarray):
        raise TypeError("only labels in memory can be saved, and these are read lazily")
    _, header, start_label = label_origin(data.shape, state)
    labels = data
    if start_label == 0:
        labels = data.astype(np.int64) - 1
    elif data.min() < 0:  # an array that counts from 0 was added as it is
        start_label = 0
    try:
        write_labels(
            path,
            labels,
            start_label=start_label,
            geotags=header.geotags,
            spacing=header.spacing,
            unit=header.unit,
            is_time_series=header.is_time_series,
        )
    except ValueError as error:  # napari would swallow it, and say that there is no writer
        raise OSError(f"cannot save {path}: {error}") from error
    return [path]
