"""An image's features as the product of two small matrices, which is never formed."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ...graphseg.network.tokens import normalized as normalized


class PooledFeatures(NamedTuple):
    """Each superpixel's features, as a unit row of `pooling @ rows`."""

    pooling: np.ndarray | csr_array
    rows: np.ndarray

    def similarity(self, directions: np.ndarray) -> np.ndarray:
        """Each superpixel's dot product with an (m,) vector, or with each of (k, m)."""
        return self.pooling @ (self.rows @ directions.T.astype(np.float32))

    def mean(self, weights: np.ndarray) -> np.ndarray:
        """The direction of the features' weighted mean."""
        shares = (weights / max(weights.sum(), 1e-30)).astype(np.float32)
        return normalized((self.pooling.T @ shares) @ self.rows)


class TokenGrid(NamedTuple):
    """A network's patch tokens in 8 bits, and the CSR arrays that pool them over superpixels."""

    codes: np.ndarray  # (rows, columns, width) int8
    steps: np.ndarray  # (rows, columns, 1): the value of a code of 1
    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray

    @classmethod
    def of(cls, patches: np.ndarray, pooling: csr_array) -> "TokenGrid":
        """Quantize (rows, columns, width) tokens."""
        steps = (abs(patches).max(axis=2, keepdims=True) / 127).clip(1e-20).astype(np.float32)
        codes = np.rint(patches / steps).astype(np.int8)
        return cls(codes, steps, pooling.data, pooling.indices, pooling.indptr)

    def features(self) -> PooledFeatures:
        """The tokens as floats, with their pooling."""
        rows = (self.codes * self.steps).reshape(self.steps.size, -1)
        return PooledFeatures(csr_array(self[2:], (len(self.indptr) - 1, len(rows))), rows)
