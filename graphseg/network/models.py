"""Loads a Hugging Face model once for each process, and sets the threads that run it."""

import contextlib
import functools
import hashlib
import json
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...core.optional import import_optional
from .backbone import Backbone

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_IMPORTED_IN = os.getpid()
_locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
_usual_threads: list[int] = []  # torch's setting, once for each thread that has changed it
_fingerprints: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


class Remedies(NamedTuple):
    """What an error advises when a model cannot be loaded."""

    other_model: str
    no_model: str


def _lock() -> threading.Lock:
    """This process's guard of the loaded model, and of torch's thread count."""
    return _locks.setdefault(os.getpid(), threading.Lock())


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Hold torch to so many threads, and then restore its own setting."""
    import torch

    with _lock():
        own = torch.get_num_threads()  # a new thread starts with whatever was set last
        _usual_threads.append(_usual_threads[0] if _usual_threads else own)
        # After a fork, torch would wait for its lost threads.
        torch.set_num_threads(count if os.getpid() == _IMPORTED_IN else 1)
    try:
        yield
    finally:
        with _lock():
            torch.set_num_threads(_usual_threads.pop())


def load_backbone(name: str, device: str, remedies: Remedies) -> Backbone:
    """The model of a name or a folder. It is loaded once, and again if its files change."""
    files = [path.stat() for path in sorted(Path(name).glob("*.*")) if path.is_file()]
    versions = tuple((file.st_size, file.st_mtime_ns) for file in files)
    with _lock():
        return Backbone(_load_once(name, device, remedies, versions), name)


@functools.lru_cache(maxsize=2)  # co-segmentation's and segmentation's
def _load_once(
    name: str, device: str, remedies: Remedies, _versions: tuple[tuple[int, int], ...]
) -> "PreTrainedModel":
    """Load a model for inference. `_versions` is only a part of the key of the cache."""
    torch, transformers = (
        import_optional(module, "deep", "DINOv2", remedies.no_model)
        for module in ("torch", "transformers")
    )
    if device != "cpu" and not torch.cuda.is_available():
        raise ValueError(f"device is {device!r}, but this torch has no CUDA; install one that has")
    try:
        model, loading = transformers.AutoModel.from_pretrained(
            name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # the hub, the disk and the weights each fail in their own way
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise OSError(
            f"cannot load the model {name} ({cause}): get online, {remedies.other_model}, "
            f"or {remedies.no_model}"
        ) from error
    _fix_missing_weights(model, loading["missing_keys"], name, remedies)
    return model.to(device).eval()


def _fix_missing_weights(
    model: "PreTrainedModel", missing: Iterable[str], name: str, remedies: Remedies
) -> None:
    """Leave nothing random in a model, though its checkpoint lacks some weights.

    A classifier's has no pooler and no mask token. No patch token depends on those, so they are
    zeroed. Any other matrix would be noise, and is refused; a vector starts as a constant.
    """
    weights = model.state_dict()
    for key in sorted(missing):
        if "pooler" in key or "mask_token" in key:
            weights[key].zero_()
        elif weights[key].ndim > 1:
            raise ValueError(
                f"the model {name} has no weights for {key}; {remedies.other_model}, "
                f"or {remedies.no_model}"
            )


def model_fingerprint(model: "PreTrainedModel") -> str:
    """A hash of the loaded model's settings and weights. A name may come to mean another model."""
    with _lock():
        if model not in _fingerprints:
            settings = model.config.to_diff_dict() | {"transformers_version": None}
            digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
            for weights in model.state_dict().values():
                digest.update(weights.cpu().contiguous().numpy().data)
            _fingerprints[model] = digest.hexdigest()
        return _fingerprints[model]
