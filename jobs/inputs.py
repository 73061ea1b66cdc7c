"""The inputs of a collection, as they travel to the workers, and how a worker opens one."""

import contextlib
import hashlib
import io
import itertools
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from copy import deepcopy
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import check_image_array, is_dataarray
from ..core.devices import asnumpy
from ..files.discovery import Found, find_images
from ..files.gdal.sidecars import find_sidecars
from ..files.manifest import Entry
from ..files.picture import MAX_PIXELS, Extent, Pages, Picture
from ..files.read.dataarrays import Axes, as_picture
from ..files.read.image_file import Opener
from ..files.read.images import ALL_MASKED, open_image, reading
from ..files.read.zarr.images import describe_store

_READ_WHOLE_BELOW = 8 << 20  # bytes; one read then serves the header, the hash and the decoder
CHANGED = "it changed during the run; run it again"
# Output folders hold hashes of these fields of a `Picture`. Any other counts only if it is set.
_HASHED_FIELDS = "geotags", "spacing", "unit", "is_time_series", "is_measurement", "band_names"


class Item(NamedTuple):
    """One unit of work: an image file, a Zarr store or an array, with its name in the output."""

    name: str
    path: str | None = None
    array: Any = None  # if there is no path
    nbytes: int = 0  # of the array that is sent with it
    working_bytes: int = 0  # the memory that working on it takes, as far as is known
    previous: Entry | None = None  # its last success in the manifest
    extra: Any = None  # the task's own data

    @property
    def label(self) -> str:
        """What an error message calls the item."""
        return self.path or self.name


class OverBudget(Exception):
    """Raised when an image needs more memory than its task is allowed.

    The first argument is the bytes that it needs.
    """


class Opened(NamedTuple):
    """An input's decoded image, content hash and file status."""

    picture: Picture | None  # None if it was not wanted. An array's axes are as they were given.
    sha256: str
    stat: list[int] | None  # three numbers for the file, then for each other that it is read from
    working_bytes: int = 0


def _stat_of(status: os.stat_result) -> list[int]:
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _stats_of(paths: list[str]) -> list[int]:
    return [number for path in paths for number in _stat_of(os.stat(path))]


def _stat_of_store(files: list[str]) -> list[int]:
    """The total size, the latest modification, and a hash of every name, size and time."""
    numbers = _stats_of(files)
    every = hashlib.sha256(repr((files, numbers)).encode()).digest()
    return [sum(numbers[::3]), max(numbers[1::3]), int.from_bytes(every[:6])]


def _sha256_of(path: str) -> str:
    with open(path, "rb") as whole:
        return hashlib.file_digest(whole, "sha256").hexdigest()


class Source:
    """A file or a Zarr store, with its status from before it is read, and then its hash."""

    def __init__(self, item: Item, pages: Pages | None) -> None:
        self._item, self._pages = item, pages
        self._path, self._previous = str(item.path), item.previous
        self._chunks: list[str] = []  # a store's files
        self._sidecars: list[str] = []
        status = os.stat(self._path)
        self._own, self.is_store = _stat_of(status), stat.S_ISDIR(status.st_mode)
        if self.is_store:
            self._chunks = describe_store(self._path, pages).files()
            self._own = _stat_of_store(self._chunks)
        elif stat.S_ISREG(status.st_mode):
            self._sidecars = find_sidecars(self._path)
        else:
            raise ValueError(f"{self._path} is not a regular file")
        self._others = self._sidecars  # `identify` adds the files that its header names
        self.size, self.stat = status.st_size, self._own + _stats_of(self._sidecars)

    def known_sha256(self) -> str:
        """The manifest's hash, if nothing has changed since; else empty."""
        previous = self._previous
        is_same = previous and (previous.input, previous.stat) == (self._path, self.stat)
        return str(previous.sha256) if previous and is_same else ""

    def _own_sha256(self, content: bytes) -> str:
        if not self.is_store:
            return hashlib.sha256(content).hexdigest() if content else _sha256_of(self._path)
        whole = hashlib.sha256()
        for path in self._chunks:  # a chunk's name says where its pixels lie
            name = Path(path).relative_to(self._path).as_posix()
            whole.update(os.fsencode(f"{name}\0{_sha256_of(path)}"))
        return whole.hexdigest()

    def identify(self, files: Iterable[str], content: bytes = b"") -> str:
        """The hash of the input with the other files that its header names.

        They are added to `stat`. `content` is the file's, if it has been read.
        """
        self._others = self._sidecars + sorted(set(files).difference(self._sidecars))
        self.stat = self._own + _stats_of(self._others)
        if known := self.known_sha256():
            return known
        own = self._own_sha256(content)
        if not self._others:
            return own
        # In the order of their names: files may move together, but not take each other's places.
        others = "\0".join(map(_sha256_of, self._others))
        return hashlib.sha256((own + others).encode()).hexdigest()

    def has_changed(self) -> bool:
        """Whether the size or the times of a file that was identified are no longer the same."""
        try:
            own = _stat_of_store(self._chunks) if self.is_store else _stat_of(os.stat(self._path))
            return own + _stats_of(self._others) != self.stat
        except (FileNotFoundError, NotADirectoryError):
            return True

    def check_content(self, sha256: str) -> None:
        """Raise `ValueError` unless the input still has the hash that `identify` gave.

        New times alone are no change: reading a file that is kept in a cloud gives it those.
        """
        if self.has_changed() and Source(self._item, self._pages).identify(self._others) != sha256:
            raise ValueError(CHANGED)


