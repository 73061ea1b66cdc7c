"""Formats that smalti does not read are named, with a way to convert them."""

import gzip

import pytest

import smalti
from tests.folders import save

NIFTI = (348).to_bytes(4, "little") + bytes(340) + b"n+1\0"
FILES = {
    "a.czi": (b"ZISRAWFILE" + bytes(500), "CZI.*bfconvert"),
    "a.DCM": (bytes(128) + b"DICM", "DICOM.*pydicom"),
    "IM0001": (bytes(128) + b"DICM", "DICOM"),
    "1.2.840.113619.2": (bytes(128) + b"DICM", "DICOM"),
    "classic.nc": (b"CDF\x01" + bytes(500), "NetCDF.*to_zarr"),
    "a.nc": (b"\x89HDF\r\n\x1a\n" + bytes(500), "NetCDF"),
    "a.nii": (NIFTI, "NIfTI.*nibabel"),
    "a.nii.gz": (gzip.compress(NIFTI), "NIfTI"),
    "misnamed.tif": (b"ZISRAWFILE" + bytes(500), "CZI"),
}


@pytest.mark.parametrize("name", FILES)
def test_the_format_is_named(tmp_path, name):
    content, message = FILES[name]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        smalti.read_image(tmp_path / name)


def test_each_fails_by_name_in_a_folder(tmp_path, photo):
    save(photo, tmp_path / "in/photo.png")
    (tmp_path / "in/README").write_text("notes")
    for name, (content, _) in FILES.items():
        (tmp_path / "in" / name).write_bytes(content)
    report = smalti.process_collection(tmp_path / "in", tmp_path / "out", job="superpixels")
    assert report.written == 1 and report.errors.keys() == FILES.keys()
    assert all("which smalti does not read" in error for error in report.errors.values())
