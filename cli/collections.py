"""The commands that work through a collection. Their flags come from the options' own classes."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from ..core.options import Flag, Options, option
from ..files.picture import Pages
from ..pipelines.job_kinds import IMAGE, JOB_KINDS, MASK, SUPERPIXELS
from ..pipelines.output_options import OutputOptions
from ..pipelines.outputs import OUTPUTS

Output = Annotated[Path, Option("--output", "-o", help="The folder for the results.")]


def _parameter(name: str, kind: Any, option: Any, default: Any = inspect.Parameter.empty) -> Any:
    annotation = Annotated[kind, option]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _switch(name: str, text: str) -> inspect.Parameter:
    return _parameter(name, bool, Option(f"--{name.replace('_', '-')}", help=text), False)


def _flags_of(options: type[Options]) -> Iterator[tuple[dataclasses.Field[Any], Flag]]:
    for field in dataclasses.fields(options):
        if flag := field.metadata.get("flag"):
            yield field, flag


def _flag_name(field: dataclasses.Field[Any]) -> str:
    return "--" + field.name.replace("_", "-")


def _option_parameters(options: type[Options]) -> Iterator[inspect.Parameter]:
    for field, flag in _flags_of(options):
        names = [_flag_name(field), *filter(None, [flag.short])]
        shown = flag.shown_default or field.default not in (None, False)
        option = Option(*names, help=flag.help, metavar=flag.metavar, show_default=shown)
        kind = field.type if flag.type is None else flag.type | None
        yield _parameter(field.name, kind, option, field.default)


_OUTPUT = inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, annotation=Output)
_IMAGES = _parameter(
    "inputs", list[Path], Argument(help="Image files, Zarr stores, or folders to search.")
)
_LABELS = _parameter(
    "inputs",
    Path,
    Argument(metavar="LABELS", help="A TIFF, PNG or Zarr store of labels, or a folder of them."),
)
_FOR_EACH = "A file for one input, or a folder with a like-named file for each."
_SIDE_FILES = {
    IMAGE: Argument(help=f"What the labels lie on. {_FOR_EACH}"),
    MASK: Option(metavar="FILE", help=f"Label only where this is not 0. {_FOR_EACH}"),
    SUPERPIXELS: Option(metavar="FILE", help=f"Merge these labels of any tool. {_FOR_EACH}"),
}
_START_LABEL = _parameter(
    "start_label",
    int | None,
    Option(
        min=0, max=1, help="Count from 0, with -1 outside, or from 1. By default 0; in Zarr, 1."
    ),
    None,
)
_LABEL_FILES = [
    *(_switch(name, output.help) for name, output in OUTPUTS.items()),
    *_option_parameters(OutputOptions),
    _parameter(
        "pages",
        Pages | None,
        Option(help="What a TIFF's pages are. By default as its tags say."),
        None,
    ),
]
_RUNNING = [
    _parameter(
        "max_pixels",
        int | None,
        Option(min=1, help="Refuse larger files. By default 500 megapixels, unless read in tiles."),
        None,
    ),
    _switch("replace", "Replace edited results, and those of other files of one name."),
    _parameter("workers", int | None, Option(min=1, help="Cores to use. By default all."), None),
    _parameter(
        "memory",
        float | None,
        Option(
            metavar="GIB",
            min=0.001,
            max=1e9,
            help="For images in flight; larger rasters go in tiles. By default 1 GiB a worker.",
        ),
        None,
    ),
    _parameter(
        "processes",
        bool | None,
        Option(
            "--processes/--threads",
            show_default=False,
            help="What the workers are. By default processes, which survive a decoder's crash.",
        ),
        None,
    ),
    _parameter(
        "scheduler",
        str | None,
        Option(metavar="ADDRESS", help="Run on this Dask cluster, which must see the same files."),
        None,
    ),
    _parameter("device", str, Option(help="cpu, cuda or cuda:N."), "cpu"),
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class _CosegmentFlags(Options):
    """The keywords of the job "cosegment" that the command has. The job checks them."""

    examples: Path | None = option(
        None,
        flag=Flag(
            "Choose the object by a few examples. For a.jpg: a mask, a.jpg.mask.png; strokes, "
            "a.jpg.for.png and a.jpg.against.png; or clicks, a.jpg.clicks.json.",
            metavar="DIR",
        ),
    )
    keep_all: bool = option(
        False, flag=Flag("Give a mask even to images that seem to lack the object.")
    )
    features: Literal["dinov2", "classic"] = option(
        "dinov2", flag=Flag("dinov2 is better; classic needs no torch and no download.")
    )
    model: str | None = option(None, flag=Flag("For dinov2: a Hugging Face name, or a folder."))
    method: Literal["consensus", "recipe"] = option(
        "consensus", flag=Flag("recipe is the textbook baseline.")
    )
    cutout: bool = option(False, flag=Flag("Also write each object as a transparent PNG."))
    coco: bool = option(False, flag=Flag("Also write instances.json, a COCO file of the objects."))


def _command(
    job: str, options: type[Options], inputs: inspect.Parameter, files: list[inspect.Parameter]
) -> Callable[..., None]:
    """A function that runs a collection job, and whose signature Typer reads."""

    def command(
        inputs: list[Path] | Path, output: Path, memory: float | None, **given: Any
    ) -> None:
        from . import batch

        keywords = {name: value for name, value in given.items() if value is not None}
        for field, flag in _flags_of(options):
            if field.name not in keywords:
                continue
            if flag.parse:
                keywords[field.name] = flag.parse(keywords[field.name])
            if check := field.metadata["check"]:  # here, so that an error names the flag
                check(keywords[field.name], _flag_name(field))
        if memory is not None:
            keywords["max_bytes"] = int(memory * 2**30)
        paths = [inputs] if isinstance(inputs, Path) else inputs
        raise typer.Exit(0 if batch.run(job, paths, output, **keywords) else 1)

    parameters = [inputs, _OUTPUT, *_option_parameters(options), *files, *_RUNNING]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


_HELP = {
    "superpixels": "Cut images into SLIC superpixels. Writes NAME.superpixels.tif, or .zarr.",
    "segment": "Segment images with GHS. Writes NAME.segments.tif for each, or .zarr.",
    "objects": "Find nuclei or other objects on a background. Writes NAME.objects.tif, or .zarr.",
    "measure": "Measure the labels of any tool. By default writes their table, NAME.regions.csv.",
}


def add_commands(app: typer.Typer) -> None:
    for job, kind in JOB_KINDS.items():
        sides = [_parameter(role, Path | None, _SIDE_FILES[role], None) for role in kind.roles]
        if job == "measure":
            command = _command(job, kind.options, _LABELS, [*sides, *_LABEL_FILES])
        else:
            command = _command(job, kind.options, _IMAGES, [*sides, _START_LABEL, *_LABEL_FILES])
        app.command(job, help=_HELP[job])(command)
    app.command(
        "cosegment",
        help="Find the object that the images share. Writes NAME.mask.png for each, and a contact "
        "sheet.",
    )(_command("cosegment", _CosegmentFlags, _IMAGES, []))
