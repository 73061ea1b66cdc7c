"""A file that an input's results depend on besides the input, such as its mask."""

import sys
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any

from ..files.manifest import Entry
from ..files.picture import Pages, Picture
from ..files.read.image_file import ImageFile, Opener
from ..files.read.images import reading
from ..files.read.windows import WindowedImage, open_windowed
from .inputs import Item, Source

LABELS = "labels"  # the role of labels to measure, such as a primary result that was edited


class SideFile:
    """A file or a store with its `role` for an item, and its status from before it is read."""

    def __init__(
        self, item: Item, role: str, path: str, opener: Opener, pages: Pages | None
    ) -> None:
        self.path = Path(path)
        self._opener = opener
        self._pages = pages
        previous = None
        if item.previous and (recorded := (item.previous.side_files or {}).get(role)):
            previous = Entry(role, item.name, recorded["input"], [])
            previous = previous._replace(sha256=recorded["sha256"], stat=recorded["stat"])
        self.source = Source(Item(item.name, path, previous=previous), pages)

    @cached_property
    def sha256(self) -> str:
        if known := self.source.known_sha256():
            return known
        with self.open() as image:
            return self.source.identify(image.files)

    def record(self) -> dict[str, Any]:
        """What the manifest keeps, so that an unchanged file is not read again."""
        return {"input": str(self.path), "sha256": self.sha256, "stat": self.source.stat}

    def open(self, max_pixels: int = sys.maxsize) -> AbstractContextManager[ImageFile]:
        return self._opener(self.path, max_pixels, self._pages)

    def open_windowed(self, max_pixels: int) -> WindowedImage | None:
        return open_windowed(self.path, max_pixels, self._pages, self._opener)

    def read(self) -> Picture:
        """The whole file. Raises `ValueError` if it has changed since it was hashed."""
        with self.open() as image, reading(self.path):
            picture = image.read()
        self.source.check_content(self.sha256)
        return picture
