"""Described images as records of plain arrays, which wait in memory or in a folder's cache."""

import dataclasses
import io
from collections.abc import Callable, Sequence
from typing import overload

import numpy as np
from PIL import Image

from ..graphseg.graph import RegionGraph
from ..graphseg.laplacian import Basis
from ..graphseg.regions.adjacency import region_graph
from ..kernels.runtime.blas import map_items
from .consensus import recipe
from .consensus.fixed_scene import downsample, find_changes, motion_prior
from .consensus.node import ImageNode
from .features.tokens import TokenGrid
from .superpixel_image import Mosaic, SuperpixelImage, decompressed, lab_of

Record = dict[str, np.ndarray]

# Saved keys, by attribute. Existing caches hold these keys, so they never change.
_GRAPH_KEYS = {name: name for name in ("edges", "boundary_length", "area", "centroid", "mean")}
_IMAGE_KEYS = {
    "compressed_labels": "deflated",
    "shape": "shape",
    "area_fractions": "shares",
    "lab": "lab",
    "positions": "places",
    "border": "border",
}
_NODE_KEYS = {
    "prior": "prior",
    "descriptor": "scene",
    "mass": "mass",
    "basis": "basis",
    "eigenvalues": "eigenvalues",
    "coefficients": "coefficients",
}
_SMOOTHNESS_KEYS = "links_data", "links_indices", "links_indptr"
_TOKEN_KEYS = {name: f"token_{name}" for name in TokenGrid._fields}
_FINE_KEYS = {name: f"fine_{name}" for name in Mosaic._fields}
COLOR_KEYS = "mean", "lab", "fine_mean", "thumbnail"  # each would paint a picture of the image
LAYOUT = 3  # a part of a record's name, so that one with other keys is never read
PREVIEW_SIZE = 240, 180


def _save(source: object, keys: dict[str, str]) -> Record:
    return {key: getattr(source, name) for name, key in keys.items()}


def _load(record: Record, keys: dict[str, str]) -> dict[str, np.ndarray]:
    return {name: record[key] for name, key in keys.items()}


def record_of(node: ImageNode | recipe.RecipeNode) -> Record:
    """The arrays of a described image, under their saved keys."""
    image = _save(node.image.graph, _GRAPH_KEYS) | _save(node.image, _IMAGE_KEYS)
    if isinstance(node, recipe.RecipeNode):
        values, vectors = node.basis.values, node.basis.vectors
        own = {"scene": node.descriptor, "basis": vectors, "coefficients": node.coefficients}
        return own | image | {"eigenvalues": values}
    smoothness = dict(zip(_SMOOTHNESS_KEYS, node.smoothness, strict=True))
    deep = _save(node.tokens, _TOKEN_KEYS) | _save(node.fine, _FINE_KEYS) if node.tokens else {}
    return _save(node, _NODE_KEYS) | image | smoothness | deep


def image_of(record: Record) -> SuperpixelImage:
    """The superpixels in a record."""
    graph = RegionGraph(**_load(record, _GRAPH_KEYS))
    return SuperpixelImage(graph=graph, **_load(record, _IMAGE_KEYS))


def _fine_of(record: Record) -> Mosaic | None:
    return Mosaic(**_load(record, _FINE_KEYS)) if "fine_shape" in record else None


def tokens_of(record: Record) -> TokenGrid | None:
    """The network's tokens in a record, if it has any."""
    return TokenGrid(**_load(record, _TOKEN_KEYS)) if "token_codes" in record else None


def mosaic_of(record: Record) -> Mosaic:
    """The superpixels that the final probabilities are for. They do not keep the record alive."""
    return Mosaic(*map(np.copy, _fine_of(record) or image_of(record).mosaic))


def shrunk(rgb: np.ndarray) -> Image.Image:
    """The image at the size at which a contact sheet shows it."""
    picture = Image.fromarray(rgb)
    picture.thumbnail(PREVIEW_SIZE, Image.Resampling.BILINEAR)
    return picture


def measure_colors(record: Record, rgb: np.ndarray) -> Record:
    """The `COLOR_KEYS` that a record lacks, from the image's working copy; and a JPEG preview."""

    def mean_colors(compressed_labels: np.ndarray) -> np.ndarray:
        labels = decompressed(compressed_labels, record["shape"])
        return region_graph(labels.astype(np.int32), rgb, workers=1).mean

    mean = mean_colors(record["deflated"])
    shrunk(rgb).save(preview := io.BytesIO(), "JPEG", quality=90)
    colors = {
        "mean": mean,
        "lab": lab_of(mean),
        "thumbnail": downsample(rgb),
        "preview": np.frombuffer(preview.getvalue(), np.uint8),
    }
    if "fine_shape" in record:
        colors["fine_mean"] = mean_colors(record["fine_compressed_labels"]).astype(np.float32)
    return colors


def recipe_node_of(record: Record) -> recipe.RecipeNode:
    """The described image in a record that was made for `method="recipe"`."""
    basis = Basis(record["eigenvalues"], record["basis"])
    return recipe.RecipeNode(image_of(record), record["scene"], basis, record["coefficients"])


@dataclasses.dataclass
class StoredNodes(Sequence[ImageNode]):
    """A collection's described images, each built from its record on access."""

    record: Callable[[int], Record]
    size: int
    priors: dict[int, np.ndarray] = dataclasses.field(default_factory=dict)  # overrule the records'

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> ImageNode: ...
    @overload
    def __getitem__(self, index: slice) -> list[ImageNode]: ...
    def __getitem__(self, index: int | slice) -> ImageNode | list[ImageNode]:
        if isinstance(number := range(self.size)[index], range):
            return [self[one] for one in number]
        record = self.record(number)
        arrays = _load(record, _NODE_KEYS) | {"prior": self.priors.get(number, record["prior"])}
        smoothness = tuple(record[key] for key in _SMOOTHNESS_KEYS)
        image, tokens, fine = image_of(record), tokens_of(record), _fine_of(record)
        return ImageNode(image=image, smoothness=smoothness, tokens=tokens, fine=fine, **arrays)

    def subset(self, numbers: np.ndarray) -> "StoredNodes":
        """Some of these images, numbered from 0."""
        priors = {at: self.priors[n] for at, n in enumerate(numbers) if n in self.priors}
        return StoredNodes(lambda at: self.record(numbers[at]), len(numbers), priors)

    def with_priors(self, priors: dict[int, np.ndarray]) -> "StoredNodes":
        """These images, with other priors for some."""
        return StoredNodes(self.record, self.size, self.priors | priors)

    def with_motion_priors(self, workers: int) -> "StoredNodes":
        """These images; if they show a fixed scene, with what moves in it as their priors."""
        changes = find_changes(lambda number: self.record(number)["thumbnail"], self.size)
        priors = map_items(
            lambda number: motion_prior(image_of(self.record(number)), changes[number]),
            list(changes),
            workers,
        )
        return self.with_priors(dict(zip(changes, priors, strict=True)))
