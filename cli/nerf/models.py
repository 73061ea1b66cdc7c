"""Takes a fitted field out as a 3-D model: into a file, or into a browser."""

import contextlib
from pathlib import Path

from smalti import nerf

from ...nerf.project.folder import field_file
from ..console import plain_warnings, say, stage_bars


@plain_warnings()
def export(
    fitted: Path,
    output: Path | None,
    points: bool,
    resolution: int | None,
    device: str,
    workers: int | None,
) -> None:
    """Run `smalti nerf export`."""
    from ...nerf.files.meshes import check_mesh_path

    source = field_file(fitted)
    output = output or source.with_name("points.ply" if points else "model.glb")
    check_mesh_path(output)
    field = nerf.load_field(source, device=device)
    with stage_bars() as show:
        mesh = nerf.extract_mesh(field, resolution=resolution, workers=workers, progress=show)
    mesh.save(output, points=points)
    what = f"{len(mesh.vertices):,} points" if points else f"{len(mesh.faces):,} triangles"
    say(f"Wrote {what} to {output}.")


def view(fitted: Path, port: int, device: str, workers: int | None) -> None:
    """Run `smalti nerf view`, until Ctrl-C."""
    from ...nerf.viewer import Viewer

    field = nerf.load_field(field_file(fitted), device=device)
    with Viewer(field, port, workers) as viewer, contextlib.suppress(KeyboardInterrupt):
        say(f"Open {viewer.url} in a browser on this machine. Ctrl-C stops the viewer.")
        viewer.serve()
