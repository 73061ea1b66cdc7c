"""Tells the scene formats apart."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from ....core.checks import check_int
from ....core.threads import check_workers
from ...files.video_frames import VIDEO_SUFFIXES
from ..cameras import MAX_SIDE
from ..views import Scene
from .arrays import read_llff, read_tiny
from .colmap import find_models, read_colmap
from .conventions import with_opengl_poses
from .frames import ViewLoader
from .object_masks import cut_out
from .transforms import read_transforms

_READERS = {
    ".json": ("transforms", read_transforms),
    ".npy": ("llff", read_llff),
    ".npz": ("tiny", read_tiny),
}
_KINDS = "give a .json, .npy or .npz file, or a folder"
_USUAL_FILES = "transforms_train.json", "transforms.json", "poses_bounds.npy", "tiny_nerf_data.npz"


def _scene_file(folder: Path) -> Path | None:
    """The file that describes the scene in a folder."""
    files = [folder / name for name in _USUAL_FILES if (folder / name).is_file()]
    if not files and not find_models(folder):
        others = sorted(folder.glob("*transforms*.json"))
        return others[0] if len(others) == 1 else None
    return next(iter(files), None)


def is_unposed(path: Path) -> bool:
    """Whether the path is a video, or a folder that describes no cameras."""
    if not path.is_dir():
        return path.suffix.lower() in VIDEO_SUFFIXES
    return not (_scene_file(path) or find_models(path) or any(path.glob("*transforms*.json")))


def _read(path: Path, loader: ViewLoader) -> Scene:
    """Read a scene in whatever format it has."""
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.is_dir():
        if not (file := _scene_file(path)) and (models := find_models(path)):
            return replace(read_colmap(models, loader), format="colmap")
        if not file:
            raise ValueError(
                f"{path} holds no {', '.join(_USUAL_FILES)} or COLMAP model; name the scene's "
                "file, or find the cameras first, with find_cameras"
            )
        path = file
    if path.suffix.lower() not in _READERS:
        remedy = "find its cameras first, with find_cameras" if is_unposed(path) else _KINDS
        raise ValueError(f"{path} is not a scene: {remedy}")
    name, read = _READERS[path.suffix.lower()]
    return replace(read(path, loader), format=name)


def load_scene(
    path: str | PathLike[str],
    *,
    images: str | PathLike[str] | None = None,
    masks: str | PathLike[str] | None = None,
    max_size: int = 800,
    workers: int | None = None,
) -> Scene:
    """Read posed images. Without a test split, every eighth view is held out.

    Parameters
    ----------
    path : path
        A `transforms*.json`, a `poses_bounds.npy`, a Tiny NeRF `.npz` or a COLMAP model, or the
        folder that holds one.
    images : path, optional
        The images' folder, if it is not where the format puts it.
    masks : path, optional
        A folder of masks of the object, such as `cosegment` writes. All else becomes transparent.
    max_size : int
        Images with a longer side are shrunk to this while they are decoded.

    Returns
    -------
    Scene
        The training and test views.

    Raises
    ------
    FileNotFoundError
        If `path` does not exist.
    ValueError
        If it is not a scene in a known format, or its cameras do not fit its images.

    See Also
    --------
    find_cameras : Make a scene of photographs that have no cameras.

    Examples
    --------
    >>> import numpy as np
    >>> from smalti import nerf
    >>> views = nerf.generated_scene(views=9, size=32).train
    >>> images, poses = [view.image for view in views], [view.camera.pose for view in views]
    >>> np.savez("balls.npz", images=images, poses=poses, focal=48)
    >>> nerf.load_scene("balls.npz").format
    'tiny'
    """
    loader = ViewLoader(
        None if images is None else Path(images),
        check_int(max_size, "max_size", 1, MAX_SIDE),
        check_workers(workers),
    )
    scene = _read(Path(path), loader)
    # Scripts write these two formats by hand, in whatever convention their poses came.
    if scene.format in ("transforms", "tiny"):
        scene = with_opengl_poses(scene)
    if masks is None:
        return scene
    return cut_out(scene, Path(masks), loader.orientations, loader.workers)
