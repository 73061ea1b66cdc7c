"""Opens smalti's labels, the images that it reads, and its output folders as layers."""

import itertools
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array
import numpy as np

from ..files.manifest import NAME, listed_entries
from ..files.picture import MAX_PIXELS
from ..files.read.image_file import Opener
from ..files.read.images import is_image_file, open_image, reading
from ..files.read.labels import open_labels, stored_start_label
from ..files.read.windows import WindowedImage, open_windowed
from ..files.read.zarr.images import describe_store
from ..files.stores import is_store
from .layers import MAX_PIXELS_IN_MEMORY, ORIGIN, Origin, State, placement, with_first_axis

LayerData = tuple[Any, State, str]

_MAX_RESULTS = 16  # of a folder; each is two layers
_SIDE = 2048  # about that of a lazy chunk, and of the coarsest level


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari's hook: the function that opens `path`, if there is one."""
    if isinstance(path, list):
        return None
    if is_store(os.fspath(path)) or is_image_file(os.fspath(path)):
        return _read_file
    return _read_folder if Path(path, NAME).is_file() else None


def _read_file(path: str) -> list[LayerData]:
    start_label = stored_start_label(path)
    if start_label is None:
        return [_image_layer(Path(path))]
    return [_labels_layer(Path(path), start_label)]


def _read_folder(folder: str) -> list[LayerData]:
    """Each result over its input. They would hide one another, so only the first is visible."""
    inputs = {
        Path(folder, name): entry.input
        for entry in listed_entries(folder)
        for name in entry.outputs
    }
    found = ((path, stored_start_label(path)) for path in inputs)
    results = ((path, start_label) for path, start_label in found if start_label is not None)
    layers: list[LayerData] = []
    for path, start_label in itertools.islice(results, _MAX_RESULTS):
        own = [_labels_layer(path, start_label)]
        if (image := inputs[path]) and os.path.exists(image):
            own.insert(0, _image_layer(Path(image)))
        layers += [(data, state | {"visible": not layers}, kind) for data, state, kind in own]
    if not layers:
        raise ValueError(f"{folder} holds no labels; open the output of a command that writes them")
    if next(results, None):
        warnings.warn(f"opened {_MAX_RESULTS} results; open the others by name", stacklevel=2)
    return layers


def _labels_layer(path: Path, start_label: int) -> LayerData:
    origin, levels = _open_levels(path, open_labels)
    # napari shows every label but 0.
    shown = [np.maximum(level[..., 0] + (1 - start_label), 0) for level in levels]
    state = _state(path, origin._replace(start_label=start_label), len(levels))
    return shown if state["multiscale"] else shown[0], state, "labels"


def _image_layer(path: Path) -> LayerData:
    """Channels that are not a photograph's colors get a slider."""
    origin, levels = _open_levels(path, open_image)
    header, channels = origin.header, levels[0].shape[-1]
    state = _state(path, origin, len(levels))
    state["rgb"] = channels == 3 and levels[0].dtype == np.uint8
    if header.mask is not None and header.mask.any() and not state["rgb"]:
        inside = levels[0][header.mask]
        if inside.min() < inside.max():
            state["contrast_limits"] = float(inside.min()), float(inside.max())
    if channels == 1:
        levels = [level[..., 0] for level in levels]
    elif not state["rgb"]:
        levels = [np.moveaxis(level, -1, 0) for level in levels]
        state |= with_first_axis(state)
    return levels if state["multiscale"] else levels[0], state, "image"


def _state(path: Path, origin: Origin, n_levels: int) -> State:
    own = {"name": path.name, "metadata": {ORIGIN: origin}, "multiscale": n_levels > 1}
    return own | placement(origin.header)


def _open_levels(path: Path, opener: Opener) -> tuple[Origin, list[Any]]:
    """The pixels with channels last: one array in memory, or a lazy pyramid if they are many."""
    with opener(path, sys.maxsize) as file, reading(path):
        is_large = file.extent.pixels > MAX_PIXELS_IN_MEMORY
    if is_large and (image := open_windowed(path, sys.maxsize, None, opener)):
        # Only the whole image would tell whether a band is alpha.
        image = image._replace(display=image.display._replace(alpha=None)).resolved([])
        return Origin(image.shape, image.header), _pyramid(path, image)
    with opener(path, MAX_PIXELS) as file, reading(path):
        picture = file.read()
    return Origin.of(picture), [picture.pixels]


def _pyramid(path: Path, image: WindowedImage) -> list[dask.array.Array]:
    """A store's own levels, and then every second row and column until few are left."""
    levels = [_lazy_pixels(image)]
    if path.is_dir():
        store = describe_store(path, None)
        while store.levels[1:]:
            store = store._replace(levels=store.levels[1:])
            levels.append(_lazy_pixels(image._replace(decoder=store, stored_shape=store.shape)))
    # With one level napari would let the user paint, on labels that cannot be saved.
    while len(levels) == 1 or max(levels[-1].shape[-3:-1]) > _SIDE:
        levels.append(levels[-1][..., ::2, ::2, :])
    return levels


def _lazy_pixels(image: WindowedImage) -> dask.array.Array:
    """Chunks of whole blocks of the file."""
    empty = image.header.pixels
    plane = [-(-_SIDE // side) * side for side in image.block[-2:]]
    slices = ((1, *image.block)[-3],) * (len(image.space) - 2)
    times = (1,) * (len(image.shape) - len(image.space))
    shape = (*image.shape, empty.shape[-1])
    chunks = dask.array.core.normalize_chunks((*times, *slices, *plane, -1), shape)
    return dask.array.map_blocks(partial(_read_chunk, image), chunks=chunks, meta=empty)


def _read_chunk(image: WindowedImage, block_info: Any = None) -> np.ndarray:
    *window, _ = (slice(*span) for span in block_info[None]["array-location"])
    time = window[0].start if image.header.is_time_series else 0
    (picture,) = image.read(time, [tuple(window)])
    return picture.pixels
