"""Writes meshes and point clouds as binary glTF, OBJ, PLY or STL."""

import io
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ...core.optional import import_optional
from ...files.ledger.edits import STAMP, check_replaceable, write_stamped
from ...files.marks import SOFTWARE
from ...files.write.saving import to_bytes

trimesh = import_optional("trimesh", "capture", "writing a mesh")

_PLY_MARK = f"comment {SOFTWARE}\n".encode()
_PLY_STAMP = f"comment smalti_stamp {STAMP}\n".encode()
_UNLIT = "KHR_materials_unlit"
_MAX_HEADER = 1 << 16
_STAMP_NOTE = f"{SOFTWARE} {STAMP}"
_STL_HEADER = 80
_JPEG_QUALITY = 92
_CLAMP_TO_EDGE = 33071
_ANY_NAME = "surrogateescape"  # a file's name need not be UTF-8

SUFFIXES = ".glb", ".obj", ".ply", ".stl"
TEXTURED_SUFFIXES = ".glb", ".obj"


class Model(NamedTuple):
    """What a file gets, with y up. The parts are those of a `Mesh`."""

    vertices: np.ndarray
    colors: np.ndarray
    faces: np.ndarray | None = None  # none in a point cloud
    uv: np.ndarray | None = None
    texture: np.ndarray | None = None


def _has_mark(path: Path) -> bool:
    """Whether the model names smalti, and no other program, as its writer."""
    try:
        with path.open("rb") as stream:
            head = stream.read(_MAX_HEADER)
        if head.startswith(b"ply"):
            lines = head.partition(b"end_header")[0].splitlines(keepends=True)
            return [line for line in lines if line.startswith(b"comment")] == [_PLY_MARK]
        tree = json.loads(head[20 : 20 + int.from_bytes(head[12:16], "little")])
        return tree["asset"]["generator"] == SOFTWARE
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _obj_companions(path: Path) -> list[Path]:
    """An OBJ file's material and texture. A reader would split their names at white space."""
    stem = re.sub(r"[\s#]", "_", path.stem)
    return [path.with_name(f"{stem}.mtl"), path.with_name(f"{stem}_texture.jpg")]


def check_mesh_path(path: Path, points: bool = False) -> None:
    """Raise unless a mesh, or a point cloud, may be written there."""
    suffix = path.suffix.lower()
    if points and suffix not in (".glb", ".ply"):
        raise ValueError(f"a point cloud's file must end in .glb or .ply, not {path}")
    if suffix not in SUFFIXES:
        raise ValueError(f"a model's file must end in .glb, .obj, .ply or .stl, not {path}")
    for written in [path, *(_obj_companions(path) if suffix == ".obj" else [])]:
        check_replaceable(written, _has_mark)


def _jpeg(texture: np.ndarray, comment: str = "") -> bytes:
    stream = io.BytesIO()
    options = {"quality": _JPEG_QUALITY, "subsampling": "4:4:4", "comment": comment}
    Image.fromarray(texture).save(stream, "JPEG", **options)
    return stream.getvalue()


