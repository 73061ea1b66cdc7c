"""Draws batches of training rays, with their pixels, from a scene."""

from typing import NamedTuple

import numpy as np

from ...core.checks import check_int
from ..scene.cameras import Camera
from ..scene.geometry import SceneGeometry
from ..scene.views import Scene, View
from . import functional
from ._compile import Tensor, torch, torch_device
from .checked import check_tensor


class RayBatch(NamedTuple):
    """Rays in the scene's world coordinates, and what they should render."""

    rays_o: Tensor  #: (R, 3)
    rays_d: Tensor  #: (R, 3), of unit length
    pixels: Tensor  #: (R, 3): RGB from 0 to 1, composited on `color_bkgd`
    alphas: Tensor  #: (R, 1)
    color_bkgd: Tensor  #: (3,) or (R, 3): for `quadrature`'s `render_bkgd`
    view_indices: Tensor  #: (R,): each ray's place in `scene.train`


def _subject_box(geometry: SceneGeometry) -> np.ndarray:
    """The cube around what the cameras look at, in the world."""
    layout, radius = geometry.layout, 1 / geometry.space.scale
    if layout.facing == "forward":  # whose space is a frustum
        radius = float(
            np.median([np.linalg.norm(c.position - layout.center) for c in layout.cameras])
        )
    return np.concatenate([layout.center - radius, layout.center + radius])


class RayBatcher:
    """Keeps a scene's training views on a device, and draws rays from all their pixels.

    Every pixel is equally likely, and a masked one is never drawn. Pixels take 4 bytes each, or 8
    if any view has a mask.

    Parameters
    ----------
    scene : Scene
    device : str or torch.device
    seed : int

    Attributes
    ----------
    aabb : (6,) tensor
        A cube around the subject, for `OccGridEstimator`. Surroundings need further `levels`.
    near_plane : float
        Nothing that the cameras see is thought to be nearer than this.
    color_bkgd : (3,) tensor
        White for images with alpha, and otherwise the median color of their borders.
    """

    def __init__(self, scene: Scene, *, device: str | torch.device = "cpu", seed: int = 0) -> None:
        if not isinstance(scene, Scene):
            raise TypeError(
                f"scene must be a Scene, as from load_scene, not {type(scene).__name__}"
            )
        self._device, views = torch_device(str(device)), scene.train
        self._generator = torch.Generator(self._device).manual_seed(
            check_int(seed, "seed", 0, 2**63 - 1)
        )
        geometry = SceneGeometry.of(views)
        self.aabb, self.near_plane = (
            self._floats(_subject_box(geometry)),
            float(geometry.layout.nearest),
        )
        self.color_bkgd = self._floats(geometry.background.color)

        cameras = [view.camera for view in views]
        self._lenses = self._tabulate(cameras)
        self._widths = torch.tensor([camera.width for camera in cameras], device=self._device)
        sizes = [v.pixels[..., 0].size if v.mask is None else int(v.mask.sum()) for v in views]
        firsts = np.cumsum([0, *sizes])
        self._firsts = torch.from_numpy(firsts).to(self._device)
        self._rgba = self._firsts.new_empty((firsts[-1], 4), dtype=torch.uint8)
        has_masks = any(view.mask is not None for view in views)
        self._places = self._firsts.new_empty(firsts[-1] * has_masks, dtype=torch.int32)
        for view, first, end in zip(views, firsts, firsts[1:], strict=False):
            kept = np.arange(end - first) if view.mask is None else np.flatnonzero(view.mask)
            self._rgba[first:end] = torch.from_numpy(view.rgba()[kept])
            if has_masks:
                self._places[first:end] = torch.from_numpy(kept)

    def _floats(self, values: object) -> Tensor:
        return torch.tensor(np.asarray(values), dtype=torch.float32, device=self._device)

    def _tabulate(self, cameras: list[Camera]) -> tuple[Tensor, Tensor, Tensor | None]:
        """The cameras' intrinsics, poses, and distortion if they have any."""
        distortion = [np.pad(c.distortion, (0, 9 - len(c.distortion))) for c in cameras]
        return (
            self._floats([camera.intrinsics for camera in cameras]),
            self._floats([camera.pose[:3] for camera in cameras]),
            self._floats(distortion) if np.any(distortion) else None,
        )

    def sample(self, n_rays: int, *, color_bkgd: Tensor | None = None) -> RayBatch:
        """Draw `n_rays` pixels at random, with replacement.

        `color_bkgd`, (3,) or (n_rays, 3), replaces the background behind transparent pixels. A
        random one teaches a field that the empty space is clear, and not merely white.

        Returns
        -------
        RayBatch
        """
        count = check_int(n_rays, "n_rays", 1)
        background = self.color_bkgd if color_bkgd is None else color_bkgd
        check_tensor("color_bkgd", background, (3,), (count, 3))
        drawn = torch.randint(
            len(self._rgba), (count,), device=self._device, generator=self._generator
        )
        views = torch.searchsorted(self._firsts, drawn, right=True) - 1
        places = self._places[drawn] if len(self._places) else drawn - self._firsts[views]
        lenses = (None if part is None else part.index_select(0, views) for part in self._lenses)
        rays_o, rays_d = functional.rays(_centers(places, self._widths[views]), *lenses)
        rgba = self._rgba.index_select(0, drawn).float() / 255
        pixels = background + (rgba[:, :3] - background) * rgba[:, 3:]
        return RayBatch(rays_o, rays_d, pixels, rgba[:, 3:], background, views)

    def rays_of(self, camera: Camera | View) -> tuple[Tensor, Tensor]:
        """The rays through every pixel of any camera or view, in scan order.

        Returns
        -------
        rays_o, rays_d : (height × width, 3) tensors
        """
        camera = camera.camera if isinstance(camera, View) else camera
        if not isinstance(camera, Camera):
            raise TypeError(f"camera must be a Camera or a View, not {type(camera).__name__}")
        places = torch.arange(camera.width * camera.height, device=self._device)
        lens = (None if part is None else part[0] for part in self._tabulate([camera]))
        return functional.rays(_centers(places, camera.width), *lens)


def _centers(places: Tensor, width: Tensor | int) -> Tensor:
    """The x and y of the pixels with these indices."""
    return torch.stack([places % width, places // width], 1).float() + 0.5
