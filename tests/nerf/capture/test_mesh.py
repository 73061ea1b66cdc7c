import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import smalti
from benchmarks.balls import coverage, distances_to_surface, pixel_width, signed_distances
from smalti import nerf
from tests.nerf.capture.conftest import MOVED

trimesh = pytest.importorskip("trimesh")


@pytest.fixture(scope="module")
def mesh(field):
    return nerf.extract_mesh(field, resolution=64, faces=None, texture=False)


@pytest.fixture(scope="module")
def true(mesh):
    """The mesh in the generated scene's own coordinates."""
    return replace(mesh, vertices=(mesh.vertices - MOVED[:3, 3]) @ MOVED[:3, :3])


def test_the_mesh_lies_on_the_balls_and_has_their_colors(true, balls):
    pixel, (distances, areas) = pixel_width(balls), distances_to_surface(true)
    assert np.average(distances, weights=areas) < pixel and distances.max() < 4 * pixel
    assert coverage(true, balls, pixel) > 0.85
    ball = signed_distances(true.vertices).argmin(axis=1)
    assert [true.colors[ball == at].mean(axis=0).argmax() for at in range(3)] == [0, 2, 1]
    a, b, c = true.vertices[true.faces[(ball[true.faces] == 0).all(axis=1)].T]
    assert np.mean((np.cross(b - a, c - a) * a).sum(axis=1) > 0) > 0.95


@pytest.mark.parametrize("points", [False, True])
@pytest.mark.parametrize("suffix", [".glb", ".PLY"])
def test_files_are_upright_and_colored(mesh, true, tmp_path, suffix, points):
    for _ in range(2):
        mesh.save(path := tmp_path / f"a{suffix}", points=points)
    (model,) = trimesh.load_scene(path, process=False).geometry.values()
    assert isinstance(model, trimesh.PointCloud if points else trimesh.Trimesh)
    heights = true.vertices[:, 2] - true.vertices[:, 2].min()
    assert abs(model.vertices[:, 1] - heights).max() < 0.02
    assert abs(model.bounds.mean(axis=0)[[0, 2]]).max() < 1e-4
    if suffix == ".PLY":
        assert abs(model.visual.vertex_colors[:, :3] / 255 - mesh.colors).max() < 0.003
        return
    content = path.read_bytes()
    tree = json.loads(content[20 : 20 + int.from_bytes(content[12:16], "little")])
    assert tree["materials"][tree["meshes"][0]["primitives"][0]["material"]]["doubleSided"]
    linear = model.colors / 255 if points else model.visual.vertex_attributes["color"]
    assert abs(linear[:, :3] - mesh.colors**2.2).max() < 0.02


def test_the_first_view_of_a_full_circle_is_the_front(mesh, field):
    x, y, z = mesh.upright[:3, :3] @ -field.cameras[0].forward
    assert abs(x) < 1e-6 and z > 0 and y > 0


def test_other_files_are_kept(mesh, tmp_path):
    for path in (tmp_path / f"a{suffix}" for suffix in (".glb", ".ply", ".stl")):
        content = trimesh.creation.box().export(path)
        with pytest.raises(FileExistsError):
            mesh.save(path)
        assert path.read_bytes() == content
    with pytest.raises(ValueError, match=r"\.glb or \.ply"):
        mesh.save(tmp_path / "a.obj", points=True)


def test_wrong_arguments_and_empty_fields(field, balls):
    with pytest.raises(ValueError, match="resolution"):
        nerf.extract_mesh(field, resolution=5000)
    with pytest.raises(TypeError, match="Field"):
        nerf.extract_mesh("field.npz")
    clear = nerf.Scene([replace(view, pixels=0 * view.pixels) for view in balls.train])
    with pytest.raises(ValueError, match="no solid surface"):
        nerf.extract_mesh(nerf.fit(clear, steps=20), resolution=16)


def test_renders_can_be_saved(field, balls, tmp_path):
    camera = field.cameras[0].resized(30, 20)
    for alpha in (False, True):
        smalti.write_picture(tmp_path / "a.png", image := field.render(camera, alpha=alpha))
        assert abs(np.array(Image.open(tmp_path / "a.png")) / 255 - image).max() < 0.002
    for wrong in (255 * image, np.nan * image):
        with pytest.raises(ValueError, match="from 0 to 1"):
            smalti.write_picture(tmp_path / "a.png", wrong)

    names = "../../a.jpg", "/b/a.png", "", ""
    views = [nerf.View(camera, balls.test[0].pixels[:20, :30], name, turns=1) for name in names]
    nerf.evaluate(field, views, output=tmp_path / "out/eval")
    saved = list((tmp_path / "out/eval").rglob("*.png"))
    assert len(saved) == 4 == len(list(tmp_path.rglob("*.png"))) - 1
    both = np.hstack([np.rot90(views[0].image), np.rot90(field.render(camera))])
    assert abs(np.array(Image.open(saved[0])) / 255 - both).max() < 0.003