def is_as_recorded(path: str, stat: list[int]) -> bool:
    """Whether the input is still at `path`, with the size and times that begin `stat`."""
    try:
        return Source(Item(path, path), None).stat[:3] == stat[:3]
    except (OSError, ValueError):
        return False


class Reader(NamedTuple):
    """Decodes and hashes inputs, within a limit on pixels and a memory allowance."""

    max_pixels: int = MAX_PIXELS
    pages: Pages | None = None
    bytes_per_pixel: int = 12  # besides the image's copies
    region_bytes: Callable[[Extent], int] | None = None  # what the task holds for its regions
    opener: Opener = open_image
    channel_axis: object = "auto"  # of a `DataArray`

    def working_bytes(self, extent: Extent) -> int:
        """An estimate of the memory that working on an image takes.

        It counts two decoded copies, two in the kernels' 16-bit planes, and what the task adds.
        """
        each = extent.channels * (2 * extent.itemsize + 4) + self.bytes_per_pixel
        return extent.pixels * each + (self.region_bytes(extent) if self.region_bytes else 0)

    def open(self, item: Item, allowance: float, is_wanted: Callable[[str], bool] | None) -> Opened:
        """Hash and decode an item; raise `OverBudget` if it needs more than `allowance` bytes.

        Decoding is skipped if `is_wanted` returns False for the hash. If `is_wanted` is None, no
        hash is computed.
        """
        if item.path is None:
            return self._open_array(item, is_wanted)
        source, path = Source(item, self.pages), Path(item.path)
        digest = source.known_sha256() if is_wanted else ""
        if is_wanted and digest and not is_wanted(digest):
            return Opened(None, digest, source.stat)

        is_small = source.size < _READ_WHOLE_BELOW and not source.is_store
        content = path.read_bytes() if is_small else b""
        stream = io.BytesIO(content) if content else None
        with self.opener(path, self.max_pixels, self.pages, stream) as image:
            if (working_bytes := self.working_bytes(image.extent)) > allowance:
                raise OverBudget(working_bytes)
            if is_wanted and not digest:  # only now are the files known that the header names
                digest = source.identify(image.files, content)
                if not is_wanted(digest):
                    return Opened(None, digest, source.stat, working_bytes)
            with reading(path):
                picture = image.read()
        if is_wanted:
            source.check_content(digest)
        if picture.mask is not None and not picture.mask.any():
            raise ValueError(f"{item.path}: {ALL_MASKED}")
        return Opened(picture, digest, source.stat, working_bytes)

    def _open_array(self, item: Item, is_wanted: Callable[[str], bool] | None) -> Opened:
        """`open` for an array, whose hash covers its values, mask and metadata."""
        picture = _as_picture(item.array, self.channel_axis)
        if is_wanted is None:
            return Opened(picture, "", None, item.working_bytes)
        metadata = {
            name: value
            for name, value in vars(picture).items()
            if name not in ("pixels", "mask", "alpha")
            and (name in _HASHED_FIELDS or value != getattr(Picture, name))
        }
        digest = _sha256_of_picture(picture, [picture.alpha], metadata)
        return Opened(picture if is_wanted(digest) else None, digest, None, item.working_bytes)


