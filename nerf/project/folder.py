"""A project's files, and its record of where the scene is."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

from ...core.threads import check_workers
from ...files.atomic import TEMP_PATTERN
from ...files.ledger.edits import STAMP, write_stamped
from ...files.ledger.rules import Action
from ...files.output_directory import lock
from ...files.write.encoding import encode_json
from ...jobs.session import JobProgress
from ..capture.project import MODEL
from ..models.field import Field, encode_field
from ..scene.formats.loading import load_scene
from ..scene.formats.object_masks import cut_out
from ..scene.views import Scene

FIELD = "field.npz"
CHECKPOINT = "checkpoint.npz"
SOURCE = "scene.json"
CAPTURE = "capture"
MASKS = "masks"

Notify = Callable[[JobProgress], object]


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

    def read(self, folder: Path, workers: int | None) -> Scene:
        """The scene, before `--object` and `--all-views` are applied."""
        return load_scene(
            folder / CAPTURE / MODEL if self.cameras else self.scene,
            images=self.images,
            masks=self.masks,
            max_size=self.max_size,
            workers=workers,
        )

    def as_fitted(self, scene: Scene, folder: Path, workers: int | None) -> Scene:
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
        content = encode_json("scene source", 1, {"smalti_stamp": STAMP} | used)
        write_stamped(folder / SOURCE, content, on_edit=Action.SET_ASIDE)


def save_field(field: Field, folder: Path) -> None:
    """Write `field.npz`. The old one is set aside if it may hold an edit."""
    write_stamped(folder / FIELD, encode_field(field, STAMP), on_edit=Action.SET_ASIDE)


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
def locked(folder: Path, notify: Notify, *inner: str) -> Iterator[None]:
    """Lock the folder, and remove the temporary files of a run that was killed."""
    with lock(
        folder, lambda: notify(JobProgress(f"Waiting for another run to finish with {folder}"))
    ):
        for place in (folder, *(folder / name for name in inner)):
            for temporary in place.glob(TEMP_PATTERN):
                temporary.unlink()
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
