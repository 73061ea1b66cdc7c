"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

import logging
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from PIL import Image
from typer import Argument, Option

from ..files.picture import Pages
from . import info, nerf
from .console import complain

app = typer.Typer(
    help="Fast superpixels, segmentations and co-segmentation.",
    add_completion=False,
    pretty_exceptions_enable=False,
)

Inputs = Annotated[list[Path], Argument(help="Image files, Zarr stores, or folders to search.")]
Output = Annotated[Path, Option("--output", "-o", help="The folder for the results.")]
Compactness = Annotated[float, Option(min=1e-6, max=1e6, help="Higher gives squarer superpixels.")]
RegionSize = Annotated[
    float | None,
    Option(metavar="PIXELS", min=1, help="The side of a superpixel, in place of --n-segments."),
]
MinSize = Annotated[
    int, Option(metavar="PIXELS", min=0, help="Merge regions that are smaller than this area.")
]
Draw = Annotated[
    bool, Option("--draw", help="Also draw the mosaic, boundaries, graph and segmentation.")
]
Spacing = Annotated[
    str | None,
    Option(
        metavar="[Z,]Y,X", help="The distance between pixels. By default the file's voxel size."
    ),
]
ValueRange = Annotated[
    tuple[float, float] | None,
    Option(metavar="LOW HIGH", help="The values of black and white. By default each image's own."),
]
TiffPages = Annotated[
    Pages | None, Option(help="What a TIFF's pages are. By default as its tags say.")
]
MaxPixels = Annotated[
    int | None,
    Option(min=1, help="Refuse larger files. By default 500 megapixels, unless read in tiles."),
]
Workers = Annotated[int | None, Option(min=1, help="Cores to use. By default all.")]
Graphs = Annotated[bool, Option("--graphs", help="Also write each region graph, as a .npz file.")]
Table = Annotated[
    bool, Option("--table", help="Also write each region's shape and band statistics, as a CSV.")
]
Polygons = Annotated[
    bool, Option("--polygons", help="Also write the regions and that table as a GeoPackage.")
]
Replace = Annotated[
    bool, Option("--replace", help="Replace edited results, and those of other files of one name.")
]
Processes = Annotated[
    bool | None,
    Option(
        "--processes/--threads",
        show_default=False,
        help="What the workers are. By default processes, which survive a decoder's crash.",
    ),
]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run on this Dask cluster, which must see the same files."),
]
Memory = Annotated[
    float | None,
    Option(
        metavar="GIB",
        min=0.001,
        max=1e9,
        help="For images in flight; larger rasters go in tiles. By default 1 GiB a worker.",
    ),
]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
Distance = Literal["euclidean", "additive"]


def _run(job: str, given: dict[str, Any]) -> None:
    """Run a collection job, and exit with its status.

    `given` is a command's arguments, most of which are `process_collection`'s too.
    """
    from . import batch

    options = {name: value for name, value in given.items() if value is not None}
    if spacing := options.get("spacing"):
        try:
            options["spacing"] = [float(step) for step in spacing.split(",")]
        except ValueError:
            raise ValueError(
                f"--spacing must be numbers and commas, like 2,1,1, not {spacing}"
            ) from None
    if memory := options.pop("memory", None):
        options["max_bytes"] = int(memory * 2**30)
    inputs, output = options.pop("inputs"), options.pop("output")
    raise typer.Exit(0 if batch.run(job, inputs, output, **options) else 1)


@app.command()
def superpixels(
    inputs: Inputs,
    output: Output,
    n_segments: Annotated[
        int | None, Option("--n-segments", "-n", min=1, show_default="400", help="About how many.")
    ] = None,
    region_size: RegionSize = None,
    min_size: MinSize = 0,
    compactness: Compactness = 10.0,
    distance: Annotated[Distance, Option(help="How colour and space combine.")] = "euclidean",
    graphs: Graphs = False,
    draw: Draw = False,
    table: Table = False,
    polygons: Polygons = False,
    spacing: Spacing = None,
    value_range: ValueRange = None,
    pages: TiffPages = None,
    max_pixels: MaxPixels = None,
    replace: Replace = False,
    workers: Workers = None,
    memory: Memory = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
) -> None:
    """Cut images into SLIC superpixels. Writes NAME.superpixels.tif for each, or .zarr."""
    _run("superpixels", locals())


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
    region_size: RegionSize = None,
    min_size: MinSize = 0,
    weight: Annotated[
        Literal["contrast", "ward", "color"] | None,
        Option(help="What merges regions. By default contrast for photographs, and else ward."),
    ] = None,
    compactness: Compactness = 10.0,
    graphs: Graphs = False,
    draw: Draw = False,
    table: Table = False,
    polygons: Polygons = False,
    spacing: Spacing = None,
    value_range: ValueRange = None,
    pages: TiffPages = None,
    max_pixels: MaxPixels = None,
    replace: Replace = False,
    workers: Workers = None,
    memory: Memory = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
) -> None:
    """Segment images with GHS. Writes NAME.segments.tif for each, or .zarr."""
    _run("segment", locals())


@app.command()
def cosegment(
    inputs: Inputs,
    output: Output,
    examples: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Choose the object by a few examples. For a.jpg: a mask, a.jpg.mask.png; strokes, "
            "a.jpg.for.png and a.jpg.against.png; or clicks, a.jpg.clicks.json.",
        ),
    ] = None,
    keep_all: Annotated[
        bool, Option("--keep-all", help="Give a mask even to images that seem to lack the object.")
    ] = False,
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
    max_pixels: MaxPixels = None,
    replace: Replace = False,
    workers: Workers = None,
    memory: Memory = None,
    processes: Processes = None,
    scheduler: Scheduler = None,
    device: Device = "cpu",
) -> None:
    """Find the object that the images share. Writes NAME.mask.png for each, and a contact sheet."""
    _run("cosegment", locals())


@app.command("compile")
def compile_kernels() -> None:
    """Compile the common kernels now, as when building a container, and cache them."""
    from . import compiling

    compiling.run()


app.command("info")(info.run)
app.add_typer(nerf.app, name="nerf")


@app.command()
def demo(output: Output = Path("smalti-demo")) -> None:
    """Segment a photograph, co-segment a collection and fit a radiance field, offline."""
    from . import demo

    demo.run(output)


def main() -> None:
    """Run the command line, and report any expected error in one line."""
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
    except MemoryError as error:
        complain(f"out of memory: {error}")
        sys.exit(1)
