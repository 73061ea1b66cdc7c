"""Scores a fitted field on its scene's held-out views."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from smalti import nerf

from ...nerf.evaluation import mean_score
from ...nerf.project.folder import SOURCE, SceneSource, field_file, saved_source
from ...nerf.scene.formats.loading import is_unposed
from ...nerf.training import was_fitted_to
from ..console import complain, plain_warnings, say


def _source(
    folder: Path, scene: Path | None, images: Path | None, masks: Path | None
) -> SceneSource:
    """The source that `scene.json` records, with the command line's overrides."""
    source = saved_source(folder)
    if source is None:
        if scene is None:
            raise ValueError(f"{folder / SOURCE} does not say where the scene is; give --scene")
        source = SceneSource(str(scene))
    if scene and not (source.cameras and is_unposed(scene)):
        source = replace(source, scene=str(scene), images=None, cameras=None)
    if masks:
        source = replace(source, masks=str(masks), is_object=False)
    return replace(source, images=str(images)) if images else source


@plain_warnings()
def run(
    fitted: Path,
    output: Path | None,
    scene_path: Path | None,
    images: Path | None,
    masks: Path | None,
    device: str,
    workers: int | None,
) -> None:
    """Run `smalti nerf eval`."""
    path = field_file(fitted)
    field = nerf.load_field(path, device=device)
    source = _source(path.parent, scene_path, images, masks)
    if source.all_views:
        raise ValueError(f"{path} was fitted with --all-views, so no view is held out")
    scene = source.as_fitted(source.read(path.parent, workers), path.parent, workers)
    if not scene.test:
        raise ValueError("the scene has no held-out views")
    if was_fitted_to(path, scene) is False:
        raise ValueError(
            f"{path} was fitted to other training views than this scene's, so its test views "
            "may not be held out; give the same scene as --scene"
        )
    folder: Path | None = output or path.parent / "eval"
    try:
        scores = nerf.evaluate(field, scene.test, output=folder, workers=workers)
    except OSError as error:
        if output:
            raise
        complain(f"cannot save the renders, so give --output if you want them: {error}")
        scores, folder = nerf.evaluate(field, scene.test, workers=workers), None
    _, psnrs, ssims = zip(*scores, strict=True)
    say("PSNR (dB)    SSIM  View")
    for name, decibels, ssim in [*scores, ("mean", mean_score(psnrs), mean_score(ssims))]:
        say(f"{decibels:9.2f}  {ssim:6.4f}  {name}")
    if any(view.mask is not None for view in scene.test):
        say("Masked pixels are left out.")
    color = tuple(np.rint(255 * field.background).astype(int).tolist())
    name = {(255, 255, 255): "white", (0, 0, 0): "black"}.get(color, f"RGB {color}")
    say(f"Background: {name}, wherever the field is clear or a picture is transparent.")
    if folder:
        say(f"Each render is in {folder}, to the right of its photograph.")
