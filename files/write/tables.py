"""Encodes columns as a CSV file that a spreadsheet and pandas both open as it is."""

import codecs
import csv
import io
import unicodedata
from collections.abc import Mapping

import numpy as np

TABLE_SUFFIX = ".csv"
MAX_NAME_LENGTH = 100
_CELLS_PER_CHUNK = 1 << 18
_CONTROL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")


def clean_name(name: str) -> str:
    """A name from a file, on one line and without what would start a new cell in a spreadsheet.

    Quoting is not enough: where the separator is a semicolon or a tab, the quotes are not seen.
    """
    text = "".join(" " if unicodedata.category(c) in _CONTROL_CATEGORIES else c for c in name)
    return " ".join(text.replace(";", ",").split())[:MAX_NAME_LENGTH]


def encode_csv(columns: Mapping[str, np.ndarray]) -> bytes:
    """A header and a line for each row, in UTF-8. Numbers are written with every digit."""
    content, rows = io.BytesIO(), len(next(iter(columns.values())))
    text = io.TextIOWrapper(content, "utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    step = max(_CELLS_PER_CHUNK // len(columns), 1)
    for start in range(0, rows, step):
        chunk = (column[start : start + step].tolist() for column in columns.values())
        writer.writerows(zip(*chunk, strict=True))
    text.flush()
    encoded = content.getvalue()
    # Without a byte order mark, Excel decodes the file in the system's code page.
    return encoded if encoded.isascii() else codecs.BOM_UTF8 + encoded
