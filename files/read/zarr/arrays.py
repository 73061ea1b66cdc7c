"""Opens a Zarr array in a local folder, and reads from it with checks that Zarr lacks."""

import contextlib
import itertools
import json
import os
import re
from typing import Any

import numpy as np

from ...picture import Window
from ...stores import read_node

_BLOSC_HEADER = 16  # bytes, of which the last four count those of the chunk
_CHUNK_NAME = re.compile(r"\d+(\.\d+)*")


def _separator(folder: str, metadata: dict[str, Any]) -> str:
    """That of a Zarr v2 array's chunk names. NGFF 0.2 nests them, and need not say so."""
    stated = found = metadata.get("dimension_separator") or "."
    with os.scandir(folder) as entries:
        for entry in entries:
            if _CHUNK_NAME.fullmatch(entry.name):
                found = "/" if entry.is_dir() else "."
                if found == stated:
                    break
    return str(found)


def open_array(folder: str, *, writable: bool = False, **overrides: Any) -> Any:
    """The Zarr array in a local folder. `overrides` replace entries of its metadata."""
    import zarr  # on use: photographs must not wait for it
    from zarr.storage import LocalStore, StorePath

    if not (node := read_node(folder)) or not (metadata := node.array):
        raise ValueError(f"{folder} is not a Zarr array")
    if "pickle" in json.dumps([metadata.get(key) for key in ("compressor", "filters", "codecs")]):
        raise ValueError("its chunks are pickles, which can run any code; save it without them")
    if node.zarr_format == 2:
        metadata["dimension_separator"] = _separator(folder, metadata)
    store = StorePath(LocalStore(folder, read_only=not writable))
    return zarr.Array.from_dict(store, metadata | overrides)


def _check_blosc_chunks(array: Any, index: Window) -> None:
    """Raise `ValueError` if a chunk is shorter than its header says, which Blosc overlooks."""
    if array.shards or not any("Blosc" in type(each).__name__ for each in array.compressors[-1:]):
        return
    spans = (range(size)[part] for size, part in zip(array.shape, index, strict=True))
    grid = (range(s[0] // n, s[-1] // n + 1) for s, n in zip(spans, array.chunks, strict=True))
    for place in itertools.product(*grid):
        path = os.path.join(array.store.root, array.metadata.encode_chunk_key(place))
        with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            promised = int.from_bytes(file.read(_BLOSC_HEADER)[-4:], "little")
            if os.fstat(file.fileno()).st_size < max(promised, _BLOSC_HEADER):
                raise ValueError(f"a chunk is damaged: {path} is cut short")


def read_window(array: Any, index: Window) -> np.ndarray:
    """The stored values. Raises `ValueError` if a chunk is damaged."""
    _check_blosc_chunks(array, index)
    try:
        return np.asarray(array[index])
    except (MemoryError, OSError):
        raise
    except Exception as error:  # each codec has errors of its own
        raise ValueError(f"a chunk is damaged: {error}") from error
