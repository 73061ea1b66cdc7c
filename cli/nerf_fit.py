"""Fits a scene into a folder."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich.progress import Progress as Bars

from smalti import nerf

from ..files.atomic import check_not_foreign
from ..files.edits import is_intact, set_aside
from ..nerf.capture.assessment import MIN_PICTURES
from ..nerf.evaluation import mean_score, psnr
from ..nerf.scene.formats.loading import is_unposed
from ..nerf.training import check_options, was_fitted_to
from .console import counted, errors, say
from .nerf_folder import (
    CHECKPOINT,
    FIELD,
    MASKS,
    SOURCE,
    SceneSource,
    field_file,
    fit_files,
    locked,
    plain_warnings,
    save_field,
    saved_source,
)
from .nerf_inputs import find_object, with_cameras

_VALIDATION_VIEWS, _WORK_PER_EVALUATION = 3, 15


def _mean_psnr(field: nerf.Field, views: Sequence[nerf.View], workers: int | None) -> float:
    return mean_score(
        psnr(field.render(view.camera, workers=workers), view.image, view.mask) for view in views
    )


class _ProgressReporter:
    """Moves the bar, and scores a few held-out views as often as is cheap."""

    def __init__(self, bars: Bars, views: Sequence[nerf.View], workers: int | None) -> None:
        self.bars, self.task, self.workers = bars, bars.add_task("Fitting", total=1), workers
        self.views = views[:: -(-len(views) // _VALIDATION_VIEWS) or 1]
        self.last: nerf.Progress | None = None
        self.next_evaluation = self.next_line = 0.0

    def __call__(self, progress: nerf.Progress) -> None:
        is_first, self.last = self.last is None, progress
        if is_first and progress.steps > 1:
            say(f"Resuming after {counted(progress.steps - 1, 'step')}.")
        self.bars.update(self.task, completed=progress.share)
        if self.views and progress.seconds >= self.next_evaluation:
            started = time.perf_counter()
            score = _mean_psnr(progress.field, self.views, self.workers)
            cost = 0 if is_first else time.perf_counter() - started  # the first look compiles
            self.next_evaluation = progress.seconds + max(0.5, _WORK_PER_EVALUATION * cost)
            text = f"Step {progress.steps:,}, held-out PSNR {score:.1f} dB"
            self.bars.update(self.task, description=text)
            if not errors.is_terminal and progress.share >= self.next_line:  # a log shows no bar
                self.next_line = progress.share + 0.1
                say(text)


def _check_source(source: SceneSource, folder: Path, features: str) -> None:
    """Refuse what would otherwise fail only after the cameras or masks are found."""
    for name in (FIELD, CHECKPOINT, SOURCE):
        check_not_foreign(folder / name)
    if source.masks and source.is_object:
        raise ValueError("give --masks or --object, not both")
    if source.masks and not Path(source.masks).is_dir():
        raise FileNotFoundError(f"the masks' folder {source.masks} does not exist")
    if fit_files(folder) and (saved := saved_source(folder)):
        for option, was, now in (
            ("--all-views", saved.all_views, source.all_views),
            (
                "--masks or --object",
                saved.masks or saved.is_object,
                source.masks or source.is_object,
            ),
        ):
            if bool(was) != bool(now):
                raise ValueError(
                    f"{folder} holds a fit made {'with' if was else 'without'} {option}; write "
                    f"elsewhere, or remove its {FIELD} and {CHECKPOINT}"
                )
        is_other = saved.scene != source.scene and Path(saved.scene).exists()
        if source.is_object and (is_other or saved.max_size != source.max_size):
            raise ValueError(  # now, or the masks of that fit would be replaced
                f"{folder} holds a fit of another scene, or another size of it; write elsewhere"
            )
    if source.is_object:
        from ..graphseg.coseg.options import check_options as check_cosegment

        check_cosegment(features, None, None, "consensus", None, "cpu").extractor()


def _what_changed(source: SceneSource, scene: nerf.Scene, folder: Path) -> str | None:
    """What keeps the folder's fit of this same capture from going on, if anything does."""
    if not (paths := fit_files(folder)) or not (saved := saved_source(folder)):
        return None
    if source.cameras and saved.cameras != source.cameras:
        return "cameras"
    is_correctable = source.masks or source.is_object or source.cameras
    if is_correctable and replace(saved, masks=source.masks, is_object=source.is_object) == source:
        return "masks or pictures" if was_fitted_to(paths[-1], scene) is False else None
    return None


