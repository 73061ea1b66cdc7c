"""Recognizes the scientific image formats that smalti cannot read, and says how to convert each."""

import os
from typing import NamedTuple

from .tiff.ome import COMPANION_SUFFIX


class _Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...]
    offset: int  # of the signature
    remedy: str


_BIO_FORMATS = "convert it to OME-TIFF with Bio-Formats' bfconvert, or with Fiji"
_DICOM = _Format(
    "DICOM",
    (".dcm", ".dicom", ".ima"),
    (b"DICM",),
    128,
    f"{_BIO_FORMATS}, or load it with pydicom and pass the array",
)
_FORMATS = (
    _Format("Zeiss CZI", (".czi",), (b"ZISRAWFILE",), 0, _BIO_FORMATS),
    _Format("Nikon ND2", (".nd2",), (b"\xda\xce\xbe\x0a",), 0, _BIO_FORMATS),
    _Format("Leica LIF", (".lif",), (), 0, _BIO_FORMATS),
    _Format("Imaris", (".ims",), (), 0, _BIO_FORMATS),
    _Format("MRC", (".mrc",), (b"MAP ",), 208, _BIO_FORMATS),
    _DICOM,
    _Format(
        "NIfTI",
        (".nii", ".nii.gz"),
        (b"n+1\0",),
        344,
        "convert it to TIFF with Fiji, or load it with nibabel and pass the array and its spacing",
    ),
    _Format(
        "NetCDF",
        (".nc", ".nc4", ".cdf"),
        (b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        0,
        "convert it to Zarr with xarray's to_zarr, or to GeoTIFF with gdal_translate",
    ),
    _Format(
        "HDF5",
        (),  # in a folder, most such files hold no image
        (b"\x89HDF",),
        0,
        "convert it to Zarr, or load it with h5py and pass the array",
    ),
)
_SUFFIXES = tuple(suffix for each in _FORMATS for suffix in each.suffixes)


def _has_signature(path: str, candidate: _Format) -> bool:
    with open(path, "rb") as file:
        file.seek(candidate.offset)
        return file.read(16).startswith(candidate.signatures)


def is_other_format(path: str) -> bool:
    """Whether a file in a folder is an image in one of these formats."""
    if path.lower().endswith(_SUFFIXES):
        return True
    # A DICOM file is often named by a number or a UID alone.
    suffix = os.path.splitext(path)[1][1:]
    if (suffix and not suffix.isdigit()) or not os.path.isfile(path):
        return False
    return os.access(path, os.R_OK) and _has_signature(path, _DICOM)


def explain_format(path: str) -> str | None:
    """What a file that no decoder took is, and how to get it read; None if that is not known."""
    if path.lower().endswith(COMPANION_SUFFIX):
        return "it holds only the metadata of an OME-TIFF set; name one of the set's TIFF files"
    named = [each for each in _FORMATS if path.lower().endswith(each.suffixes)]
    if found := named or [each for each in _FORMATS if _has_signature(path, each)]:
        return f"it is in the {found[0].name} format, which smalti does not read; {found[0].remedy}"
    return None
