"""Selects in one picture, and remembers what the next click will need."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.special import expit

from ...core.threads import default_workers
from ...kernels.coseg.upsampling import joint_bilateral_upsample
from ..morphology.components import connected_components
from ..regions.painting import paint
from ..regions.reducing import reduce_regions
from .cues import Box, Cues, Point
from .rule import Rule, apply_all, gathered
from .superpixels import N_SUPERPIXELS, WORKING_AREA, FineSuperpixels

_STEP = math.sqrt(WORKING_AREA / N_SUPERPIXELS)  # a superpixel's side in the working copy
_COLOR_SIGMA, _SPATIAL_SIGMA = 20.0, 1.2  # in 8-bit levels, and in superpixels' sides
_BRUSH_RADIUS, _BRUSH_WEIGHT = 1.2, 1.5  # in superpixels' sides, and in probability
_BRUSH_COLOR_SIGMA = 40.0
_BLUR_SHARE = 0.5  # no more, so that a pixel that is sure keeps its side
_MAX_BLURRED_AREA = 4 * WORKING_AREA  # in a larger picture, a few pixels' blur does not show
_SURE = 0.01  # where all are clipped to this, the upsampling has nothing to weigh
_MAX_SPECK, _MAX_PINHOLE = 0.02, 0.0003  # of the picture, or of the box


def measure(rgb: np.ndarray, superpixels: FineSuperpixels, rules: Sequence[Rule]) -> Cues:
    """A picture's cues, by the boundaries that the rule without tokens finds, and any with."""
    strengths = [expit(rules[0].boundary_odds(superpixels.edge_cues(with_tokens=False)))]
    if superpixels.tokens:
        strengths.append(expit(rules[1].boundary_odds(superpixels.edge_cues(with_tokens=True))))
    return Cues(rgb, superpixels, strengths)


def anchor_of(seeds: Sequence[Point], box: Box | None) -> Point:
    return seeds[0] if box is None else ((box[0] + box[2]) // 2, (box[1] + box[3]) // 2)


def _without_specks(mask: np.ndarray, clicks: Sequence[Point], least: float) -> np.ndarray:
    """The pieces of a mask that have a click, or at least so many pixels."""
    if not mask.any():
        return mask
    pieces = connected_components(mask, 2)
    is_kept = reduce_regions(pieces, mask, statistic="count", batched=False) >= least
    is_kept[[pieces[click] for click in clicks]] = True
    return paint(pieces, is_kept, batched=False)


class _Side(NamedTuple):
    """The clicks of one kind, and their gathered evidence."""

    points: Sequence[Point]
    evidence: np.ndarray


class _Work(NamedTuple):
    """What the last call found. It is replaced whole, so that threads may share a selector."""

    box: Box | None
    anchor: Point
    context: np.ndarray
    sides: dict[str, _Side]


class Selector:
    """The learned rule on one picture. A call weighs only the clicks that the last one lacked."""

    def __init__(self, cues: Cues, rule: Rule) -> None:
        self.cues, self._rule = cues, rule
        self._last: _Work | None = None

    def _side(self, work: _Work, name: str, points: Sequence[Point]) -> _Side:
        known = work.sides.get(name)
        if known is None or known.points != list(points[: len(known.points)]):
            width = self._rule.weights["for"].shape[0]
            known = _Side([], np.zeros((len(work.context), width), np.float32))
        total = known.evidence
        starts = [self.cues.superpixel_at(point) for point in points]
        for number in range(len(known.points), len(points)):
            if starts[number] in starts[:number]:  # a stroke counts once in each superpixel
                continue
            history = self.cues.of_history(points[number], points[:number], work.anchor)
            cues, at_click = self.cues.of_click(points[number]), work.context[starts[number]]
            total = gathered(
                total, self._rule.evidence(name, cues, work.context, at_click, history)
            )
        return _Side(list(points), total)

    def probabilities(
        self, seeds: Sequence[Point], background: Sequence[Point], box: Box | None
    ) -> np.ndarray:
        """Each fine superpixel's probability of being selected. There is a seed or a box."""
        work, anchor = self._last, anchor_of(seeds, box)
        if work is None or (work.box, work.anchor) != (box, anchor):
            context = self._rule.context(self.cues.of_box(box), self.cues.of_click(anchor))
            work = _Work(box, anchor, context, {})
        pro, con = self._side(work, "seed", seeds), self._side(work, "background", background)
        self._last = work._replace(sides={"seed": pro, "background": con})
        odds = self._rule.odds(work.context, pro.evidence, con.evidence)
        averages = [partial(apply_all, matrices) for matrices in self.cues.averages]
        return expit(self._rule.smoothed(odds, averages))

    def _brush(self, scores: np.ndarray, point: Point, sign: int) -> None:
        """Move the scores of like pixels right beside a click, which may divide a superpixel."""
        radius = _BRUSH_RADIUS * math.sqrt(scores.size / N_SUPERPIXELS)
        window = tuple(slice(max(at - int(radius), 0), at + int(radius) + 1) for at in point)
        colors = self.cues.rgb[window] - self.cues.rgb[point].astype(np.float32)
        rows, columns = (
            np.arange(side.start, side.start + size) - at
            for side, size, at in zip(window, colors.shape, point, strict=False)
        )
        nearness = (1 - np.hypot(rows[:, None], columns) / radius).clip(0)
        likeness = 1 / (1 + (colors**2).sum(axis=-1) / _BRUSH_COLOR_SIGMA**2) ** 2
        scores[window] += sign * _BRUSH_WEIGHT * nearness * likeness

    def mask(
        self, seeds: Sequence[Point], background: Sequence[Point], box: Box | None
    ) -> np.ndarray:
        """The pixels that the rule selects, at the picture's full size."""
        own = self.cues.superpixels
        scores = joint_bilateral_upsample(
            self.cues.rgb,
            own.labels,
            own.rgb,
            own.graph.centroid,
            self.probabilities(seeds, background, box).clip(_SURE, 1 - _SURE),
            (_COLOR_SIGMA, _SPATIAL_SIGMA * _STEP),
            default_workers(),
            own.nearest,
        )
        if scores.size <= _MAX_BLURRED_AREA:
            scores += _BLUR_SHARE * (uniform_filter(scores, 5, mode="nearest") - scores)
        for sign, points in (1, seeds), (-1, background):
            for point in points:
                self._brush(scores, point, sign)
        mask = scores > 0.5
        for is_seed, points in (True, seeds), (False, background):
            for point in points:
                mask[point] = is_seed
        area = mask.size if box is None else (box[2] - box[0]) * (box[3] - box[1])
        mask = _without_specks(mask, seeds, _MAX_SPECK * area)
        return ~_without_specks(~mask, background, _MAX_PINHOLE * area)
