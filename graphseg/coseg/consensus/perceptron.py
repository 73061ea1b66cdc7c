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
        [-0.06, 0.5, 1.26, 1.95, 0.56, 0.81, 0.65, 0.07,
         0.47, -0.42, 0.61, 0.4, 2.58, 1.07, 1.89, -2.73],
        [-0.44, -2.35, -0.02, -2.66, -0.06, -0.04, -0.2, -0.35,
         -0.02, 0.12, 0.17, 1.19, 0.41, 0.07, -0.46, 2.06],
        [-0.35, -2.26, 0.1, -2.88, -0.26, -0.13, -0.07, -0.34,
         -0.25, -0.14, -0.14, 1.49, 0.71, 0.14, -0.46, 2.06],
        [0.39, -0.38, -0.14, -0.56, 0.28, 0.23, -0.02, -0.21,
         0.08, 0.23, -0.04, -0.33, 0.84, 0.35, 0.58, -0.26],
        [-0.16, -0.07, 0.13, -0.15, -0.09, 0.2, 0.26, 0.34,
         -0.23, 0.65, 0.1, -0.71, -1.33, 0.01, 0.05, -0.57],
        [-0.07, -0.09, -0.08, -0.29, 0.06, -0.02, -0.04, -0.14,
         0.01, 0.04, -0.01, -0.15, -0.03, 0.12, 0.12, -0.13],
        [-0.52, -0.82, -0.24, -2.97, 0.7, 0.5, 0.33, -0.76,
         0.73, 0.85, 0, 0.55, 3.5, 0.85, 0.44, 1.27],
        [0.6, -1.13, -0.48, -0.99, -0.53, -0.17, -0.91, -1.4,
         -0.94, -0.42, -0.02, -0.82, -5.37, -0.69, -2.34, 2.67],
        [0.4, 0.74, -1.99, -1.97, -0.24, -0.06, 0.13, 0.35,
         0.05, 0.63, 0.61, -2.93, -2.67, -0.28, 0.74, -0.4],
    ]),
    np.array([-0.76, -0.76, -0.08, 0.08, -0.01, -0.51, -0.61, 0.48]),
)
# fmt: on
