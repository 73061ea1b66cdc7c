"""The folder that `smalti nerf fit` writes, and its record of where the scene is."""

import contextlib
import json
import warnings
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path

from smalti import nerf

from ..core.threads import check_workers
from ..files.atomic import TEMP_PATTERN, check_not_foreign
from ..files.edits import STAMP, is_intact, set_aside, write_stamped
from ..files.encoding import encode_json
from ..files.output_directory import lock
from ..nerf.capture.project import MODEL
from ..nerf.models.field import encode_field
from ..nerf.scene.formats.object_masks import cut_out
from .console import complain, say

FIELD, CHECKPOINT, SOURCE = "field.npz", "checkpoint.npz", "scene.json"
CAPTURE, MASKS = "capture", "masks"


@dataclass(frozen=True)
class SceneSource:
    """The arguments that load a scene again, as `scene.json` holds them."""

    scene: str
    images: str | None = None
    max_size: int = 800
    masks: str | None = None
    is_object: bool = False  # the masks are the folder's own
    all_views: bool = False
    cameras: str | None = None  # the hash of the folder's own model, if `scene` had none

    def read(self, folder: Path, workers: int | None) -> nerf.Scene:
        """The scene, before `--object` and `--all-views` are applied."""
        return nerf.load_scene(
            folder / CAPTURE / MODEL if self.cameras else self.scene,
            images=self.images,
            masks=self.masks,
            max_size=self.max_size,
            workers=workers,
        )

    def as_fitted(self, scene: nerf.Scene, folder: Path, workers: int | None) -> nerf.Scene:
        """Apply `--object` and `--all-views` to what `read` gave."""
        if self.is_object:
            scene = cut_out(scene, folder / MASKS, {}, check_workers(workers))
        if self.all_views:
            scene = replace(scene, train=(*scene.train, *scene.test), test=())
        return scene

    def save(self, folder: Path) -> None:
        """Write `scene.json`, without the options that are not in use."""
        if saved_source(folder) == self:
            return
        used = {key: value for key, value in asdict(self).items() if value or key == "images"}
        _replace(folder / SOURCE, encode_json("scene source", 1, {"smalti_stamp": STAMP} | used))


def _replace(path: Path, content: bytes) -> None:
    """Write one of the fit's files. The old one is set aside if it may hold an edit."""
    check_not_foreign(path)
    if path.exists() and not is_intact(path):
        aside = set_aside(path.parent, [path])
        complain(f"{path} may hold an edit, so it is kept in {aside}")
    write_stamped(path, content)


def save_field(field: nerf.Field, folder: Path) -> None:
    """Write `field.npz`."""
    _replace(folder / FIELD, encode_field(field, STAMP))


def saved_source(folder: Path) -> SceneSource | None:
    """What the folder's `scene.json` records, if it can be read."""
    try:
        saved = json.loads((folder / SOURCE).read_bytes())
        return SceneSource(
            **{f.name: saved[f.name] for f in fields(SceneSource) if f.name in saved}
        )
    except (OSError, ValueError, TypeError):
        return None


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Show warnings as plain messages, without a file and line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain(message)
        yield


@contextlib.contextmanager
def locked(folder: Path, *inner: str) -> Iterator[None]:
    """Lock the folder, and remove the temporary files of a run that was killed."""
    with lock(folder, partial(say, f"Waiting for another run to finish with {folder}.")):
        for place in (folder, *(folder / name for name in inner)):
            for draft in place.glob(TEMP_PATTERN):
                draft.unlink()
        yield


def fit_files(folder: Path) -> list[Path]:
    """The field and the checkpoint, those that are there."""
    return [path for path in (folder / FIELD, folder / CHECKPOINT) if path.is_file()]


def field_file(fitted: Path) -> Path:
    """The field's file, given that or its folder. After a kill, the checkpoint is the newer."""
    paths = fit_files(fitted) if fitted.is_dir() else list(filter(Path.is_file, [fitted]))
    if not paths:
        missing = fitted / FIELD if fitted.is_dir() else fitted
        raise FileNotFoundError(f"{missing} does not exist; make it with smalti nerf fit")
    return max(paths, key=lambda path: path.stat().st_mtime_ns)
