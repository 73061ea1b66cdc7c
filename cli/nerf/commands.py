"""The options of `smalti nerf`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

app = typer.Typer(help="Fit a radiance field to pictures, and render, view or export it.")

Fitted = Annotated[Path, Argument(help="The folder that fit wrote, or a field's .npz file.")]
Images = Annotated[
    Path | None, Option(help="The pictures' folder, if it is not where the format puts it.")
]
Device = Annotated[str, Option(help="cpu, cuda, or like cuda:1.")]
Workers = Annotated[int | None, Option(min=1, help="Threads. By default one for each core.")]


@app.command()
def fit(
    scene: Annotated[
        Path,
        Argument(
            help="A folder of photographs, or a video. Or with cameras: a transforms.json, "
            "poses_bounds.npy, .npz or COLMAP model, or its folder."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The folder for the field.")],
    seconds: Annotated[float | None, Option(show_default="30", help="How long to fit.")] = None,
    steps: Annotated[
        int | None, Option(min=1, help="Steps, in place of --seconds. For tiny, 1000 by default.")
    ] = None,
    model: Annotated[
        Literal["voxel", "tiny"], Option(help="tiny is the textbook network, and far slower.")
    ] = "voxel",
    seed: Annotated[int, Option(min=0)] = 0,
    max_size: Annotated[int, Option(min=1, help="Shrink pictures to this longest side.")] = 800,
    all_views: Annotated[
        bool, Option("--all-views", help="Fit every picture, and hold none out for eval.")
    ] = False,
    masks: Annotated[
        Path | None, Option(metavar="DIR", help="Fit only the object in these masks.")
    ] = None,
    is_object: Annotated[
        bool, Option("--object", help="Find the shared object by co-segmentation; fit only that.")
    ] = False,
    features: Annotated[
        Literal["dinov2", "classic"],
        Option(help="For --object: dinov2 is better; classic needs no torch and no download."),
    ] = "dinov2",
    images: Images = None,
    device: Device = "cpu",
    workers: Workers = None,
) -> None:
    """Fit a scene. Run it again to resume, or with a larger budget to go on."""
    from . import fitting

    fitting.run(
        scene,
        output,
        workers,
        seconds=seconds,
        steps=steps,
        model=model,
        seed=seed,
        max_size=max_size,
        all_views=all_views,
        masks=masks,
        is_object=is_object,
        features=features,
        images=images,
        device=device,
    )


@app.command()
def render(
    fitted: Fitted,
    output: Annotated[
        Path | None, Option("--output", "-o", show_default="FITTED/render", help="A folder.")
    ] = None,
    path: Annotated[
        Path | None,
        Option(help="A transforms.json, or nerfstudio's camera_path.json. By default an orbit."),
    ] = None,
    frames: Annotated[int, Option(min=1, help="The orbit's length.")] = 90,
    size: Annotated[
        str | None, Option(metavar="WxH|LONGEST", help="By default that of the pictures.")
    ] = None,
    fps: Annotated[
        int | None, Option(min=1, max=240, show_default="the camera path's, or 30")
    ] = None,
    video: Annotated[bool, Option(help="Write MP4 videos beside the frames.")] = True,
    transparent: Annotated[
        bool, Option("--transparent", help="Give the frames alpha, in place of the background.")
    ] = False,
    opacity: Annotated[
        bool, Option("--opacity", help="Also write each frame's opacity, as a gray PNG.")
    ] = False,
    device: Device = "cpu",
    workers: Workers = None,
) -> None:
    """Render an orbit or a camera path, as frames and a video, with depth."""
    from . import rendering

    rendering.run(
        fitted, output, path, frames, size, fps, video, transparent, opacity, device, workers
    )


@app.command("eval")
def evaluate(
    fitted: Fitted,
    output: Annotated[
        Path | None, Option("--output", "-o", show_default="FITTED/eval", help="A folder.")
    ] = None,
    scene: Annotated[Path | None, Option(help="The scene, if it has moved since the fit.")] = None,
    images: Images = None,
    masks: Annotated[Path | None, Option(help="The masks, if they have moved.")] = None,
    device: Device = "cpu",
    workers: Workers = None,
) -> None:
    """Give PSNR and SSIM for each held-out view, and save its render beside its photograph."""
    from . import evaluation

    evaluation.run(fitted, output, scene, images, masks, device, workers)


@app.command()
def export(
    fitted: Fitted,
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", show_default="FITTED/model.glb", help="A .glb, .obj, .ply or .stl."
        ),
    ] = None,
    faces: Annotated[
        int | None, Option(show_default="50,000; all in a .ply", help="The most triangles.")
    ] = None,
    crop: Annotated[
        tuple[float, float, float, float, float, float] | None,
        Option(
            metavar="X0 Y0 Z0 X1 Y1 Z1",
            help="Keep this box. The subject's own runs from 0 to 1: left to right, bottom to top "
            "and back to front. You can drag one in smalti nerf view.",
        ),
    ] = None,
    closed: Annotated[
        bool | None,
        Option(
            "--closed/--open",
            show_default="closed for an .stl",
            help="Make one watertight solid on a flat base, to print.",
        ),
    ] = None,
    length: Annotated[float | None, Option(help="The longest side, in millimeters.")] = None,
    keep_backdrop: Annotated[
        bool,
        Option("--keep-backdrop", help="Keep all in the box, such as plain walls and sky."),
    ] = False,
    points: Annotated[
        bool, Option("--points", help="Write a point cloud, by default to FITTED/points.ply.")
    ] = False,
    resolution: Annotated[
        int | None, Option(show_default="96 to 256", help="Voxels along the longest side.")
    ] = None,
    device: Device = "cpu",
    workers: Workers = None,
) -> None:
    """Write the subject as a textured mesh, a solid to print, or a point cloud."""
    from . import models

    models.export(
        fitted,
        output,
        device,
        points,
        faces=faces,
        crop=crop,
        closed=closed,
        length=length,
        keep_backdrop=keep_backdrop,
        resolution=resolution,
        workers=workers,
    )


@app.command()
def view(
    fitted: Fitted,
    port: Annotated[
        int, Option(min=0, max=65000, help="If it is taken, the next free one is used.")
    ] = 8080,
    device: Device = "cpu",
    workers: Workers = None,
) -> None:
    """Turn, crop and export the field in a browser. Only the printed address shows it."""
    from . import models

    models.view(fitted, port, device, workers)
