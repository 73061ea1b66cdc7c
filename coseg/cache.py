"""Where a run into a folder keeps its images' records.

An output folder may be shared, so what lasts in it holds no picture: an image's colors lie in the
run's temporary folder, and are measured again by a later run that needs them.
"""

import json
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..files import bundles
from ..files.atomic import atomic_write
from ..files.output_directory import STATE, OutputDirectory
from ..jobs.inputs import is_as_recorded
from ..jobs.keys import stamp_of
from .records import COLOR_KEYS, Record, measure_colors

_FOLDER, _ORIGIN = f"{STATE}/cache", "origin"


class RecordCache(NamedTuple):
    """The records of an output folder under the options' `key`, by their images' hashes."""

    directory: OutputDirectory
    key: str

    def name(self, sha256: str) -> str:
        """The name in the output folder of the part of a record that lasts."""
        stamp = stamp_of(self.key, sha256)
        return f"{_FOLDER}/{stamp[:2]}/{stamp[2:]}"

    def _path(self, sha256: str) -> str:
        return self.directory.path(self.name(sha256))

    def _colors_path(self, sha256: str) -> str:
        return os.path.join(self.directory.temp_dir, f"{sha256}.colors")

    def has_features(self, sha256: str) -> bool:
        return bundles.is_whole(self._path(sha256))

    def has_colors(self, sha256: str) -> bool:
        return os.path.exists(self._colors_path(sha256))

    def put_features(
        self, sha256: str, record: Record, path: str | None, stat: list[int] | None
    ) -> None:
        """Keep a record less its colors, with the path and status of its file if it has one."""
        lasting = {key: array for key, array in record.items() if key not in COLOR_KEYS}
        lasting[_ORIGIN] = np.frombuffer(json.dumps([path, stat]).encode(), np.uint8)
        self.directory.put(self.name(sha256), [bundles.pack(lasting)], lambda _: True)

    def put_colors(self, sha256: str, rgb: np.ndarray) -> None:
        """Measure the colors of a described image's working copy, for the rest of this run."""
        colors = measure_colors(self.features(sha256), rgb)
        with atomic_write(
            self._colors_path(sha256), lambda _: True, self.directory.temp_dir
        ) as file:
            file.write(bundles.pack(colors))

    def features(self, sha256: str) -> Record:
        return bundles.load(self._path(sha256))

    def colors(self, sha256: str) -> Record:
        return bundles.load(self._colors_path(sha256))

    def load(self, sha256: str) -> Record:
        """A whole record, whose colors this run has measured."""
        return self.features(sha256) | self.colors(sha256)

    def prune(self, hashes: list[str]) -> None:
        """Remove every record but those of these images, and of files that are still unchanged."""
        current = {Path(self._path(sha256)) for sha256 in hashes}
        for path in Path(self.directory.path(_FOLDER)).glob("*/*"):
            if path not in current and not _is_of_existing_file(path):
                path.unlink()


def _is_of_existing_file(record_path: Path) -> bool:
    if not bundles.is_whole(str(record_path)):
        return False
    record = bundles.load(str(record_path))
    if _ORIGIN not in record:  # from a version that kept a picture in it
        return False
    path, stat = json.loads(record[_ORIGIN].tobytes())
    return path is not None and is_as_recorded(path, stat)
