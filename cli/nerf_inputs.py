"""What `smalti nerf fit` finds before it fits: a capture's cameras, and its object's masks."""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from rich.progress import TaskID

from smalti import nerf

from ..files.edits import is_intact
from ..nerf.capture.project import WAITING, WORKING_SIDE, is_current, model_digest
from ..nerf.scene.formats.frames import relative_names
from ..nerf.scene.formats.object_masks import COSEGMENT_SUFFIX
from .console import complain, counted, errors, progress_bars, say
from .nerf_folder import CAPTURE, MASKS, SceneSource, fit_files, saved_source


@contextlib.contextmanager
def stage_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a function of a stage, its steps done and total, that shows a bar; or else a line."""
    bars, tasks = progress_bars(), dict[str, TaskID]()
    with contextlib.ExitStack() as stack:

        def show(stage: str, done: int, total: int | None) -> None:
            if total is None:
                return say(f"{stage}.")
            if not tasks:
                stack.enter_context(bars)
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
                if not errors.is_terminal:  # a log shows no bar until the end
                    say(f"{stage}.")
            bars.update(tasks[stage], completed=done, total=total)

        yield show


def with_cameras(source: SceneSource, folder: Path, workers: int | None) -> SceneSource:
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
    with stage_bars() as show:

        def note(stage: str, done: int, total: int) -> None:
            stages.add(stage)
            show(stage, done, total)

        capture = nerf.find_cameras(
            path, folder / CAPTURE, max_size=side, exclude=exclude, workers=workers, progress=note
        )
    total, cameras = len(capture.placed) + len(capture.unplaced), model_digest(capture.folder)
    did = "Found" if stages - {WAITING} else "Reusing"
    say(f"{did} the cameras of {len(capture.placed)} of {total} pictures, in {capture.folder}.")
    by_reason = defaultdict(list)
    for name, reason in capture.unplaced.items():
        by_reason[reason].append(name)
    for reason, names in by_reason.items():
        complain(f"could not place {counted(len(names), 'picture')} ({reason}): {', '.join(names)}")
    return replace(source, cameras=cameras)


def find_object(scene: nerf.Scene, folder: Path, features: str, workers: int | None) -> None:
    """Co-segment the views, upright, into the folder's masks. Masks that were edited are kept."""
    from ..graphseg.pipelines.collection import process_collection

    views = [*scene.train, *scene.test]
    pictures = [
        (name, np.rot90(view.rgba().reshape(*view.pixels.shape[:2], 4), view.turns))
        for name, view in zip(relative_names(views), views, strict=True)
    ]
    say(f"Finding the object that the {len(views)} pictures share.")
    masks = {name: folder / MASKS / f"{name}{COSEGMENT_SUFFIX}" for name, _ in pictures}
    with stage_bars() as show:
        cosegment = partial(
            process_collection,
            pictures,
            folder / MASKS,
            job="cosegment",
            features=features,
            workers=workers,
            progress=lambda step: step.error or show(step.stage, step.done, step.total),
        )
        report = cosegment()
        # The job refuses a picture that has changed, and `replace` would overwrite edits too.
        if stale := [
            masks[name] for name in masks.keys() & report.errors if is_intact(masks[name])
        ]:
            for mask in stale:
                mask.unlink()
            report = cosegment()
    for name in sorted(report.errors.keys() - report.edited):
        if name not in masks or not masks[name].is_file():
            raise ValueError(f"cannot find the object: {report.errors[name]}")
        complain(f"{masks[name]} was edited before its picture changed; check that it still fits")
    kept = masks.keys() & report.errors
    edited = f" Kept {counted(len(kept), 'edited mask')}." if kept else ""
    say(f"See the object's masks in {folder / MASKS / 'contact-sheet.png'}.{edited}")
