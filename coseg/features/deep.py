"""Features from a vision transformer: its patch tokens, and its class token's attention.

References
----------
Oquab et al., "DINOv2: Learning robust visual features without supervision", TMLR 2024.
"""

import contextlib
import functools
import hashlib
import json
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...core.arrays import as_readonly_contiguous
from ...core.optional import import_optional
from ...graphseg.graph import squared_distances
from ...graphseg.superpixels import slic
from ...kernels.coseg.pooling import pooling_weights
from ..sources import resized
from ..superpixel_image import Mosaic, superpixel_image
from .backbone import Backbone
from .protocol import N_SEGMENTS, ImageFeatures
from .tokens import TokenGrid, normalized

if TYPE_CHECKING:
    from transformers import PreTrainedModel

DEFAULT_MODEL = "facebook/dinov2-with-registers-small"
_N_FINE_SEGMENTS = 3000
_OTHER_WAY = 'use features="classic" (--features classic)'
_MEAN, _STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's, as DINO expects
_IMPORTED_IN = os.getpid()
_locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
_usual_threads: list[int] = []  # torch's setting, once for each thread that has changed it
_fingerprints: weakref.WeakKeyDictionary[object, str] = weakref.WeakKeyDictionary()


class Tokens(NamedTuple):
    """What the network gives for one image."""

    patches: np.ndarray  # (rows, columns, width) unit vectors
    attention: np.ndarray  # (rows, columns) logits, summed over the heads
    class_token: np.ndarray  # a unit vector


def _lock() -> threading.Lock:
    """This process's guard of the loaded model, and of torch's thread count."""
    return _locks.setdefault(os.getpid(), threading.Lock())


@contextlib.contextmanager
def _on_one_torch_thread() -> Iterator[None]:
    """Hold torch to one thread: a pass for each worker beats one that takes the others' cores."""
    import torch

    with _lock():
        own = torch.get_num_threads()  # a new thread starts with whatever was set last
        _usual_threads.append(_usual_threads[0] if _usual_threads else own)
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock():
            torch.set_num_threads(_usual_threads.pop())


def load_model(name: str, device: str = "cpu") -> "PreTrainedModel":
    """The model of a name or a folder. It is loaded once, and again if its files change."""
    files = [path.stat() for path in sorted(Path(name).glob("*.*")) if path.is_file()]
    return _load_once(name, device, tuple((file.st_size, file.st_mtime_ns) for file in files))


@functools.lru_cache(maxsize=1)
def _load_once(name: str, device: str, _files: tuple[tuple[int, int], ...]) -> "PreTrainedModel":
    """Load a model for inference. `_files` is only a part of the key of the cache."""
    torch, transformers = (
        import_optional(module, "deep", "DINOv2", _OTHER_WAY)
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
            f"cannot load the model {name} ({cause}): get online, name a folder that holds it "
            f"with model= (--model), or {_OTHER_WAY}"
        ) from error
    _fix_missing_weights(model, loading["missing_keys"], name)
    return model.to(device).eval()


def _fix_missing_weights(model: "PreTrainedModel", missing: Iterable[str], name: str) -> None:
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
                f"the model {name} has no weights for {key}; name a complete checkpoint with "
                f"model= (--model), or {_OTHER_WAY}"
            )


def model_fingerprint(name: str, device: str) -> str:
    """A hash of the loaded model's settings and weights. A name may come to mean another model."""
    with _lock():
        if (model := load_model(name, device)) not in _fingerprints:
            settings = model.config.to_diff_dict() | {"transformers_version": None}
            digest = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode())
            for weights in model.state_dict().values():
                digest.update(weights.cpu().contiguous().numpy().data)
            _fingerprints[model] = digest.hexdigest()
        return _fingerprints[model]


class DeepExtractor:
    """The `FeatureExtractor` of `features="dinov2"`."""

    def __init__(self, name: str | os.PathLike[str], device: str = "cpu") -> None:
        with _lock():  # so that the model is loaded once
            self._backbone = Backbone(load_model(os.fspath(name), device), os.fspath(name))
        self._device, self._patch = device, self._backbone.patch_size

    def extract(self, images: Sequence[np.ndarray]) -> list[Tokens]:
        """Each image's tokens. Images of one shape go through the network together."""
        tokens: dict[int, Tokens] = {}
        for shape in {rgb.shape for rgb in images}:
            numbers = [number for number, rgb in enumerate(images) if rgb.shape == shape]
            batch = np.stack([resized(images[n], shape[:2], self._patch) for n in numbers])
            with _on_one_torch_thread():
                tokens.update(zip(numbers, self._forward(batch), strict=True))
        return [tokens[number] for number in range(len(images))]

    def _forward(self, batch: np.ndarray) -> list[Tokens]:
        """One pass over (images, height, width, 3) 8-bit pixels."""
        import torch

        if os.getpid() != _IMPORTED_IN:  # after a fork, torch would wait for its lost threads
            torch.set_num_threads(1)
        pixels = torch.from_numpy(batch).to(self._device).permute(0, 3, 1, 2).contiguous().float()
        mean, std = 255 * pixels.new_tensor([_MEAN, _STD])[..., None, None]
        patches, attention, class_tokens = self._backbone(pixels.sub_(mean).div_(std))
        return list(map(Tokens, normalized(patches), attention, normalized(class_tokens)))

    @staticmethod
    def _pooled(labels: np.ndarray, tokens: Tokens) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Each superpixel's mean token as a unit vector, its mean attention, and the pooling."""
        count, grid = int(labels.max()) + 1, tokens.attention.shape
        pooling = csr_array(pooling_weights(as_readonly_contiguous(labels), count, grid))
        means = pooling @ tokens.patches.reshape(pooling.shape[1], -1)
        attention = pooling @ tokens.attention.ravel()
        lengths = np.linalg.norm(means, axis=1).clip(1e-10)
        pooling.data /= lengths.repeat(np.diff(pooling.indptr))
        return means / lengths[:, None], attention, pooling

    def recipe_features(
        self, rgb: np.ndarray, labels: np.ndarray, tokens: Tokens
    ) -> tuple[np.ndarray, np.ndarray]:
        """The pooled patch tokens, and the class token."""
        return self._pooled(labels, tokens)[0], tokens.class_token

    def describe(self, rgb: np.ndarray, tokens: Tokens) -> ImageFeatures:
        """Pooled patch tokens. The prior is the attention, less the similarity to the border."""
        labels = slic(rgb, N_SEGMENTS, convert2lab=True, workers=1)
        image = superpixel_image(rgb, labels)
        features, attention, pooling = self._pooled(labels, tokens)
        border_similarity = features @ (
            image.border.astype(np.float32) @ features / image.border.sum().item()
        )
        prior = image.standardize(attention) - image.standardize(border_similarity)
        return ImageFeatures(
            image,
            features,
            squared_distances(features, image.graph.edges),
            prior,
            tokens.class_token,
            TokenGrid.of(tokens.patches, pooling),
            Mosaic.of(rgb, slic(rgb, _N_FINE_SEGMENTS, convert2lab=True, workers=1)),
        )
