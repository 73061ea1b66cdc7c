"""A `Picture` gives every function the result that the commands give for its file."""

import numpy as np
import pandas
import pytest
import tifffile
from PIL import Image

import smalti
from smalti.cli.main import app
from tests.checks import ball
from tests.folders import manifest


def save(kind, photo, folder):
    small = photo[:96, 100:220]
    if kind == "transparent":
        alpha = ball(small.shape[:2], 45) * np.uint8(255)
        Image.fromarray(np.dstack([small, alpha])).save(path := folder / "a.png")
        return path
    planes = np.stack([np.roll(small[..., 1], 7 * number, 1) for number in range(6)])
    pixels, axes = {
        "stain": (planes[0], "YX"),
        "volume": (planes, "ZYX"),
        "series": (planes, "TYX"),
        "series of volumes": (planes.reshape(2, 3, 96, 120), "TZYX"),
    }[kind]
    metadata = {"axes": axes, "spacing": 2.0, "unit": "um"}
    tifffile.imwrite(
        path := folder / "a.tif", pixels, imagej=True, resolution=(2, 2), metadata=metadata
    )
    return path


KINDS = "transparent", "stain", "volume", "series", "series of volumes"


@pytest.mark.parametrize("kind", KINDS)
def test_labels_graph_and_table_are_the_command_s(photo, tmp_path, kind):
    path, out = save(kind, photo, tmp_path), tmp_path / "out"
    picture = smalti.read_image(path)
    smalti.process_collection(path, out, job="superpixels", n_segments=40)
    smalti.process_collection(path, out, graphs=True, table=True)
    stem = f"{out}/{path.name}"
    superpixels = smalti.read_labels(f"{stem}.superpixels.tif")
    np.testing.assert_array_equal(smalti.slic(picture, 40), superpixels, strict=True)
    labels = smalti.read_labels(f"{stem}.segments.tif")
    np.testing.assert_array_equal(smalti.segment(picture), labels, strict=True)
    tree = smalti.hierarchy(picture)
    np.testing.assert_array_equal(tree.cut(), labels, strict=True)

    expected_type = "photograph" if kind == "transparent" else "measurement"
    assert tree.image_type == expected_type
    assert [line["image_type"] for line in manifest(out)] == [expected_type] * 2

    graph = smalti.region_graph(labels, picture)
    for name, rows in vars(smalti.read_graph(f"{stem}.segments.graph.npz")).items():
        np.testing.assert_allclose(getattr(graph, name), rows)
    table, saved = smalti.region_table(labels, picture), pandas.read_csv(f"{stem}.segments.csv")
    pandas.testing.assert_frame_equal(pandas.DataFrame(table), saved, check_dtype=False, atol=1e-5)
    means = smalti.reduce_regions(labels, picture)
    np.testing.assert_allclose(means.reshape(graph.mean.shape), graph.mean)


@pytest.mark.parametrize("draw", ["mosaic", "boundaries", "graph", "segmentation"])
def test_drawings_take_a_picture(photo, draw):
    labels, function = smalti.slic(photo, 30), getattr(smalti, f"draw_{draw}")
    np.testing.assert_array_equal(function(smalti.Picture(photo), labels), function(photo, labels))


def test_image_type_overrides_the_file_and_the_pixels(photo, tmp_path):
    path = save("stain", photo, tmp_path)
    picture = smalti.read_image(path)
    pixels = picture.pixels
    assert smalti.hierarchy(pixels).image_type == "photograph"
    as_measurement = smalti.segment(pixels, image_type="measurement")
    np.testing.assert_array_equal(as_measurement, smalti.segment(picture))
    assert (as_measurement != smalti.segment(pixels)).any()

    words = ["segment", str(path), "-o", str(tmp_path / "out"), "--image-type", "photograph"]
    assert app([*words, "--threads"], standalone_mode=False) == 0
    labels = smalti.read_labels(tmp_path / "out/a.tif.segments.tif")
    np.testing.assert_array_equal(labels, smalti.segment(pixels))
    assert manifest(tmp_path / "out")[0]["image_type"] == "photograph"


def test_contradictions_are_refused(photo):
    with pytest.raises(ValueError, match="image_type"):
        smalti.slic(photo, image_type="photo")
    with pytest.raises(ValueError, match="convert2lab is for photographs"):
        smalti.slic(photo, image_type="measurement", convert2lab=True)
    with pytest.raises(ValueError, match="channels last"):
        smalti.slic(smalti.Picture(photo), channel_axis=0)
