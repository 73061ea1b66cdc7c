"""The small perceptron that turns a fine superpixel's cues into its probability."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Perceptron(NamedTuple):
    """One hidden layer of rectifiers, beside a linear term."""

    weights: np.ndarray  # a row for the linear term, then each unit: the cues', and a bias
    outputs: np.ndarray  # of the units

    def __call__(self, cues: np.ndarray) -> np.ndarray:
        """The probability for each row of cues."""
        sums = cues @ self.weights[:, :-1].T + self.weights[:, -1]
        return expit(sums[:, 0] + sums[:, 1:].clip(0) @ self.outputs)


# Printed by `python -m benchmarks.tools.fit_cosegmentation`, from MSRC's and PASCAL's masks.
# fmt: off
OUTLINE_PERCEPTRON = Perceptron(np.r_[np.zeros(4),8,np.zeros(10),-4][None], np.zeros(0))
# fmt: on
