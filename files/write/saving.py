"""Saves and loads label images, pictures, array archives and JSON."""

import os
import sys
import zipfile
from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from ...core.arrays import is_dataarray
from ...core.checks import check_int
from ...core.threads import check_workers
from ...core.typing import HostArrayLike, Labels
from ..atomic import atomic_write, written_by_smalti
from ..marks import FORMAT_KEY, SIDECAR_SUFFIX
from ..picture import Georeference, Pages
from ..read.dataarrays import Axes, as_picture
from ..read.images import check_pages, reading
from ..read.labels import open_labels, read_description, stored_start_label
from .encoding import dump_arrays, encode_labels, encode_sidecar


def _check_spacing(spacing: Sequence[float], axes: int) -> tuple[float, ...]:
    sides = np.asarray(spacing, float)
    if sides.shape != (axes,) or not np.all((sides > 0) & np.isfinite(sides)):
        raise ValueError(f"spacing must be {axes} positive numbers, one per axis, not {spacing!r}")
    return tuple(sides.tolist())


def write_labels(
    path: str | PathLike[str],
    labels: HostArrayLike,
    *,
    start_label: int = 0,
    geotags: Georeference | tuple[()] = (),
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    is_time_series: bool = False,
) -> None:
    """Save labels as a compressed int32 TIFF. They may have gaps, and are written as they are.

    `start_label` is what they count from, which the file records. Its nodata value is then -1 for
    0, and 0 for 1. The other options are the attributes of the `Picture` that was labeled; a
    `DataArray` brings its own. Labels are 2-D or 3-D, after the first axis of a time series.

    Raises
    ------
    ValueError
        If `labels` are not 2-D or 3-D integers.
    FileExistsError
        If `path` is a file that smalti did not write.

    See Also
    --------
    read_labels : Load them again.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.write_labels("labels.tif", np.array([[0, 0, 1]]))
    >>> smalti.read_labels("labels.tif")
    array([[0, 0, 1]], dtype=int32)
    """
    start_label = check_int(start_label, "start_label", 0, 1)
    if is_dataarray(labels):
        own = as_picture(labels, Axes.of(labels, "labels", None))
        labels = own.pixels.squeeze(-1)
        geotags, is_time_series = geotags or own.geotags, own.is_time_series
        if spacing is None:
            spacing, unit = own.spacing, own.unit
    given, is_time_series = np.asarray(labels), bool(is_time_series)
    axes = given.ndim - is_time_series
    if axes not in (2, 3) or given.size == 0 or given.dtype.kind not in "iu":
        raise ValueError(
            f"labels must be 2-D or 3-D integers, not {given.dtype} of shape {given.shape}; "
            "is_time_series=True adds a first axis"
        )
    if geotags and not isinstance(geotags, Georeference):
        raise TypeError("geotags must be those of a Picture from read_image")
    if start_label == 1 and given.min() < 0:
        raise ValueError(
            "labels has negative values, but with start_label=1 it is 0 that is outside"
        )
    if given.min() < -1 or given.max() > np.iinfo(np.int32).max:
        raise ValueError("labels must be from -1 to 2³¹ - 1; renumber them with smalti.relabel")
    content = encode_labels(
        given.astype(np.int32, copy=False),
        geotags,
        "",
        spacing=None if spacing is None else _check_spacing(spacing, axes),
        unit=unit,
        is_time_series=is_time_series,
        start_label=start_label,
    )
    sidecar = Path(f"{os.fspath(path)}{SIDECAR_SUFFIX}")
    with atomic_write(Path(path)) as stream:
        stream.write(content)
        if crs := encode_sidecar(geotags, ""):
            with atomic_write(sidecar) as beside:
                beside.write(crs)
        elif written_by_smalti(sidecar):  # it would overrule the new file's CRS
            sidecar.unlink()


