"""The learned rule that turns cues into each superpixel's odds of being selected.

It is monotone by construction. Each click gives evidence that is never negative, and that depends
on no click of the other kind but the anchor. The odds only rise with the seeds' evidence, and only
fall with the background's. So a seed never removes anything, and a background point never adds.

The fit runs this same code on torch's tensors.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from types import ModuleType
from typing import Any

import numpy as np

N_STRONGEST = 8  # so many columns of evidence keep the strongest click's; the others add up
MEAN_FIELD_STEPS = 3


class Rule:
    """Small perceptrons, by their `weights`. Arrays have a superpixel in each row."""

    def __init__(self, weights: Mapping[str, Any], xp: ModuleType = np) -> None:
        self.weights, self._xp = weights, xp

    def _linear(self, name: str, rows: Any) -> Any:
        return rows @ self.weights[name] + self.weights[f"{name}_bias"]

    def _layer(self, name: str, rows: Any, extra: Any = 0) -> Any:
        return (self._linear(name, rows) + extra).clip(min=0)

    def boundary_odds(self, edge_cues: Any) -> Any:
        """The log odds that each edge lies on an object's boundary."""
        return self._linear("edge_out", self._layer("edge", edge_cues))[..., 0]

    def context(self, box_cues: Any, anchor_cues: Any) -> Any:
        """What the box and the anchor say. The anchor is the box's center, or the first seed."""
        hidden = self._layer("box", box_cues, anchor_cues @ self.weights["anchor"])
        return self._layer("context", hidden)

    def evidence(self, side: str, cues: Any, context: Any, at_click: Any, history: Any) -> Any:
        """What one click says, whose `side` is "seed" or "background"."""
        own = at_click @ self.weights[f"{side}_at"] + history @ self.weights[f"{side}_history"]
        hidden = self._layer(side, cues, context @ self.weights[f"{side}_context"] + own)
        sums = self._linear(f"{side}_out", self._layer(f"{side}_hidden", hidden))
        sums = sums + cues @ self.weights[f"{side}_direct"]
        return sums + self._xp.sqrt(sums * sums + 0.25)  # a rectifier that never stops learning

    def odds(self, context: Any, seeds: Any, background: Any) -> Any:
        """The log odds, from the gathered evidence of each side."""
        sums = self._linear("prior", context)
        sums = sums + self._xp.log1p(seeds) @ abs(self.weights["for"])
        sums = sums - self._xp.log1p(background) @ abs(self.weights["against"])
        return sums[..., 0] + self._xp.tanh(sums[..., 1:]) @ abs(self.weights["out"])

    def smoothed(self, odds: Any, averages: Sequence[Callable[[Any], Any]]) -> Any:
        """The log odds after mean field: each superpixel leans to the side of those like it."""
        unary = odds
        for step in range(MEAN_FIELD_STEPS):
            spins, pulls = self._xp.tanh(odds / 2), abs(self.weights["pulls"][step])
            odds = abs(self.weights["unary"][step]) * unary + self.weights["shift"][step]
            for pull, average in zip(pulls, averages, strict=True):
                odds = odds + pull * average(spins)
        return odds


def gathered(earlier: np.ndarray, evidence: np.ndarray) -> np.ndarray:
    """The evidence of some clicks and one more."""
    total = earlier + evidence
    total[:, :N_STRONGEST] = np.maximum(earlier, evidence)[:, :N_STRONGEST]
    return total


def apply_all(matrices: Sequence[Any], values: np.ndarray) -> np.ndarray:
    for matrix in matrices:
        values = matrix @ values
    return values


@functools.cache
def fitted_rules() -> tuple[Rule, ...]:
    """The rules without and with a network, which `benchmarks.tools.fit_selection` writes."""
    with resources.files(__package__).joinpath("weights.npz").open("rb") as file:
        saved = dict(np.load(file))
    return tuple(
        Rule({key[2:]: rows for key, rows in saved.items() if key.startswith(f"{number}/")})
        for number in range(2)
    )
