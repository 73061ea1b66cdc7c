"""Zarr stores whose metadata leaves something unsaid, and labels that other readers can open."""

import gzip
import json

import numpy as np
import pytest
import skimage.data
import zarr

import smalti

BANDS = np.moveaxis(skimage.data.coffee()[100:140, 200:250], -1, 0)


def write_ome(path, values, multiscale, **layout):
    attributes = {"multiscales": [multiscale | {"datasets": [{"path": "0"}]}]}
    group = zarr.create_group(path, zarr_format=2, attributes=attributes)
    group.create_array("0", data=values, **layout)
    return path


def label(path):
    assert not smalti.process_collection(path, path.parent / "out", job="superpixels").errors
    return path.parent / "out" / f"{path.name}.superpixels.zarr"


@pytest.mark.parametrize("first", [{"name": "stain"}, {"name": "m", "type": None}])
def test_an_axis_with_no_type_holds_bands(tmp_path, first):
    axes = [first, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    path = write_ome(tmp_path / "a.zarr", BANDS, {"version": "0.4", "axes": axes})
    np.testing.assert_array_equal(smalti.read_image(path).pixels, np.dstack(BANDS))


@pytest.mark.parametrize(
    ("names", "expected"), [("xy", "xy"), ("xyz", "xyz"), ("xyc", "xy"), ("xyt", "txy")]
)
def test_labels_have_the_input_s_axes(tmp_path, names, expected):
    values = BANDS.T if len(names) == 3 else BANDS[0].T
    zarr.create_array(tmp_path / "a.zarr", data=values, dimension_names=list(names))
    labels = zarr.open_group(label(tmp_path / "a.zarr"), mode="r")
    axes = labels.attrs["ome"]["multiscales"][0]["axes"]
    assert [axis["name"] for axis in axes] == list(expected)
    assert labels["0"].metadata.dimension_names == tuple(expected)
    assert labels["0"].shape == tuple(values.shape[names.index(name)] for name in expected)


@pytest.mark.parametrize(("actual", "stated"), [("/", None), ("/", "."), (".", None), (".", "/")])
def test_chunks_are_found_whatever_separator_is_stated(tmp_path, actual, stated):
    encoding = {"name": "v2", "separator": actual}
    path = write_ome(
        tmp_path / "a.zarr", BANDS[None, :, None], {"version": "0.2"}, chunk_key_encoding=encoding
    )
    metadata = json.loads((path / "0/.zarray").read_text())
    del metadata["dimension_separator"]
    if stated:
        metadata["dimension_separator"] = stated
    (path / "0/.zarray").write_text(json.dumps(metadata))
    np.testing.assert_array_equal(smalti.read_image(path).pixels, np.dstack(BANDS))


def test_ngff_0_4_labels_are_gzip_with_no_time_in_them(tmp_path):
    saved = label(write_ome(tmp_path / "a.zarr", BANDS[0], {"version": "0.4", "axes": ["y", "x"]}))
    assert json.loads((saved / "0/.zarray").read_text())["compressor"]["id"] == "gzip"
    chunk = (saved / "0/0/0").read_bytes()
    assert gzip.decompress(chunk) == smalti.read_labels(saved).astype("<i4").tobytes()
    assert chunk[4:8] == bytes(4)
