"""Posed images, their split into training and test views, and their background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .cameras import Camera, check_vectors

WHITE = (1.0, 1.0, 1.0)
_PLAIN_SHARE, _PLAIN_TOLERANCE = 0.9, 0.02
_CLEAR_SHARE = 0.6  # a cut-out object may run off one side of the picture


def _unit_floats(pixels: np.ndarray) -> np.ndarray:
    return pixels.astype(np.float32) / (255 if pixels.dtype == np.uint8 else 1)


@dataclass(frozen=True, eq=False)
class View:
    """One image and its camera.

    Attributes
    ----------
    camera : Camera
    pixels : (height, width, 3 or 4) array
        RGB or RGBA, as uint8 or as floats from 0 to 1.
    name : str
    depths : (near, far) or None
        How far along the camera's axis the visible things are, if that is known.
    turns : int
        The counterclockwise quarter turns that would show the image upright.
    mask : (height, width) bool array or None
        False where `fit` is to ignore the image, as on a passer-by.
    converted : bool
        Whether the file's colors were converted to sRGB, or scaled up from fewer than 16 bits.
    points : (n, 3) array or None
        World points on the surfaces that the image shows, such as structure from motion finds.
    """

    camera: Camera
    pixels: np.ndarray
    name: str = ""
    depths: tuple[float, float] | None = None
    turns: int = 0
    mask: np.ndarray | None = None
    converted: bool = False
    points: np.ndarray | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.camera, Camera):
            raise TypeError(f"camera must be a Camera, not {type(self.camera).__name__}")
        pixels, size = np.asarray(self.pixels), (self.camera.height, self.camera.width)
        if pixels.shape not in ((*size, 3), (*size, 4)):
            raise ValueError(
                f"pixels must have the camera's shape {size} and 3 or 4 channels, "
                f"not shape {pixels.shape}"
            )
        fits = pixels.dtype.kind == "f" and pixels.min() >= -0.01 and pixels.max() <= 1.01
        if pixels.dtype != np.uint8 and not fits:
            raise ValueError("pixels must be uint8, or floats from 0 to 1")
        if self.depths is not None and not 0 < self.depths[0] <= self.depths[1] < np.inf:
            raise ValueError(f"depths must be a positive (near, far), not {self.depths}")
        mask = None if self.mask is None else np.asarray(self.mask) != 0
        if mask is not None and mask.shape != size:
            raise ValueError(f"mask must have the camera's shape {size}, not {mask.shape}")
        points = None if self.points is None else check_vectors(self.points, "points")
        if points is not None:
            points = points.reshape(-1, 3).astype(float)
        vars(self).update(pixels=pixels, mask=mask, points=points)

    @property
    def image(self) -> np.ndarray:
        """The image as RGB, composited on white if it has alpha.

        Returns
        -------
        (height, width, 3) float32 array
            From 0 to 1.
        """
        values = _unit_floats(self.pixels).clip(0, 1)
        return values if values.shape[2] == 3 else 1 - (1 - values[..., :3]) * values[..., 3:]

    def rgba(self) -> np.ndarray:
        """The pixels as RGBA, in scan order.

        Returns
        -------
        (height × width, 4) uint8 array
        """
        flat = self.pixels.reshape(-1, self.pixels.shape[2])
        if flat.dtype != np.uint8:
            flat = np.rint(flat.clip(0, 1) * 255).astype(np.uint8)
        return np.pad(flat, ((0, 0), (0, 4 - flat.shape[1])), constant_values=255)

    def to_fit(self) -> np.ndarray:
        """The pixels as `fit` reads them, with the mask folded in.

        Returns
        -------
        (height × width, 4) uint8 array
            `rgba`, in which a transparent pixel has no red unless it is masked.
        """
        flat = self.rgba()
        flat[:, 0] *= flat[:, 3] > 0
        if self.mask is not None:
            flat[~self.mask.ravel()] = 255, 0, 0, 0
        return flat


def _border(view: View) -> np.ndarray:
    """The RGBA of the image's outermost pixels."""
    pixels = view.pixels
    border = _unit_floats(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]))
    return np.pad(border, ((0, 0), (0, 4 - border.shape[1])), constant_values=1)


@dataclass(frozen=True, eq=False)
class Scene:
    """Posed images, split into training and test views.

    Attributes
    ----------
    train, test : sequences of View
        `fit` reads only `train`.
    missing : tuple of str
        The frames that the scene's file names, but that have no image.
    format : str
        What `load_scene` read: "transforms", "llff", "colmap" or "tiny".
    """

    train: Sequence[View]
    test: Sequence[View] = ()
    missing: tuple[str, ...] = ()
    format: str = ""

    def __post_init__(self) -> None:
        vars(self).update(train=tuple(self.train), test=tuple(self.test))
        if not all(isinstance(view, View) for view in (*self.train, *self.test)):
            raise TypeError("train and test must hold Views")
        if not self.train:
            raise ValueError("a scene needs at least one view to train on")
        if all(view.mask is not None and not view.mask.any() for view in self.train):
            raise ValueError(
                "the masks leave no pixel to fit; a mask is zero where the picture is ignored, "
                "and a dynamic_mask is zero where it is fitted"
            )

    def __repr__(self) -> str:
        return f"Scene({len(self.train)} views to train on, {len(self.test)} to test on)"


@dataclass(frozen=True)
class Background:
    """What lies behind the subject of a scene."""

    color: np.ndarray  # shows wherever the field is transparent
    is_plain: bool  # the images' borders show nothing else, so the scene is a lone object
    is_painted: bool  # the images hold that color itself, rather than alpha


def has_transparency(views: Sequence[View]) -> bool:
    return any(
        view.pixels.shape[2] == 4 and _unit_floats(view.pixels[..., 3]).min() < 1 for view in views
    )


def estimate_background(views: Sequence[View]) -> Background:
    """White for images with alpha, and otherwise the median color of their borders."""
    border = np.concatenate([_border(view) for view in views])
    is_clear = np.mean(border[:, 3] < _PLAIN_TOLERANCE) >= _CLEAR_SHARE
    if has_transparency(views):
        return Background(np.array(WHITE, np.float32), bool(is_clear), False)
    color = np.median(border[:, :3], axis=0).clip(0, 1)
    share = np.mean(abs(border[:, :3] - color).max(axis=1) < _PLAIN_TOLERANCE)
    return Background(color, bool(share >= _PLAIN_SHARE), bool(share >= _PLAIN_SHARE))


def train_test_split(views: Sequence[View]) -> Scene:
    """Hold out every eighth view, from the first. A lone view is for training."""
    if len(views) < 2:
        return Scene(views)
    return Scene([view for at, view in enumerate(views) if at % 8], views[::8])