def _checkpoint(folder: Path) -> Path:
    """The file to resume from. Version 0.1.0 kept the optimizer's state in the field's own."""
    if fit_files(folder) != [folder / FIELD]:
        return folder / CHECKPOINT
    with np.load(folder / FIELD) as archive:
        if "steps" in archive:
            return folder / FIELD
    raise ValueError(
        f"{folder / FIELD} has no {CHECKPOINT} to go on from; move it, or write elsewhere"
    )


def _has_newer_edit(folder: Path) -> bool:
    """Whether the field's file is newer than the checkpoint, and may hold an edit."""
    return field_file(folder).name == FIELD and not is_intact(folder / FIELD)


@plain_warnings()
def fit(
    source: SceneSource, folder: Path, features: str, workers: int | None, **options: Any
) -> None:
    """Run `smalti nerf fit`; `options` go to `nerf.fit`."""
    check_options(*(options[name] for name in ("model", "seconds", "steps", "device")))
    _check_source(source, folder, features)
    if is_unposed(Path(source.scene)):
        source = with_cameras(source, folder, workers)
    scene = source.read(folder, workers)
    if source.is_object:
        find_object(scene, folder, features, workers)
    scene = source.as_fitted(scene, folder, workers)
    if source.is_object and len(scene.train) < MIN_PICTURES:
        raise ValueError(
            f"the object was found in only {counted(len(scene.train), 'picture')} to train on; "
            f"correct the masks in {folder / MASKS}, or fit without --object"
        )
    camera = scene.train[0].camera
    say(
        f"Fitting {counted(len(scene.train), 'view')} of {camera.width}×{camera.height}, with "
        f"{len(scene.test)} held out. The first run compiles the kernels."
    )
    with locked(folder), Bars(console=errors, transient=True) as bars:
        if changed := _what_changed(source, scene, folder):
            aside = set_aside(folder, fit_files(folder))
            say(f"The {changed} are new, so the fit starts again. The earlier one is in {aside}.")
        watch, checkpoint = _ProgressReporter(bars, scene.test, workers), _checkpoint(folder)

        def callback(progress: nerf.Progress) -> None:
            if watch.last is None:  # only now is it known that the folder holds no other scene
                source.save(folder)
            watch(progress)

        def publish(field: nerf.Field) -> None:
            if checkpoint.name == FIELD:
                checkpoint.rename(folder / CHECKPOINT)
            save_field(field, folder)

        try:
            field = nerf.fit(
                scene, checkpoint=checkpoint, callback=callback, workers=workers, **options
            )
        except KeyboardInterrupt:
            if watch.last:
                publish(watch.last.field)
            raise
        source.save(folder)
        if watch.last or checkpoint.name == FIELD or not _has_newer_edit(folder):
            publish(field)
    if watch.last:
        say(f"Fitted {counted(watch.last.steps, 'step')} in {watch.last.seconds:.1f} s.")
    else:
        say("This fit has spent its budget; give more --seconds or --steps to go on.")
    if scene.test:
        say(f"Held-out PSNR: {_mean_psnr(field, scene.test, workers):.2f} dB.")
    say(f"The field is in {folder / FIELD}. See it with: smalti nerf render {folder}")
    say("Or use view in place of render for a browser, or export for a mesh.")
