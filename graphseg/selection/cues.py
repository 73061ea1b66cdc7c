"""What the rule knows of each superpixel: how it lies to a click, to the box and to the others.

No cue says what an object looks like, so one set of weights serves every kind. The cues that need
a network's features come last.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..network.tokens import normalized
from .geometry import Geometry
from .superpixels import WORKING_AREA, FineSuperpixels, lab_of, lengths

Point = tuple[int, ...]
Box = tuple[int, ...]  # (top, left, bottom, right)

_TOKEN_SHARPNESS = 12.0


class Cues:
    """The cues of one picture. `strengths` are its edges', without and then with any tokens."""

    def __init__(
        self, rgb: np.ndarray, superpixels: FineSuperpixels, strengths: Sequence[np.ndarray]
    ) -> None:
        self.rgb, self.superpixels = rgb, superpixels
        self.geometries = [Geometry(superpixels, each) for each in strengths]
        self._leaves = superpixels.leaves.astype(np.intp)
        self._zoom = np.divide(superpixels.labels.shape, rgb.shape[:2])
        plain = self.geometries[0]
        self._smooth = np.hstack([superpixels.lab, superpixels.texture])
        for _ in range(6):
            self._smooth = plain.step @ self._smooth

        # Each is a product of matrices with no negative entry, applied from the first to the last.
        self.averages: list[Sequence[Any]] = [
            [superpixels.walk(np.ones(len(strengths[0])), 1.0)],
            superpixels.by_color,
            superpixels.by_local_color,
        ]
        for each in self.geometries:
            self.averages.append([each.step, each.step])
            self.averages.append([each.to_regions, each.diffusions[0], each.from_regions])
        if superpixels.tokens:
            deep = self.geometries[1]
            means = normalized(deep.to_regions @ superpixels.tokens.centered[self._leaves])
            weights = np.exp(_TOKEN_SHARPNESS * means @ means.T) * np.bincount(deep.regions)
            weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
            self.averages.append([deep.to_regions, weights, deep.from_regions])

    def position(self, point: Point | Sequence[Point] | np.ndarray) -> np.ndarray:
        """A pixel's place, in the units of the superpixels' positions."""
        return (np.add(point, 0.5) * self._zoom - 0.5) / math.sqrt(WORKING_AREA)

    def superpixel_at(self, point: Point) -> int:
        return int(self.superpixels.labels[tuple((np.add(point, 0.5) * self._zoom).astype(int))])

    def _color_share(self, weights: np.ndarray) -> np.ndarray:
        """The log of how much likelier each superpixel's colors are where `weights` is high."""
        to_bins, from_bins = self.superpixels.by_color
        shares = from_bins @ (to_bins @ weights.astype(np.float32))
        return np.log(shares / (weights.mean() + 1e-9) + 0.05)

    def _token_mean(self, tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Each superpixel's cosine with the weighted mean of the tokens."""
        by_leaf = np.bincount(self._leaves, weights, len(tokens)).astype(np.float32)
        return (tokens @ normalized(by_leaf @ tokens))[self._leaves]

    def of_click(self, point: Point) -> np.ndarray:
        """A row for each superpixel: its distances from a click, and its likeness to it."""
        own, plain, start = self.superpixels, self.geometries[0], self.superpixel_at(point)
        offsets = own.positions - self.position(point).astype(np.float32)
        distances = lengths(offsets) + 0.005
        colors, smooth = own.lab - own.lab[start], self._smooth - self._smooth[start]
        cues = [
            np.log(distances),
            4 * distances.clip(max=0.5),
            offsets[:, 0] / distances,
            np.log(abs(colors[:, 0]) + 2),
            np.log(lengths(colors[:, 1:]) + 1),
            np.log(lengths(own.lab - lab_of(self.rgb[point][None])) + 2),
            np.log(lengths(smooth[:, :3]) + 2),
            np.log(lengths(smooth[:, 3:]) + 0.1),
            *plain.from_superpixel(start),
            *map(self._color_share, plain.reach(start)),
            *own.branches[0].from_superpixel(start),
            *own.branches[1].from_superpixel(start),
        ]
        if own.tokens:
            deep = self.geometries[1]
            cues += deep.from_superpixel(start)
            for tokens in own.tokens:
                cosines = tokens @ tokens[self._leaves[start]]
                cues.append(np.log(1.05 - cosines)[self._leaves])
            cues += [3 * self._token_mean(own.tokens.centered, each) for each in deep.reach(start)]
        return np.array(cues, np.float32).T

    def of_box(self, box: Box | None) -> np.ndarray:
        """A row for each superpixel: how it lies to what is outside the box, or on the frame."""
        own, plain = self.superpixels, self.geometries[0]
        corners = np.reshape(box or (0, 0, *self.rgb.shape[:2]), (2, 2))
        low, high = self.position(corners - 0.5)
        depths = np.minimum(own.positions - low, high - own.positions).min(axis=1)
        is_outside = (depths < 0) | own.is_masked
        if is_outside.mean() < 0.02:
            is_outside[np.r_[own.labels[[0, -1]].ravel(), own.labels[:, [0, -1]].ravel()]] = True
        is_around = is_outside & (depths > -0.08)
        across, ones = 2 * (own.positions - low) / (high - low) - 1, np.ones(len(depths))
        cues = [
            ones * (box is not None),
            ones * np.log(np.prod(high - low) + 1e-4) / 2,
            np.tanh(depths * 50),
            8 * depths.clip(-0.1, 0.3),
            *abs(across).clip(max=2).T,
            across[:, 0].clip(-2, 2),
            self._smooth[:, 3:].mean(axis=1),
            self._color_share(is_outside),
            self._color_share(is_around),
            *plain.from_area(is_outside),
        ]
        if own.tokens:
            cues += self.geometries[1].from_area(is_outside)
            cues += [3 * self._token_mean(tokens, is_outside) for tokens in own.tokens[1:]]
            cues.append(3 * self._token_mean(own.tokens.whitened, is_around))
        return np.array(cues, np.float32).T

    def of_history(self, point: Point, earlier: Sequence[Point], anchor: Point) -> np.ndarray:
        """How a click lies to the earlier ones of its kind, and how well it fits its superpixel."""
        gaps = lengths(self.position([anchor, *earlier]) - self.position(point))
        color = lab_of(self.rgb[point][None])[0]
        misfit = lengths(color - self.superpixels.lab[self.superpixel_at(point)])
        nearest = gaps[1:].min(initial=1.0)
        cues = [min(len(earlier), 12) + 1, gaps[0] + 0.01, nearest + 0.01, misfit + 2]
        return np.log(cues, dtype=np.float32)