def _cut_at_seams(faces: np.ndarray, uv: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct corners' vertices and texture coordinates, and the faces among those corners."""
    corners = np.column_stack([faces.ravel(), uv.reshape(-1, 2)])
    distinct, numbers = np.unique(corners, axis=0, return_inverse=True)
    return distinct[:, 0].astype(int), distinct[:, 1:], numbers.reshape(-1, 3)


def _ply(model: Model) -> bytes:
    colors = to_bytes(model.colors)
    if model.faces is None:
        shape = trimesh.PointCloud(model.vertices, colors)
    else:
        shape = trimesh.Trimesh(model.vertices, model.faces, vertex_colors=colors, process=False)
    header, end, body = shape.export(file_type="ply").partition(b"end_header")
    lines = [line for line in header.splitlines(keepends=True) if not line.startswith(b"comment")]
    return b"".join([*lines[:2], _PLY_MARK, _PLY_STAMP, *lines[2:], end, body])


def _stl(model: Model) -> bytes:
    """Slicers take z for up."""
    x, y, z = model.vertices.T
    shape = trimesh.Trimesh(np.column_stack([x, -z, y]), model.faces, process=False)
    return _STAMP_NOTE.encode().ljust(_STL_HEADER) + shape.export(file_type="stl")[_STL_HEADER:]


def _glb(model: Model) -> bytes:
    """glTF's vertex colors are linear. The material is unlit, since colors hold the lighting."""
    vertices, colors, faces, uv, texture = model
    linear = np.where(colors > 0.04045, ((colors + 0.055) / 1.055) ** 2.4, colors / 12.92)
    if faces is None:
        shape, attribute = trimesh.PointCloud(vertices, to_bytes(linear)), None
    else:
        attribute, values = "COLOR_0", linear  # as floats, or dark colors would be banded
        if uv is not None:
            used, places, faces = _cut_at_seams(faces, uv)
            attribute, values = "TEXCOORD_0", places * (1, -1) + (0, 1)  # glTF's v runs down
            vertices = vertices[used]
        custom = {"_VALUES": values.astype(np.float32)}
        shape = trimesh.Trimesh(vertices, faces, vertex_attributes=custom, process=False)
    matte: dict[str, object] = {"metallicFactor": 0}

    def embed(buffers: dict[str, bytes], tree: dict[str, Any]) -> None:
        if texture is None:
            return
        jpeg = _jpeg(texture)  # trimesh's own would have Pillow's default quality
        tree["images"] = [{"bufferView": len(buffers), "mimeType": "image/jpeg"}]
        tree["samplers"] = [{"wrapS": _CLAMP_TO_EDGE, "wrapT": _CLAMP_TO_EDGE}]
        tree["textures"] = [{"source": 0, "sampler": 0}]
        buffers["texture"] = jpeg + bytes(-len(jpeg) % 4)
        matte["baseColorTexture"] = {"index": 0}

    def finish(tree: dict[str, Any]) -> None:
        primitive = tree["meshes"][0]["primitives"][0]
        if attribute:
            primitive["attributes"][attribute] = primitive["attributes"].pop("_VALUES")
        primitive["material"] = 0
        tree["asset"].update(generator=SOFTWARE, extras={"smalti_stamp": STAMP})
        material = {"pbrMetallicRoughness": matte, "doubleSided": True, "extensions": {_UNLIT: {}}}
        tree.update(materials=[material], extensionsUsed=[_UNLIT])

    return shape.export(file_type="glb", buffer_postprocessor=embed, tree_postprocessor=finish)


def _obj_files(model: Model, path: Path) -> dict[Path, bytes]:
    """The OBJ file, after any companions. Unlike trimesh's, it stays joined along the seams."""
    assert model.faces is not None
    text, files = io.StringIO(), {}
    text.write(f"# {_STAMP_NOTE}\n")
    if model.uv is None or model.texture is None:
        np.savetxt(text, np.hstack([model.vertices, model.colors]), "v" + 3 * " %.9g" + 3 * " %.4f")
        np.savetxt(text, model.faces + 1, "f %d %d %d")
    else:
        material, picture = _obj_companions(path)
        lines = f"# {_STAMP_NOTE}", "newmtl photographs", "Kd 1 1 1", "Ks 0 0 0"
        files[picture] = _jpeg(model.texture, _STAMP_NOTE)
        files[material] = "\n".join([*lines, f"map_Kd {picture.name}\n"]).encode(errors=_ANY_NAME)
        _, places, corners = _cut_at_seams(model.faces, model.uv)
        text.write(f"mtllib {material.name}\nusemtl photographs\n")
        np.savetxt(text, model.vertices, "v %.9g %.9g %.9g")
        np.savetxt(text, places, "vt %.6f %.6f")
        np.savetxt(text, np.dstack([model.faces, corners]).reshape(-1, 6) + 1, "f" + 3 * " %d/%d")
    return files | {path: text.getvalue().encode(errors=_ANY_NAME)}


def write_mesh(path: Path, model: Model) -> None:
    """Write a model in the format that the path's suffix names."""
    check_mesh_path(path, points=model.faces is None)
    if (suffix := path.suffix.lower()) == ".obj":
        files = _obj_files(model, path)
    else:
        files = {path: {".glb": _glb, ".ply": _ply, ".stl": _stl}[suffix](model)}
    for name, content in files.items():
        write_stamped(name, content, _has_mark)