def read_labels(
    path: str | PathLike[str], *, start_label: int | None = None, pages: Pages | None = None
) -> Labels:
    """Load a label image of any tool: a TIFF, a PNG or a Zarr store of whole numbers.

    Of a palette image, the indices are read. NaN and a nodata value other than 0 become -1.

    Parameters
    ----------
    path : path
    start_label : {0, 1}, optional
        Return smalti's labels counted from this, whichever the file counts from. By default, and
        for another tool's file, the numbers are as stored.
    pages : "slices", optional
        Take a file's third axis for slices, whatever its tags say.

    Returns
    -------
    int32 array
        The labels, with no axis of channels. It is int64 if a label needs that.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If the file cannot be decoded, or does not hold whole numbers.

    See Also
    --------
    write_labels : Save labels.

    Examples
    --------
    >>> import numpy as np, smalti
    >>> smalti.write_labels("labels.tif", np.array([[0, 0, 1]]))
    >>> smalti.read_labels("labels.tif", start_label=1)
    array([[1, 1, 2]], dtype=int32)
    """
    check_pages(pages)
    if start_label is not None:
        start_label = check_int(start_label, "start_label", 0, 1)
    path = Path(path)
    with open_labels(path, sys.maxsize, pages, keeps_zero=True) as image, reading(path):
        labels = image.read().pixels[..., 0]
    shape = read_description(path).get("shape", ()) if path.is_file() else ()
    if [size for size in shape if size > 1] == list(labels.squeeze().shape) and len(shape) > 1:
        labels = labels.reshape(shape)  # the reader leaves out axes of length 1
    stored = stored_start_label(path)
    if start_label is not None and stored is not None and start_label != stored:
        labels = np.where(labels < stored, start_label - 1, labels + np.int64(start_label - stored))
    if labels.dtype != np.int32 and labels.min() >= -(2**31) and labels.max() < 2**31:
        return labels.astype(np.int32)
    return labels


def to_bytes(image: np.ndarray) -> np.ndarray:
    """Floats from 0 to 1, as uint8."""
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)


def write_picture(
    path: str | PathLike[str], pixels: HostArrayLike, *, workers: int | None = None
) -> None:
    """Save a picture as a PNG: 8-bit, such as a drawing, or floats from 0 to 1, as rendered.

    A large picture is compressed on `workers` threads. The file does not depend on their number.

    Raises
    ------
    TypeError
        If `pixels` are neither uint8 nor floats, or have more than four channels.
    ValueError
        If `path` does not end in ``.png``.
    FileExistsError
        If `path` is a file that smalti did not write.

    Examples
    --------
    >>> import skimage.data, smalti
    >>> image = skimage.data.coffee()
    >>> smalti.write_picture("mosaic.png", smalti.draw_mosaic(image, smalti.slic(image)))
    """
    from .png import png_chunks  # on use: work on arrays must not need ISA-L

    if Path(path).suffix.lower() != ".png":
        raise ValueError(f"path must end in .png, not {path}")
    given = np.asarray(pixels)
    if given.dtype.kind == "f":
        if not (given.size and given.min() >= -0.01 and given.max() <= 1.01):
            raise ValueError("pixels that are floats must be from 0 to 1; rescale them")
        given = to_bytes(given)
    array = given[..., 0] if given.shape[2:] == (1,) else given  # as `read_image` gives gray
    is_gray = array.ndim == 2 and array.dtype.name in ("bool", "uint8", "uint16")
    if not (is_gray or (array.shape[2:] in ((2,), (3,), (4,)) and array.dtype == np.uint8)):
        raise TypeError(
            "pixels must be uint8 or floats, with up to 4 channels on the last axis, "
            f"not {np.asarray(pixels).dtype} of shape {given.shape}"
        )
    if not array.size:
        raise ValueError(f"pixels must not be empty, but has shape {given.shape}")
    chunks = png_chunks(array, workers=check_workers(workers))
    with atomic_write(Path(path)) as stream:
        stream.writelines(chunks)


def write_arrays(path: str | PathLike[str], kind: str, version: int, **arrays: object) -> None:
    """Save a NumPy archive that says what it holds."""
    if Path(path).suffix.lower() != ".npz":
        raise ValueError(f"path must end in .npz, not {path}")
    with atomic_write(Path(path)) as stream:
        dump_arrays(stream, kind, version, arrays)


def read_arrays(path: str | PathLike[str], kind: str, version: int) -> dict[str, np.ndarray]:
    """Load what `write_arrays` saved, at this version or an earlier one."""
    try:
        with Path(path).open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, ValueError):
        arrays = {}
    if str(arrays.get(FORMAT_KEY)) != kind:
        raise ValueError(f"{path} is not a smalti {kind} file, or is damaged")
    if arrays["version"] not in range(1, version + 1):
        raise ValueError(f"{path} has {kind} format {arrays['version']}; upgrade smalti to read it")
    return arrays
