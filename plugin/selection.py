"""Selects one object after another by clicks, in labels that count from 1."""

import numpy as np

from ..graphseg.hierarchy import Hierarchy
from ..graphseg.selection.foreground import foreground
from .editing import Point, unused_label


class Selection:
    """The clicks on one object, which has a label of its own in `labels`.

    A click writes only the pixels that it changes, and none of another object's. So earlier
    objects stay as they are, and so does work with a brush.
    """

    def __init__(self, tree: Hierarchy, labels: np.ndarray) -> None:
        self._tree, self._label = tree, unused_label(labels)
        self._clicks: list[tuple[str, Point]] = []  # each a "seed", a "background" or a "corner"
        self._mask = np.zeros(labels.shape, bool)

    @property
    def has_half_a_box(self) -> bool:
        return sum(kind == "corner" for kind, _ in self._clicks) % 2 == 1

    def click(self, labels: np.ndarray, kind: str, point: Point) -> None:
        """Add a click, which replaces any other on its pixel. The last two corners are the box."""
        others = [(k, at) for k, at in self._clicks if at != point or "corner" in (k, kind)]
        self._show(labels, [*others, (kind, point)])

    def undo(self, labels: np.ndarray) -> None:
        """Take back the last click."""
        if not self._clicks:
            raise ValueError("this object has no click to take back")
        self._show(labels, self._clicks[:-1])

    def _show(self, labels: np.ndarray, clicks: list[tuple[str, Point]]) -> None:
        if labels.shape != self._mask.shape:
            raise ValueError("the selection no longer has its image's shape; remove its layer")
        seeds, background, corners = (
            [point for kind, point in clicks if kind == wanted]
            for wanted in ("seed", "background", "corner")
        )
        box = None
        if pair := corners[: len(corners) // 2 * 2][-2:]:
            box = np.r_[np.min(pair, axis=0), np.max(pair, axis=0) + 1]
        if seeds or pair:
            mask = foreground(self._tree, seeds, background=background, box=box)
        elif background:
            raise ValueError("nothing is selected yet; click on the object first")
        else:
            mask = np.zeros_like(self._mask)
        labels[mask & ~self._mask & (labels == 0)] = self._label
        labels[self._mask & ~mask & (labels == self._label)] = 0
        self._clicks, self._mask = clicks, mask
