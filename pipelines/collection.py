"""From a collection of images to a folder of results."""

import contextlib
import errno
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

from ..core.checks import check_choice, check_int
from ..core.devices import check_device
from ..core.options import Options
from ..files.discovery import Found
from ..files.manifest import Manifest
from ..files.output_directory import lock
from ..files.picture import MAX_PIXELS, Pages
from ..files.read.images import check_pages
from ..files.read.labels import open_labels
from ..graphseg.inputs.merging import check_weight_inputs
from ..graphseg.network.tokens import backbone
from ..graphseg.numbering import check_start_label
from ..graphseg.options import SegmentOptions, SideInputs, SlicOptions
from ..jobs.inputs import Inputs, Reader, gather_inputs
from ..jobs.keys import key_of
from ..jobs.processes import CAN_FORK, WorkerProcesses
from ..jobs.results import Written
from ..jobs.session import JobProgress, Report, Session
from ..jobs.worker_pool import open_pool
from .budget import pixel_bytes, region_bytes
from .job_kinds import IMAGE, JOB_KINDS, MASK, SUPERPIXELS, MeasureOptions
from .labeling import Labeler
from .output_options import OutputOptions
from .outputs import OUTPUTS
from .side_inputs import with_side_paths

if TYPE_CHECKING:
    from distributed import Client

_WAITING = "Waiting for another run to leave the output folder"
_LATER_OPTIONS = "refine", "features"
_MAX_TILED_PIXELS = 10**12


def _in_tiles(*arguments: Any) -> Written:
    from .large_images import label_large_image  # on use: it imports Dask

    return label_large_image(*arguments)


def _stamped(options: Options) -> dict[str, Any]:
    """The options that a stamp covers. A later one counts only if set, so old stamps hold."""
    values = vars(options).items()
    return {name: value for name, value in values if value or name not in _LATER_OPTIONS}


def _check_output_options(names: list[str], **given: Any) -> OutputOptions:
    """Refuse an option that bears on none of the outputs `names`."""
    options = OutputOptions(**given)
    for option, value in vars(options).items():
        users = [name for name, output in OUTPUTS.items() if option in output.options]
        if value != getattr(OutputOptions, option) and not set(users) & set(names):
            remedy = " or ".join(f"{name}=True (--{name})" for name in users)
            raise ValueError(f"{option} (--{option}) needs {remedy}")
    return options


def _check_sides(job: str, given: dict[str, Any]) -> dict[str, Any]:
    """The side files that were given, by their roles."""
    sides = {role: place for role, place in given.items() if place is not None}
    if others := sides.keys() - (JOB_KINDS[job].roles if job in JOB_KINDS else ()):
        raise TypeError(f"{job} has no option {min(others)}")
    return sides


