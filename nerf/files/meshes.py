"""Writes colored meshes and point clouds as binary glTF or PLY."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from ...core.optional import import_optional
from ...files.ledger.edits import STAMP, check_replaceable, write_stamped
from ...files.marks import SOFTWARE
from ...files.write.saving import to_bytes

trimesh = import_optional("trimesh", "capture", "writing a mesh")

_PLY_MARK = f"comment {SOFTWARE}\n".encode()
_PLY_STAMP = f"comment smalti_stamp {STAMP}\n".encode()
_UNLIT = "KHR_materials_unlit"
_MAX_HEADER = 1 << 16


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


def check_mesh_path(path: Path) -> None:
    """Raise unless a model may be written there."""
    if path.suffix.lower() not in (".glb", ".ply"):
        raise ValueError(f"a model's file must end in .glb or .ply, not {path}")
    check_replaceable(path, _has_mark)


def _ply(vertices: np.ndarray, faces: np.ndarray | None, colors: np.ndarray) -> bytes:
    if faces is None:
        model = trimesh.PointCloud(vertices, to_bytes(colors))
    else:
        model = trimesh.Trimesh(vertices, faces, vertex_colors=to_bytes(colors), process=False)
    header, end, body = model.export(file_type="ply").partition(b"end_header")
    lines = [line for line in header.splitlines(keepends=True) if not line.startswith(b"comment")]
    return b"".join([*lines[:2], _PLY_MARK, _PLY_STAMP, *lines[2:], end, body])


def _glb(vertices: np.ndarray, faces: np.ndarray | None, colors: np.ndarray) -> bytes:
    """glTF's vertex colors are linear. The material is unlit, since they hold the lighting."""
    linear = np.where(colors > 0.04045, ((colors + 0.055) / 1.055) ** 2.4, colors / 12.92)
    if faces is None:
        model = trimesh.PointCloud(vertices, to_bytes(linear))
    else:  # as floats, or dark colors would be banded
        attributes = {"_LINEAR": linear.astype(np.float32)}
        model = trimesh.Trimesh(vertices, faces, vertex_attributes=attributes, process=False)

    def finish(tree: dict[str, Any]) -> None:
        primitive = tree["meshes"][0]["primitives"][0]
        if faces is not None:
            primitive["attributes"]["COLOR_0"] = primitive["attributes"].pop("_LINEAR")
        primitive["material"] = 0
        tree["asset"].update(generator=SOFTWARE, extras={"smalti_stamp": STAMP})
        matte = {"pbrMetallicRoughness": {"metallicFactor": 0}, "doubleSided": True}
        tree.update(materials=[matte | {"extensions": {_UNLIT: {}}}], extensionsUsed=[_UNLIT])

    return model.export(file_type="glb", tree_postprocessor=finish)


def write_mesh(
    path: Path, vertices: np.ndarray, faces: np.ndarray | None, colors: np.ndarray
) -> None:
    """Write vertices with sRGB colors from 0 to 1. Without faces, they are a point cloud."""
    check_mesh_path(path)
    encode = _glb if path.suffix.lower() == ".glb" else _ply
    write_stamped(path, encode(vertices, faces, colors), _has_mark)
