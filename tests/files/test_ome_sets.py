"""OME-TIFFs whose metadata or planes lie in other files."""

import numpy as np
import pytest
import tifffile

import smalti

PLANES = np.random.default_rng(0).integers(1, 4096, (6, 16, 20), np.uint16)
NAMESPACE = 'xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"'


def ome(uuid, content):
    own = f'UUID="urn:uuid:{uuid}"' if uuid else ""
    return f'<?xml version="1.0"?><OME {NAMESPACE} {own}>{content}</OME>'


def image(places, channels=2, tag="UUID"):
    """An image whose planes lie at these (name, UUID, page), with the channels running fastest."""
    data = "".join(
        f'<TiffData FirstC="{at % channels}" FirstT="{at // channels}" IFD="{page}" PlaneCount="1">'
        f'<{tag} FileName="{name}">urn:uuid:{uuid}</{tag}></TiffData>'
        for at, (name, uuid, page) in enumerate(places)
    )
    names = "".join(f'<Channel Name="{name}"/>' for name in ("DAPI", "GFP")[:channels])
    return (
        '<Image><Pixels DimensionOrder="XYCTZ" Type="uint16" SizeX="20" SizeY="16" SizeZ="1" '
        f'SizeC="{channels}" SizeT="{len(places) // channels}" PhysicalSizeX="0.5" '
        f'PhysicalSizeY="0.25">{names}{data}</Pixels></Image>'
    )


def save(path, planes, xml=None):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, planes, description=xml, metadata=None, photometric="minisblack")
    return path


@pytest.mark.parametrize("tag", ["UUID", "OtherUUID"])
@pytest.mark.parametrize("name", ["{}/private.tif", "../private.tif", "..\\private.tif"])
@pytest.mark.parametrize("has_own_plane", [True, False])
def test_a_file_outside_the_folder_is_refused(tmp_path, name, tag, has_own_plane):
    save(tmp_path / "private.tif", PLANES[1], ome("b", ""))
    other = (name.format(tmp_path), "b", 0)
    places = [("a.ome.tif", "a", 0) if has_own_plane else other, other]
    path = save(tmp_path / "in/a.ome.tif", PLANES[0], ome("a", image(places, tag=tag)))
    with pytest.raises(ValueError, match=r"private\.tif, which is not a path within its folder"):
        smalti.read_image(path)
    report = smalti.process_collection(path, tmp_path / "out", max_bytes=1000)
    assert "private.tif" in report.errors["a.ome.tif"]


@pytest.mark.parametrize("xml", [None, ome("c", ""), ome(None, "")])
def test_a_file_of_another_set_is_refused(tmp_path, xml):
    save(tmp_path / "b.tif", PLANES[1], xml)
    places = [("a.ome.tif", "a", 0), ("b.tif", "b", 0)]
    path = save(tmp_path / "a.ome.tif", PLANES[0], ome("a", image(places)))
    with pytest.raises(ValueError, match=r"b\.tif, which does not have the UUID"):
        smalti.read_image(path)


@pytest.mark.parametrize(
    ("uuid", "name"), [("a", "old.ome.tif"), ("a", "D:\\scope\\old.ome.tif"), (None, "old.ome.tif")]
)
def test_a_renamed_file_is_read(tmp_path, uuid, name):
    xml = ome(uuid, image([(name, "a", 0), (name, "a", 1)]))
    save(tmp_path / "old.ome.tif", PLANES[2:4], xml)
    picture = smalti.read_image(save(tmp_path / "new.ome.tif", PLANES[:2], xml))
    np.testing.assert_array_equal(picture.pixels, np.dstack(PLANES[:2]))


def test_a_set_whose_files_have_no_uuid_at_the_root(tmp_path):
    """As Micro-Manager writes them."""
    xml = ome(None, image([("a.ome.tif", "a", 0), ("sub/b.ome.tif", "b", 0)]))
    save(tmp_path / "sub/b.ome.tif", PLANES[1], xml)
    picture = smalti.read_image(save(tmp_path / "a.ome.tif", PLANES[0], xml))
    np.testing.assert_array_equal(picture.pixels, np.dstack(PLANES[:2]))


def pointing_to(name, uuid, own):
    return ome(own, f'<BinaryOnly MetadataFile="{name}" UUID="urn:uuid:{uuid}"/>')


@pytest.mark.parametrize("layout", ["one file", "a file for each channel", "a master file"])
def test_metadata_in_another_file(tmp_path, layout):
    if layout == "one file":
        files, places = {"a": PLANES}, [("a.ome.tif", "a", page) for page in range(6)]
    else:
        files = {"a": PLANES[::2], "b": PLANES[1::2]}
        places = [(f"{name}.ome.tif", name, page) for page in range(3) for name in "ab"]
    master = ("b.ome.tif", "b") if layout == "a master file" else ("set.companion.ome", "set")
    xml = ome(master[1], image(places))
    (tmp_path / master[0]).write_text(xml)
    for name, planes in files.items():
        own = xml if name == master[1] else pointing_to(*master, name)
        save(tmp_path / f"{name}.ome.tif", planes, own)
    for name in files:
        picture = smalti.read_image(tmp_path / f"{name}.ome.tif")
        expected = np.moveaxis(PLANES.reshape(3, 2, 16, 20), 1, -1)
        np.testing.assert_array_equal(picture.pixels, expected)
        assert picture.is_time_series and picture.band_names == ("DAPI", "GFP")
        assert (picture.spacing, picture.unit) == ((0.25, 0.5), "µm")


def test_the_companion_is_part_of_the_input(tmp_path):
    path = save(tmp_path / "a.ome.tif", PLANES, pointing_to("a.companion.ome", "set", "a"))
    companion, places = tmp_path / "a.companion.ome", [(path.name, "a", n) for n in range(6)]
    with pytest.raises(ValueError, match=r"lacks a\.companion\.ome"):
        smalti.read_image(path)
    companion.write_text(ome("another", image([(path.name, "b", 0)], 1)))
    with pytest.raises(ValueError, match=r"a\.companion\.ome, which does not have the UUID"):
        smalti.read_image(path)
    with pytest.raises(ValueError, match="name one of the set's TIFF files"):
        smalti.read_image(companion)
    for channels, written in ((2, 1), (2, 0), (1, 1)):
        companion.write_text(ome("set", image(places, channels)))
        report = smalti.process_collection(path, tmp_path / "out", job="superpixels")
        assert report.written == written
        assert len(smalti.read_labels(tmp_path / "out/a.ome.tif.superpixels.tif")) == 6 // channels


def test_a_companion_outside_the_folder_is_refused(tmp_path):
    (tmp_path / "a.companion.ome").write_text(ome("set", image([("a.ome.tif", "a", 0)], 1)))
    path = save(tmp_path / "in/a.ome.tif", PLANES[0], pointing_to("../a.companion.ome", "set", "a"))
    with pytest.raises(ValueError, match="not a path within its folder"):
        smalti.read_image(path)
