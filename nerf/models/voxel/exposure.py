"""Each image's exposure and white balance: a gain and an offset for each channel of the field."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....kernels.voxel.spec import CAMERA_COLUMNS, POSE, R8
from ...scene.geometry import Arrays, saved_array

NEUTRAL = np.array([[1, 1, 1], [0, 0, 0]], np.float32)
# Ridge penalties toward `NEUTRAL`, for each ray. One more keeps a view with few rays there.
_GAIN_PRIOR, _OFFSET_PRIOR, _PRIOR_RAYS = 0.001, 0.02, 10
_MAX_GAIN = 5
_MAX_LEFT_OUT = 64  # views
# Projects a change of exposure onto the equal gains that brighten mid-gray as much.
_BRIGHTNESS = np.outer([1, 1, 1, 2, 2, 2], NEUTRAL) / 3
_STANDARD_ERRORS = 2  # a slope under this many counts as chance


def solve_exposures(sums: np.ndarray) -> np.ndarray:
    """The (views, 2, 3) gains and offsets that fit `Tallies.exposures` best, by least squares."""
    cc, ca, aa, cy, ay = sums[..., :3].astype(float).transpose(1, 0, 2)
    gain_prior, offset_prior = (
        prior * (aa + _PRIOR_RAYS) for prior in (_GAIN_PRIOR, _OFFSET_PRIOR)
    )
    cc, cy, aa = cc + gain_prior, cy + gain_prior, aa + offset_prior
    gains = ((cy * aa - ay * ca) / (cc * aa - ca * ca)).clip(1 / _MAX_GAIN, _MAX_GAIN)
    offsets = (ay - gains * ca) / aa
    # What all images share belongs to the field.
    gains /= np.exp(np.log(gains).mean(axis=0))
    offsets -= gains * (offsets / gains).mean(axis=0)
    return np.stack([gains, offsets], axis=1).astype(np.float32)


def _viewpoints(cameras: np.ndarray) -> np.ndarray:
    """Each camera row's position and optical axis, as six numbers."""
    poses = cameras[:, POSE:R8].reshape(-1, 3, 4).astype(float)
    return np.column_stack([poses[..., 3], poses[..., 2]])


def _trust(guesses: np.ndarray, truths: np.ndarray) -> float:
    """The slope of the truths on the guesses, from 0 to 1, with James-Stein shrinkage."""
    spread = (guesses**2).sum() + 1e-12
    slope = (guesses * truths).sum() / spread
    variance = ((truths - slope * guesses) ** 2).sum() / (spread * len(truths))
    return float(np.clip(slope - _STANDARD_ERRORS**2 * variance / max(slope, 1e-6), 0, 1))


@dataclass(frozen=True, eq=False)
class Exposures:
    """The training views' exposures, and from them that of a new view.

    A camera that sets itself gives like views like exposures. So a new view takes after its
    neighbors, as far as that predicts the training views when each is left out. Brightness is
    judged apart from the rest, since it may jump while white balance drifts smoothly.
    """

    cameras: np.ndarray  # (views, CAMERA_COLUMNS), in the field's space
    values: np.ndarray  # (views, 2, 3)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.values.mean(axis=0) if len(self.values) else NEUTRAL

    @cached_property
    def _units(self) -> np.ndarray:
        """What `_viewpoints` are divided by, so that position and direction count alike."""
        spread = np.sqrt(_viewpoints(self.cameras)[:, :3].var(axis=0).sum())
        return np.repeat([max(spread, 1e-6), 1], 3)

    def _squared_distances(self, cameras: np.ndarray) -> np.ndarray:
        differences = _viewpoints(cameras)[:, None] - _viewpoints(self.cameras)
        return ((differences / self._units) ** 2).sum(axis=2)

    @cached_property
    def _departures(self) -> np.ndarray:
        return (self.values - self.mean).reshape(-1, NEUTRAL.size).astype(float)

    def _blend(self, squares: np.ndarray, softening: float) -> np.ndarray:
        """Shepard's interpolation of the views' departures from the mean."""
        weights = (squares + softening) ** -2.0
        return weights @ self._departures / weights.sum(axis=1, keepdims=True)

    @cached_property
    def _softening_and_shrinkage(self) -> tuple[float, np.ndarray]:
        """Shepard's softening, and the matrix that keeps the trusted part of a blend."""
        left_out = np.arange(len(self.values))[:: -(-len(self.values) // _MAX_LEFT_OUT)]
        squares = self._squared_distances(self.cameras[left_out])
        squares[np.arange(len(left_out)), left_out] = np.inf
        softening = float(np.median(squares.min(axis=1))) / 2 + 1e-9
        guesses, truths = self._blend(squares, softening), self._departures[left_out]
        parts = _BRIGHTNESS, np.eye(NEUTRAL.size) - _BRIGHTNESS
        return softening, np.sum([p * _trust(guesses @ p, truths @ p) for p in parts], axis=0)

    def at(self, camera: np.ndarray) -> np.ndarray:
        """The (2, 3) exposure for a table of one camera."""
        if len(self.values) < 3:
            return self.mean
        softening, shrinkage = self._softening_and_shrinkage
        blend = self._blend(self._squared_distances(camera), softening)
        return self.mean + (blend @ shrinkage).reshape(NEUTRAL.shape)

    def less_smooth_part(self, share: float) -> np.ndarray:
        """The values, less this share of what neighbors predict, which the field can then learn."""
        if len(self.values) < 3:
            return self.values
        smooth = self._departures @ self._softening_and_shrinkage[1]
        return self.values - (share * smooth).astype(np.float32).reshape(self.values.shape)

    def arrays(self) -> dict[str, object]:
        return {"exposure_cameras": self.cameras, "exposures": self.values}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Exposures":
        """Those of a saved field; none, for one of format 1."""
        count = np.size(arrays.get("exposures", ())) // NEUTRAL.size
        return cls(
            saved_array(arrays, "exposure_cameras", np.zeros((count, CAMERA_COLUMNS), np.float32)),
            saved_array(arrays, "exposures", np.zeros((count, 2, 3), np.float32)),
        )
