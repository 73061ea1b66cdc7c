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
OUTLINE_PERCEPTRON = Perceptron(
    np.array([
        [-0.03, -0.01, 0.94, 1.94, 0.75, 0.95, 0.75, 0.12,
         0.56, -0.38, 0.46, 1.03, 4.08, 1.45, 2.11, -2.97],
        [-0.03, -1.56, 0.65, -3.77, 0.36, 0.17, -0.36, -0.73,
         0.65, 0.7, 0.54, 0.45, 2.4, 0.45, 0.17, 1.61],
        [-0.23, -2.29, 0.2, -3.21, -0.1, -0.02, -0.06, -0.55,
         0.04, 0.14, 0.09, 1.2, 1.21, 0.18, -0.31, 1.99],
        [0.42, -0.25, -0.26, -0.1, 0.04, 0.1, -0.02, -0.05,
         -0.13, 0.09, -0.07, -0.69, -0.69, 0.05, 0.5, -0.31],
        [-0.26, -0.15, 0.17, -0.03, -0.14, 0.14, 0.15, 0.18,
         -0.33, 0.53, -0.09, 0.01, -0.6, -0.13, -0.18, -0.39],
        [0, 0, 0, 0, 0, 0, 0, 0,
         0, 0, 0, 0, 0, 0, 0, -0.41],
        [-0.79, 0.4, -0.95, -3.31, 1.06, 1.03, 1.07, -0.63,
         1.12, 1.22, -0.07, 1.38, 3.22, 1.44, 1.04, 0],
        [-0.35, -1.59, -0.84, -1.57, -0.64, -0.17, -0.72, -1.04,
         -1.28, -0.73, -0.41, 2.11, -2.97, -0.59, -2.05, 3.22],
        [0.06, 0.11, -0.62, -0.71, -0.06, 0.01, 0.11, 0.16,
         0.08, 0.27, 0.2, -1.79, -1.32, -0.1, 0.24, -0.36],
    ]),
    np.array([-0.71, -0.77, 0.05, -0.02, -0.07, -0.47, -0.66, 0.18]),
)
# fmt: on
