"""What a project finds before it fits: a capture's cameras, and its object's masks."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...core.text import counted
from ...files.ledger.states import is_intact
from ...jobs.session import JobProgress
from ..capture.project import WAITING, WORKING_SIDE, is_current, make_capture, model_digest
from ..capture.sources import MaskFinder, WorkingCopy, read_masks
from ..scene.formats.frames import relative_names
from ..scene.formats.object_masks import COSEGMENT_SUFFIX
from ..scene.views import Scene
from .folder import CAPTURE, MASKS, Notify, SceneSource, fit_files, saved_source


def _cosegmented(
    features: str, workers: int | None, notify: Notify, copies: Sequence[WorkingCopy]
) -> list[np.ndarray | None]:
    """A `MaskFinder` that co-segments the pictures."""
    from ...pipelines.collection import process_collection

    notify(JobProgress("Finding the object, to place the cameras by it"))
    with tempfile.TemporaryDirectory() as folder:
        paths = [copy.path for copy in copies]
        process_collection(paths, folder, job="cosegment", features=features, workers=workers)
        return read_masks(Path(folder), [replace(copy, name=copy.path.name) for copy in copies])


def with_cameras(
    source: SceneSource, folder: Path, features: str, workers: int | None, notify: Notify
) -> SceneSource:
    """Find the cameras of photographs or a video, or take those that the folder keeps."""
    path, side = Path(source.scene), max(source.max_size, WORKING_SIDE)
    if source.images:
        raise ValueError(f"--images is for a scene with cameras, and {path} has none")
    exclude = [folder, *([Path(source.masks)] if source.masks else [])]
    saved = saved_source(folder)
    is_same_place = saved and saved.cameras and saved.scene == source.scene
    has_fit = fit_files(folder)
    if has_fit and not is_same_place and not is_current(path, folder / CAPTURE, side, exclude):
        raise ValueError(f"{folder} holds a fit of another scene; remove it, or write elsewhere")
    stages = set()

    def note(stage: str, done: int, total: int) -> None:
        stages.add(stage)
        notify(JobProgress(stage, done, total))

    find_masks: MaskFinder | None = None
    if source.masks:
        find_masks = partial(read_masks, Path(source.masks))
    elif source.is_object:
        find_masks = partial(_cosegmented, features, workers, notify)
    capture = make_capture(path, folder / CAPTURE, side, exclude, find_masks, workers, note)
    placed = f"{len(capture.placed)} of {len(capture.placed) + len(capture.unplaced)} pictures"
    did = "Found" if stages - {WAITING} else "Reusing"
    notify(JobProgress(f"{did} the cameras of {placed}, in {capture.folder}"))
    by_reason = defaultdict(list)
    for name, reason in capture.unplaced.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        count = counted(len(names), "picture")
        warnings.warn(f"could not place {count} ({reason}): {', '.join(names)}", stacklevel=3)
    return replace(source, cameras=model_digest(capture.folder))


def find_object(
    scene: Scene, folder: Path, features: str, workers: int | None, notify: Notify
) -> None:
    """Co-segment the views, upright, into the folder's masks. Masks that were edited are kept."""
    from ...pipelines.collection import process_collection

    views = [*scene.train, *scene.test]
    pictures = [
        (name, np.rot90(view.rgba().reshape(*view.pixels.shape[:2], 4), view.turns))
        for name, view in zip(relative_names(views), views, strict=True)
    ]
    notify(JobProgress(f"Finding the object that the {len(views)} pictures share"))
    masks = {name: folder / MASKS / f"{name}{COSEGMENT_SUFFIX}" for name, _ in pictures}
    cosegment = partial(
        process_collection,
        pictures,
        folder / MASKS,
        job="cosegment",
        features=features,
        workers=workers,
        progress=lambda step: step.error or notify(step),
    )
    report = cosegment()
    # The job refuses a picture that has changed, and `replace` would overwrite edits too.
    if stale := [masks[name] for name in masks.keys() & report.errors if is_intact(masks[name])]:
        for mask in stale:
            mask.unlink()
        report = cosegment()
    for name in sorted(report.errors.keys() - report.edited):
        if name not in masks or not masks[name].is_file():
            raise ValueError(f"cannot find the object: {report.errors[name]}")
        message = f"{masks[name]} was edited before its picture changed; check that it still fits"
        warnings.warn(message, stacklevel=3)
    notify(JobProgress(f"See the object's masks in {folder / MASKS / 'contact-sheet.png'}"))
    if kept := masks.keys() & report.errors:
        notify(JobProgress(f"Kept {counted(len(kept), 'edited mask')}"))
