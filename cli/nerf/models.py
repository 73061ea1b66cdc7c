"""Takes a fitted field out as a 3-D model: into a file, or into a browser."""

import contextlib
from pathlib import Path
from typing import Any

from smalti import nerf

from ...nerf.project.folder import field_file
from ..console import plain_warnings, say, stage_bars


@plain_warnings()
def export(fitted: Path, output: Path | None, device: str, points: bool, **options: Any) -> None:
    """Run `smalti nerf export`, with the options of `export_model`."""
    from ...nerf.project.exporting import export_model

    source = field_file(fitted)
    output = output or source.with_name("points.ply" if points else "model.glb")
    field = nerf.load_field(source, device=device)
    with stage_bars() as show:
        summary = export_model(field, source, output, points=points, progress=show, **options)
    say(summary)


def view(fitted: Path, port: int, device: str, workers: int | None) -> None:
    """Run `smalti nerf view`, until Ctrl-C."""
    from ...nerf.viewer import Viewer

    field = nerf.load_field(source := field_file(fitted), device=device)
    with Viewer(field, port, workers, source) as viewer, contextlib.suppress(KeyboardInterrupt):
        say(f"Open {viewer.url} in a browser on this machine. Ctrl-C stops the viewer.")
        viewer.serve()
