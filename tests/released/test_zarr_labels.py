"""NGFF 0.4 labels that version 0.2.0 compressed with zlib open whole, and count as unedited."""

import zipfile
import zlib
from pathlib import Path

import smalti


def test_zlib_labels_open_and_are_replaced(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("0.2.0") / "zarr_labels.zip") as archive:
        archive.extractall(tmp_path)
    saved = tmp_path / "out/a.zarr.superpixels.zarr"
    labels = smalti.read_labels(saved)
    assert (labels.shape, zlib.crc32(labels.tobytes())) == ((32, 32), 994560904)
    assert (smalti.read_labels(saved, start_label=1) == labels + 1).all()
    report = smalti.process_collection(
        tmp_path / "a.zarr", tmp_path / "out", job="superpixels", n_segments=50
    )
    assert (report.written, report.errors, report.edited) == (1, {}, set())
    assert smalti.read_labels(saved, start_label=0).max() > labels.max()
