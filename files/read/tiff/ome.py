"""Opens a TIFF with the other files of its set, each of which is checked before it is decoded.

tifffile follows any path in OME-XML. So it is given XML that names only the checked files.
"""

import io
import os
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tifffile import TiffFile, TiffFileError, read_ndtiff_index

COMPANION_SUFFIX = ".companion.ome"
_NAMES_SHOWN = 3


def _check_inside(name: str) -> None:
    path = PureWindowsPath(name)  # it knows both separators, and drives
    if path.anchor or ".." in path.parts:
        raise ValueError(
            f"its metadata names {name}, which is not a path within its folder; "
            "put the set's files in one folder, and name them there without a path"
        )


def _paths_in(folder: str, names: Iterable[str]) -> dict[str, str]:
    """The path of each named file of a set. All must be there."""
    paths = {name: os.path.join(folder, name) for name in sorted(names)}
    for name in paths:
        _check_inside(name)
    if missing := [name for name, path in paths.items() if not os.path.isfile(path)]:
        listed = ", ".join(missing[:_NAMES_SHOWN])
        if len(missing) > _NAMES_SHOWN:
            listed += f" and {len(missing) - _NAMES_SHOWN} more"
        raise ValueError(
            f"it is part of a set that lacks {listed}; put the set's files in one folder"
        )
    return paths


def _of_another_set(path: str) -> ValueError:
    return ValueError(
        f"its metadata names {os.path.basename(path)}, which does not have the UUID that is "
        "given there; put the set's own file in its place"
    )


def _read_xml(path: str) -> bytes:
    """The OME-XML of a companion file or a TIFF; empty if it has none."""
    if path.lower().endswith((".ome", ".xml")):
        return Path(path).read_bytes()
    try:
        with TiffFile(path) as file:
            return (file.ome_metadata or "").encode()
    except TiffFileError:
        return b""


def _check_uuid(path: str, uuid: str) -> None:
    """Raise `ValueError` unless the file is the OME-TIFF with that UUID."""
    xml = _read_xml(path)
    try:
        _, root = next(ElementTree.iterparse(io.BytesIO(xml), ["start"]))
    except ElementTree.ParseError:
        raise _of_another_set(path) from None
    if own := root.get("UUID"):
        is_same = own == uuid or not uuid
    else:  # Micro-Manager's files state their UUIDs only where they list the planes
        is_same = uuid.encode() in xml or b"BinaryOnly" in xml
    if not is_same:
        raise _of_another_set(path)


def _read_companion(path: str, stated: str | None, own: str | None) -> Element:
    """A set's XML, which must have the `stated` UUID, or list planes under the file's `own`."""
    try:
        root = ElementTree.fromstring(_read_xml(path))
    except ElementTree.ParseError as error:
        raise ValueError(
            f"its metadata in {os.path.basename(path)} is damaged ({error}); restore that file"
        ) from error
    is_listed = any(each.text == own for each in _references(root))
    if stated and root.get("UUID", stated) != stated and not is_listed:
        raise _of_another_set(path)
    return root


def _references(element: Element) -> list[Element]:
    """The elements below this one that tifffile takes for references to files."""
    return [each for each in element.iter() if each.tag.endswith("UUID")]


def _name(reference: Element) -> str:
    return reference.get("FileName") or reference.text or "a file with no name"


def _own_references(root: Element, uuid: str | None, file: TiffFile) -> set[Element]:
    """The references to the open file: by its UUID, or else by its name."""
    references = _references(root)
    own = {each for each in references if uuid and each.text == uuid}
    return own or {each for each in references if _name(each).lower() == file.filename.lower()}


def _is_renamed(root: Element, folder: str) -> bool:
    """Whether a file's own XML has all its planes in one file, under a name that it had before."""
    names = set(map(_name, _references(root)))
    if len(names) != 1:
        return False
    _check_inside(name := names.pop())
    return not root.get("UUID") or not os.path.exists(os.path.join(folder, name))


def _keep_own_images(root: Element, own: set[Element]) -> None:
    """Remove the images that lie wholly in other files, as other wells do, unless all do."""
    images = root.findall("{*}Image")
    others = {each for each in images if (found := _references(each)) and own.isdisjoint(found)}
    if len(others) < len(images):
        root[:] = [each for each in root if each not in others]


def _resolve_ome(file: TiffFile) -> tuple[str | None, list[str]]:
    """Checked XML for the file's images, if it is part of a set, and the other files' paths."""
    try:
        root = ElementTree.fromstring(file.ome_metadata or "<none/>")
    except ElementTree.ParseError:  # tifffile then reads the pages as they are
        return None, []
    folder, uuid = file.filehandle.dirname, root.get("UUID")
    pointer, metadata_files = root.find("{*}BinaryOnly"), []
    if pointer is not None:
        metadata_files = list(_paths_in(folder, [pointer.get("MetadataFile", "")]).values())
        root = _read_companion(metadata_files[0], pointer.get("UUID"), uuid)
    elif all(uuid and each.text == uuid for each in _references(root)):
        return None, []

    own = _own_references(root, uuid, file)
    if not own and pointer is None and _is_renamed(root, folder):
        own = set(_references(root))
    _keep_own_images(root, own)
    others = [each for each in _references(root) if each not in own]
    paths = _paths_in(folder, set(map(_name, others)))
    for name, given in sorted({(_name(each), each.text or "") for each in others}):
        _check_uuid(paths[name], given)

    # tifffile keeps its open files by UUID, and takes the root's for the file that it was given.
    root.set("UUID", "/")
    for reference in own:
        reference.text = "/"
    for reference in others:
        reference.text = _name(reference)
    return ElementTree.tostring(root, "unicode"), [*metadata_files, *paths.values()]


def open_tiff(path: Path) -> tuple[TiffFile, tuple[str, ...]]:
    """The open file, and the paths of the others that its images are read from."""
    with TiffFile(path) as file:
        xml, others = _resolve_ome(file)
        if file.is_ndtiff:  # Micro-Manager's other format, whose index names its files
            index = os.path.join(file.filehandle.dirname, "NDTiff.index")
            names = {entry[1] for entry in read_ndtiff_index(index)} - {file.filename}
            others += [index, *_paths_in(file.filehandle.dirname, names).values()]
    # As OME and not as Micro-Manager's stack, each position is its own image.
    if xml is None:
        return TiffFile(path, is_mmstack=False), tuple(others)
    return TiffFile(path, omexml=xml, is_mmstack=False, is_shaped=False), tuple(others)
