"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

import logging
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from PIL import Image
from typer import Argument, Option

import smalti
from smalti.cli.console import complain
from smalti.files.picture import MAX_PIXELS, Pages, Picture

app = typer.Typer(
    help="Fast superpixels, segmentations and co-segmentation.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

Inputs = Annotated[list[Path], Argument(help="Image files, or folders to search.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder for the results.")]
Compactness = Annotated[float, Option(min=1e-6, max=1e6, help="Higher gives squarer superpixels.")]
Draw = Annotated[
    bool, Option("--draw", help="Also draw the mosaic, boundaries, graph and segmentation.")
]
Spacing = Annotated[
    str | None, Option(metavar="[Z,]Y,X", help="The distance between pixels along each axis.")
]
ValueRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The values of black and white. By default each image's own."),
]
TiffPages = Annotated[
    Pages | None, Option(help="What a TIFF's pages are. By default as its tags say.")
]
MaxPixels = Annotated[int, Option(min=1, help="Refuse files with more pixels than this.")]
Workers = Annotated[int | None, Option(min=1, help="Threads. By default one for each core.")]
Distance = Literal["euclidean", "additive"]


def _shared_options(
    compactness: float,
    spacing: str | None,
    value_range: tuple[float, float] | None,
    workers: int | None,
) -> dict[str, Any]:
    """The options of both commands, checked once here and not again for every file."""
    from smalti.graphseg.arguments import raster_spacing
    from smalti.graphseg.images import check_range
    from smalti.kernels.options import worker_count

    try:
        steps = None if spacing is None else [float(step) for step in spacing.split(",")]
    except ValueError:
        raise ValueError(
            f"--spacing must be numbers and commas, like 2,1,1, not {spacing}"
        ) from None
    if steps:
        raster_spacing(steps, min(max(len(steps), 2), 3))
    return {
        "compactness": compactness,
        "spacing": steps,
        "value_range": value_range and check_range(value_range),
        "workers": worker_count(workers),
        "channel_axis": -1,
    }


@app.command()
def superpixels(
    inputs: Inputs,
    output: Output,
    n_segments: Annotated[int, Option("--n-segments", "-n", min=1, help="About how many.")] = 400,
    compactness: Compactness = 10.0,
    distance: Annotated[Distance, Option(help="How colour and space combine.")] = "euclidean",
    draw: Draw = False,
    spacing: Spacing = None,
    value_range: ValueRange = None,
    pages: TiffPages = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    workers: Workers = None,
) -> None:
    """Cut images into SLIC superpixels. Writes NAME.superpixels.tif for each."""
    from smalti.cli import batch

    options = _shared_options(compactness, spacing, value_range, workers)
    options["distance"] = distance

    def job(picture: Picture) -> tuple[Any, Any]:
        labels = smalti.slic(picture.pixels, n_segments, mask=picture.mask, **options)
        return labels, labels

    read = partial(smalti.read_image, max_pixels=max_pixels, pages=pages)
    raise typer.Exit(0 if batch.run(job, "superpixels", inputs, output, draw, read) else 1)


@app.command()
def segment(
    inputs: Inputs,
    output: Output,
    n_regions: Annotated[int | None, Option(min=1, help="The exact number of regions.")] = None,
    scale: Annotated[
        float | None,
        Option(min=0, max=1, show_default="0.5", help="0 is the superpixels, 1 the coarsest."),
    ] = None,
    n_segments: Annotated[
        int | None, Option(min=1, help="About how many superpixels to start from.")
    ] = None,
    compactness: Compactness = 10.0,
    draw: Draw = False,
    spacing: Spacing = None,
    value_range: ValueRange = None,
    pages: TiffPages = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    workers: Workers = None,
) -> None:
    """Segment images with GHS. Writes NAME.segments.tif for each."""
    from smalti.cli import batch
    from smalti.graphseg.ghs.segmentation import segments_for
    from smalti.graphseg.ghs.tree import check_cut

    check_cut(n_regions, scale)
    options = _shared_options(compactness, spacing, value_range, workers)
    options["n_segments"] = n_segments or segments_for(n_regions)

    def job(picture: Picture) -> tuple[Any, Any]:
        tree = smalti.hierarchy(picture.pixels, mask=picture.mask, **options)
        return tree.superpixels, tree.cut(n_regions=n_regions, scale=scale, workers=workers)

    read = partial(smalti.read_image, max_pixels=max_pixels, pages=pages)
    raise typer.Exit(0 if batch.run(job, "segments", inputs, output, draw, read) else 1)


@app.command()
def cosegment(
    inputs: Inputs,
    output: Output,
    features: Annotated[
        Literal["dinov2", "classic"],
        Option(help="dinov2 is better; classic needs no torch and no download."),
    ] = "dinov2",
    model: Annotated[
        str | None, Option(help="For dinov2: a Hugging Face name, or a folder.")
    ] = None,
    method: Annotated[
        Literal["consensus", "recipe"], Option(help="recipe is the textbook baseline.")
    ] = "consensus",
    cutout: Annotated[
        bool, Option("--cutout", help="Also write each object as a transparent PNG.")
    ] = False,
    max_pixels: MaxPixels = MAX_PIXELS,
    workers: Workers = None,
) -> None:
    """Find the object that the images share. Writes NAME.mask.png for each, and a contact sheet."""
    from smalti.cli.cosegment import run
    from smalti.kernels.options import worker_count

    options = {
        "features": features,
        "model": model,
        "method": method,
        "workers": worker_count(workers),
    }
    raise typer.Exit(0 if run(inputs, output, cutout, max_pixels, options) else 1)


@app.command()
def demo(output: Output = Path("smalti-demo")) -> None:
    """Segment a sample photograph, and co-segment a generated collection, offline."""
    from smalti.cli import demo

    demo.run(output)


def main() -> None:
    Image.MAX_IMAGE_PIXELS = None  # --max-pixels is the limit here
    logging.disable()  # a bad file or a missing model gets one line, from us
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="smalti", standalone_mode=False))
    except typer.TyperException as error:
        complain(f"{error.format_message()} (see --help)")
        sys.exit(error.exit_code)
    except (OSError, ValueError, TypeError, ModuleNotFoundError) as error:
        complain(error)
        sys.exit(1)