def process_collection(
    images: str | PathLike[str] | Iterable[object] | Found,
    output: str | PathLike[str],
    *,
    job: Literal["segment", "superpixels", "objects", "measure", "cosegment"] = "segment",
    graphs: bool = False,
    draw: bool = False,
    table: bool = False,
    polygons: bool = False,
    geojson: bool = False,
    simplify: float = OutputOptions.simplify,
    start_label: int | None = None,
    mask: str | PathLike[str] | None = None,
    superpixels: str | PathLike[str] | None = None,
    image: str | PathLike[str] | None = None,
    replace: bool = False,
    max_pixels: int | None = None,
    pages: Pages | None = None,
    executor: "Executor | Client | None" = None,
    workers: int | None = None,
    max_bytes: int | None = None,
    device: str = "cpu",
    progress: Callable[[JobProgress], object] | None = None,
    **options: Any,
) -> Report:
    """Do what the command `job` does: write each image's results, and a manifest, to `output`.

    Results that are there already, and current, are kept. So are edited results and those of other
    inputs, which are named in `errors`. Edited labels get their other results anew. An image
    that fails is recorded, and the others go on.

    Parameters
    ----------
    images : path, or iterable of paths or of arrays
        Files, Zarr stores and folders; or arrays, which are named `000000` on; or `(name, array)`
        pairs.
    output : path
    job : {"segment", "superpixels", "objects", "measure", "cosegment"}
        "measure" takes labels of any tool as its `images`, and by default writes their table.
    graphs, draw : bool
        Also write the region graph of the labels; and four drawings. Not for "cosegment".
    table, polygons : bool
        Also write `region_table`'s columns as a CSV; and a GeoPackage with each region's polygon
        and those columns, which needs the `geo` extra. Not for "cosegment".
    geojson : bool
        Also write the polygons as GeoJSON, in pixel coordinates, for QuPath. Not for "cosegment".
    simplify : float
        The tolerance in pixels to which the polygons are simplified.
    start_label : {0, 1}, optional
        What the written labels count from; one less is outside. By default 0, but 1 in Zarr.
    mask, superpixels, image : path, optional
        A file for one input, or a folder with a like-named file for each. An image is labeled
        where `mask` is not 0. "segment" merges `superpixels`, and "measure" measures `image`.
    replace : bool
        Replace results that were edited, or that came from another file or array of the same name.
    max_pixels : int, optional
        Refuse larger files. By default 500 megapixels, or 10¹² for one that is read in tiles.
    pages
        As for `read_image`.
    executor : concurrent.futures.Executor or distributed.Client, optional
        By default, local threads. Its workers must see the same files at the same paths.
    workers : int, optional
        How many threads; or how many tasks an executor other than Dask runs at once.
    max_bytes : int, optional
        The memory for images in flight; an image that needs more is done in tiles, or else alone.
        By default 1 GiB for each worker, and at most half of this machine's memory unless Dask is
        used. If it is given, a file in tiles whose superpixels alone need more is refused.
    device : str
        "cpu", "cuda" or "cuda:N".
    progress : callable, optional
        Called with a named tuple of `stage`, `done`, `total` and `error`.
    **options
        Those of `segment`, `slic`, `segment_objects` or `cosegment`; for the last, `cutout` and
        `coco` too.
        For "measure", `background` and `spacing`.

    Returns
    -------
    Report
        The manifest's path, the counts of written and reused results, the errors, and the files
        that were skipped.

    Raises
    ------
    FileNotFoundError
        If a path in `images` does not exist. An input that cannot be read or processed raises
        nothing, and is listed in `Report.errors`.
    ValueError
        If `job` or an option has a wrong value.
    TypeError
        If the job has no such option.

    See Also
    --------
    process_batch : Process an array of small images in memory.

    Examples
    --------
    >>> import tempfile, skimage.data, smalti
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = smalti.process_collection([skimage.data.coffee()], folder, n_regions=5)
    ...     int(smalti.read_labels(f"{folder}/000000.segments.tif").max())
    4
    """
    check_choice(job, "job", (*JOB_KINDS, "cosegment"))
    check_pages(pages)
    flags = {"graphs": graphs, "draw": draw, "table": table, "polygons": polygons}
    flags["geojson"] = geojson
    names = [name for name in OUTPUTS if flags.get(name) or options.pop(name, False)]
    if job == "measure" and not names:
        names = ["table"]
    outputs = [OUTPUTS[name] for name in names]
    output_options = _check_output_options(names, simplify=simplify)
    sides = _check_sides(job, {MASK: mask, SUPERPIXELS: superpixels, IMAGE: image})
    if start_label is not None:
        start_label = check_start_label(start_label)
        if job in ("measure", "cosegment"):
            raise ValueError(f"{job} writes no labels; omit start_label")
    device = str(device)
    if executor is None or not device.startswith("cuda"):  # else the GPUs are the workers'
        device = check_device(device)
    limit = None if max_pixels is None else check_int(max_pixels, "max_pixels", 1)
    channel_axis = None if job == "measure" else options.get("channel_axis", "auto")
    reader = Reader(limit or MAX_PIXELS, pages, pixel_bytes(outputs), channel_axis=channel_axis)

    # Forked workers share a model that is loaded here. CUDA does not survive a fork.
    is_forked = CAN_FORK and isinstance(executor, WorkerProcesses) and device == "cpu"
    is_local = executor is None or is_forked
    if job == "cosegment":
        from ..coseg.job.collection import cosegment_job

        if outputs:
            raise ValueError(f"{', '.join(OUTPUTS)} are not for cosegment")
        run = cosegment_job(reader, replace, device, is_local, **options)
    else:
        checked = JOB_KINDS[job].options.from_keywords(job, options)
        if isinstance(checked, SegmentOptions):
            check_weight_inputs(checked, SideInputs(superpixels=superpixels))
            if checked.features and is_local:
                backbone()  # a missing model is named before any work
        if isinstance(checked, SlicOptions | SegmentOptions):
            reader = reader._replace(region_bytes=partial(region_bytes, checked, names))
        elif isinstance(checked, MeasureOptions):
            if draw and image is None:
                raise ValueError("draw=True (--draw) needs the image that the labels lie on")
            reader = reader._replace(opener=partial(open_labels, background=checked.background))
        for each in outputs:
            each.check_install()

        def run(session: Session, inputs: Inputs) -> None:
            task = Labeler(
                job=job,
                key=key_of(job=job, pages=pages, device=device.split(":")[0], **_stamped(checked)),
                directory=session.directory,
                reader=reader,
                replace=replace,
                options=checked,
                output_names=names,
                output_options=output_options,
                start_label=start_label,
                device=device,
                budget=session.pool.budget,
                max_tiled_pixels=limit or _MAX_TILED_PIXELS,
            )
            in_tiles = partial(_in_tiles, task, max_bytes)
            session.write(job.capitalize(), task, inputs.items, inputs.total, in_tiles)

    notify = progress or (lambda _: None)
    try:
        with contextlib.ExitStack() as stack:
            pool = stack.enter_context(open_pool(executor, workers, max_bytes))
            inputs = with_side_paths(gather_inputs(images, reader, job == "measure"), sides)
            directory = stack.enter_context(lock(output, lambda: notify(JobProgress(_WAITING))))
            manifest = stack.enter_context(contextlib.closing(Manifest(directory)))
            report = Report(manifest.path, skipped=inputs.skipped)
            session = Session(job, directory, manifest, pool, notify, report)
            for unlisted in inputs.errors:
                session.record_failure(str(unlisted.filename), unlisted.filename, str(unlisted))
            run(session, inputs)
            manifest.compact()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        remedy = f"{output} is on a full disk; make room, and run it again to finish"
        raise OSError(error.errno, remedy) from error
    return report