def _sha256_of_picture(picture: Picture, planes: list[np.ndarray | None], metadata: object) -> str:
    """The hash of a picture's values and masks, with further planes and metadata."""
    digest = hashlib.sha256()
    for part in (picture.pixels, np.ma.getmask(picture.pixels), picture.mask, *planes):
        array = np.ascontiguousarray(() if part is None else part)
        digest.update(f"{array.dtype.str}{array.shape}".encode())
        digest.update(array.data)
    digest.update(repr(metadata).encode())
    return digest.hexdigest()


def first_version_sha256(item: Item) -> str:
    """The hash by which a manifest of version 0.1.0 knows an array."""
    picture = _as_picture(item.array)
    return _sha256_of_picture(picture, [], picture.geotags)


class Spooled(NamedTuple):
    """An array that waits in a `.npy` file, for a job that needs it twice."""

    path: str


def _as_picture(given: Any, channel_axis: object = "auto") -> Picture:
    if is_dataarray(given):
        axes = Axes.of(given, "image", channel_axis)
        return as_picture(given.compute(), axes)
    if isinstance(given, Spooled):
        return Picture(np.load(given.path))
    if isinstance(given, Picture):
        return given
    if isinstance(given, np.ma.MaskedArray):
        return Picture(given)
    return Picture(check_image_array(asnumpy(given), "image"))


def array_item(name: str, given: object, reader: Reader, copy: bool = False) -> Item:
    """The work item for an array or a `Picture`, with its memory estimate."""
    with contextlib.suppress(TypeError, ValueError):  # the worker reports it, as it does a bad file
        picture = _as_picture(given, reader.channel_axis)
        pixels = picture.pixels
        channels = min(pixels.shape[2:] or (1,))
        working_bytes = reader.working_bytes(
            Extent(pixels.size // max(channels, 1), channels, pixels.itemsize)
        )
        kept = picture if isinstance(given, Picture) or is_dataarray(given) else pixels
        return Item(name, None, deepcopy(kept) if copy else kept, pixels.nbytes, working_bytes)
    return Item(name, None, given)


def _array_items(images: Iterable[object], reader: Reader, copy: bool) -> Iterator[Item]:
    """Work items for arrays, which are numbered unless they come as (name, array) pairs."""
    names: set[str] = set()
    for number, given in enumerate(images):
        name = f"{number:06}"
        if isinstance(given, tuple) and len(given) == 2 and isinstance(given[0], str):
            path, given = PurePath(given[0]), given[1]
            name = path.as_posix()
            if path.anchor or not path.parts or any(part[0] == "." for part in path.parts):
                raise ValueError(f"an image's name must be a relative, visible path, not {name!r}")
        if name in names:
            raise ValueError(f"two images are named {name!r}; give each a name of its own")
        names.add(name)
        yield array_item(name, given, reader, copy)


def check_not_one_image(images: Any) -> None:
    """Raise `TypeError` if a single image is given in place of a collection."""
    axes = getattr(images, "ndim", None)
    if axes is not None and (axes < 3 or (axes == 3 and images.shape[2] <= 4)):
        raise TypeError("images must be a list of arrays or of file paths, not a single one")


class Inputs(NamedTuple):
    """The work items of a collection."""

    items: Iterator[Item]
    total: int | None  # None for an iterator of arrays
    errors: list[OSError]  # folders that could not be listed
    skipped: list[str]  # files in the folders that are not images, or are results


def gather_inputs(images: Any, reader: Reader, with_labels: bool = False) -> Inputs:
    """The work items for paths, arrays, or a mapping of names to arrays.

    Paths are listed at once, to be named. Arrays are drawn only as the workers need them.
    """
    if not isinstance(images, Found):
        if isinstance(images, str | os.PathLike):
            os.stat(images)
            images = [images]
        if getattr(getattr(images, "dtype", None), "kind", "") not in ("O", "U"):  # not paths
            check_not_one_image(images)
        count = len(images) if isinstance(images, Sized) else None
        if isinstance(images, Mapping):
            images = ((str(name), image) for name, image in images.items())
        rest = iter(images)
        if not (first := list(itertools.islice(rest, 1))):
            raise ValueError("images is empty")
        images = itertools.chain(first, rest)
        if not isinstance(first[0], str | os.PathLike):
            # An iterator may fill one buffer again and again.
            return Inputs(_array_items(images, reader, copy=count is None), count, [], [])
        images = find_images(list(images), with_labels)
    if not images.images:
        raise ValueError(
            "found no images; a search leaves out hidden files, other types and smalti's results, "
            "so list any such file by its own path"
        )
    items = (Item(name, path) for name, path in images.images.items())
    return Inputs(items, len(images.images), images.errors, images.skipped)
