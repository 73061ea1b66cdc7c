"""Fits a scene into a project folder, or goes on with the fit that is there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from ...core.text import counted
from ...files.atomic import check_not_foreign
from ...files.ledger.edits import set_aside
from ...files.ledger.states import is_intact
from ...jobs.session import JobProgress
from ..capture.assessment import MIN_PICTURES
from ..models.field import Field
from ..scene.formats.loading import is_unposed
from ..scene.views import Scene
from ..training import Progress, check_options, fit, was_fitted_to
from .folder import (
    CHECKPOINT,
    FIELD,
    MASKS,
    SOURCE,
    Notify,
    SceneSource,
    field_file,
    fit_files,
    locked,
    save_field,
    saved_source,
)
from .inputs import find_object, with_cameras


@dataclass(frozen=True)
class Project:
    """What `fit_project` fitted.

    Attributes
    ----------
    field : Field
    scene : Scene
        The views as they were fitted, with any masks applied.
    """

    field: Field
    scene: Scene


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
        from ...coseg.options import check_options as check_cosegment

        check_cosegment(features, None, None, "consensus", None, "cpu").extractor()


def _what_changed(source: SceneSource, scene: Scene, folder: Path) -> str | None:
    """What keeps the folder's fit of this same capture from going on, if anything does."""
    if not (paths := fit_files(folder)) or not (saved := saved_source(folder)):
        return None
    if source.cameras and saved.cameras != source.cameras:
        return "cameras"
    is_correctable = source.masks or source.is_object or source.cameras
    saved = replace(saved, masks=source.masks, is_object=source.is_object)
    if source.cameras:  # they tell the capture, even if its photographs have moved
        saved = replace(saved, scene=source.scene)
    if is_correctable and saved == source:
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


def _prepare_scene(
    source: SceneSource, folder: Path, features: str, workers: int | None, notify: Notify
) -> tuple[SceneSource, Scene]:
    """Find the cameras and the masks that the scene lacks, and load it."""
    _check_source(source, folder, features)
    if is_unposed(Path(source.scene)):
        source = with_cameras(source, folder, features, workers, notify)
    scene = source.read(folder, workers)
    if source.is_object:
        find_object(scene, folder, features, workers, notify)
    scene = source.as_fitted(scene, folder, workers)
    if source.is_object and len(scene.train) < MIN_PICTURES:
        raise ValueError(
            f"the object was found in only {counted(len(scene.train), 'picture')} to train on; "
            f"correct the masks in {folder / MASKS}, or fit without --object"
        )
    return source, scene


def _absolute(path: str | PathLike[str] | None) -> str | None:
    return None if path is None else str(Path(path).absolute())


def fit_project(
    source: str | PathLike[str],
    output: str | PathLike[str],
    *,
    seconds: float | None = None,
    steps: int | None = None,
    model: Literal["voxel", "tiny"] = "voxel",
    seed: int = 0,
    max_size: int = SceneSource.max_size,
    all_views: bool = False,
    masks: str | PathLike[str] | None = None,
    is_object: bool = False,
    features: Literal["dinov2", "classic"] = "dinov2",
    images: str | PathLike[str] | None = None,
    device: str = "cpu",
    workers: int | None = None,
    progress: Notify | None = None,
    callback: Callable[[Progress, Scene], object] | None = None,
) -> Project:
    """Do what `smalti nerf fit` does: find any cameras, fit a field, and keep it all in a folder.

    Call it again to resume, or with a larger budget to go on. No edit in the folder is lost.

    Parameters
    ----------
    source : path
        A folder of photographs, a video, or anything that `load_scene` takes.
    output : path
        The project's folder.
    seconds, steps, model, seed, device, workers
        As for `fit`.
    max_size, masks, images
        As for `load_scene`.
    all_views : bool
        Fit every picture, and hold none out.
    is_object : bool
        Find the object that the pictures share by co-segmentation, and fit only that.
    features : {"dinov2", "classic"}
        Those of that co-segmentation.
    progress : callable, optional
        Called before the fit with a named tuple of `stage`, `done` and `total`.
    callback : callable, optional
        Called during the fit with its `Progress` and the `Scene`.

    Returns
    -------
    Project

    Raises
    ------
    FileNotFoundError
        If `source` or `masks` does not exist.
    ValueError
        If no camera can be placed, both `masks` and `is_object` are given, or `output` holds a fit
        of another scene.

    Examples
    --------
    >>> import numpy as np
    >>> from smalti import nerf
    >>> views = nerf.generated_scene(views=9, size=32).train
    >>> images, poses = [view.image for view in views], [view.camera.pose for view in views]
    >>> np.savez("balls.npz", images=images, poses=poses, focal=48)
    >>> project = nerf.fit_project("balls.npz", "fitted", steps=20)
    >>> len(project.scene.train), len(project.scene.test)
    (6, 1)
    """
    check_options(model, seconds, steps, device)
    folder, notify = Path(output), progress or (lambda _: None)
    given = SceneSource(
        scene=str(Path(source).absolute()),
        images=_absolute(images),
        max_size=max_size,
        masks=_absolute(masks),
        is_object=is_object,
        all_views=all_views,
    )
    record, scene = _prepare_scene(given, folder, features, workers, notify)
    camera = scene.train[0].camera
    views = f"{counted(len(scene.train), 'view')} of {camera.width}×{camera.height}"
    notify(JobProgress(f"Fitting {views}, with {len(scene.test)} held out"))
    last: Progress | None = None

    def watch(step: Progress) -> None:
        nonlocal last
        if last is None:  # only now is it known that the folder holds no other scene
            record.save(folder)
        last = step
        if callback:
            callback(step, scene)

    def publish(field: Field) -> None:
        if checkpoint.name == FIELD:
            checkpoint.rename(folder / CHECKPOINT)
        save_field(field, folder)

    with locked(folder, notify):
        if changed := _what_changed(record, scene, folder):
            aside = set_aside(folder, fit_files(folder))
            message = (
                f"The {changed} are new, so the fit starts again. The earlier one is in {aside}"
            )
            notify(JobProgress(message))
        checkpoint = _checkpoint(folder)
        try:
            field = fit(
                scene,
                seconds=seconds,
                steps=steps,
                model=model,
                seed=seed,
                device=device,
                checkpoint=checkpoint,
                callback=watch,
                workers=workers,
            )
        except KeyboardInterrupt:
            if last:
                publish(last.field)
            raise
        record.save(folder)
        if last or checkpoint.name == FIELD or not _has_newer_edit(folder):
            publish(field)
    return Project(field, scene)
