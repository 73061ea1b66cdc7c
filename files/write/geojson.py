"""Writes geometries as the GeoJSON that QuPath imports. This module needs the geo extra."""

import json
import math
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import shapely

from ..geopackage import Features

GEOJSON_VERSION = 1
_ROWS_PER_CHUNK = 1024


def _to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _feature(geometry: str, row: dict[str, Any], stamp: str) -> str:
    """QuPath takes only numbers as measurements, only a UUID as an id, and time as a `plane`."""
    texts = {name: value for name, value in row.items() if isinstance(value, str)}
    numbers = {name: v for name, v in row.items() if name not in texts and math.isfinite(v)}
    label, time = row["label"], row.get("time", 0)
    properties = {
        "objectType": "detection",
        "name": str(label),
        "label": label,
        "measurements": numbers,
        "metadata": texts,
    }
    if time:
        geometry = (
            f'{geometry.removesuffix("}")},"plane":{_to_json({"c": -1, "z": 0, "t": time})}}}'
        )
    name = uuid.uuid5(uuid.NAMESPACE_OID, f"{stamp}/{time}/{label}")
    return (
        f'{{"type":"Feature","id":"{name}","geometry":{geometry},'
        f'"properties":{_to_json(properties)}}}'
    )


def _features(batches: Iterable[Features], stamp: str) -> Iterator[str]:
    for geometries, columns in batches:
        for start in range(0, len(geometries), _ROWS_PER_CHUNK):
            chunk = slice(start, start + _ROWS_PER_CHUNK)
            rows = zip(*(column[chunk].tolist() for column in columns.values()), strict=True)
            for geometry, row in zip(shapely.to_geojson(geometries[chunk]), rows, strict=True):
                yield _feature(geometry, dict(zip(columns, row, strict=True)), stamp)


def write_geojson(path: str, batches: Iterable[Features], stamp: str) -> None:
    """Write a feature on each line. The stamp comes before any text from the image's file."""
    head = {"type": "FeatureCollection", "smalti_geojson": GEOJSON_VERSION, "smalti_stamp": stamp}
    with open(path, "w", encoding="ascii", newline="\n") as file:
        file.write(_to_json(head).removesuffix("}") + ',"features":[')
        separator = "\n"
        for feature in _features(batches, stamp):
            file.write(separator + feature)
            separator = ",\n"
        file.write("\n]}\n")
