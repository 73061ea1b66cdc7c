"""Textures, crops, backdrops and solids."""

import io
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from benchmarks.balls import CENTERS, signed_distances
from benchmarks.meshes import render
from smalti import nerf
from smalti.nerf.mesh import photographs
from smalti.nerf.mesh.backdrop import find_backdrop
from smalti.nerf.mesh.depth_maps import DepthMap, pinhole_rays
from smalti.nerf.mesh.fusion import agreed_part, fuse, zero_surface
from smalti.nerf.mesh.photographs import take_photographs, training_views
from smalti.nerf.mesh.refinement import Matcher
from smalti.nerf.mesh.surface import Surface, watertight, without_floaters
from tests.nerf.capture.conftest import MOVED

trimesh = pytest.importorskip("trimesh")
pytest.importorskip("xatlas")
QUICK = {"resolution": 48, "faces": 1500}


def moved(view):
    return replace(view, camera=replace(view.camera, pose=MOVED @ view.camera.pose))


@pytest.fixture(scope="module")
def sharp():
    """The field's scene, at twice the size."""
    scene = nerf.generated_scene(views=33, size=96)
    return nerf.Scene(map(moved, scene.train), map(moved, scene.test))


@pytest.fixture(scope="module")
def mesh(field, sharp):
    return nerf.extract_mesh(field, sharp, **QUICK, workers=2)


def error(mesh, views):
    """The root mean square difference from the views, where both show the balls."""
    differences = []
    for view in views:
        image, is_covered = render(mesh, view.camera)
        differences.append((image - view.image)[is_covered & (view.pixels[..., 3] == 255)])
    return np.sqrt(np.mean(np.concatenate(differences) ** 2))


def test_photographs_beat_the_field_and_a_texture_beats_vertices(field, sharp, mesh):
    lone = nerf.extract_mesh(field, **QUICK)
    assert 1400 < len(mesh.faces) <= 1500
    assert error(mesh, sharp.test) < 0.85 * error(lone, sharp.test) < 0.1
    assert error(lone, sharp.test) < error(replace(mesh, texture=None), sharp.test)


def test_threads_change_nothing(field, sharp, mesh):
    alone = nerf.extract_mesh(field, sharp, **QUICK, workers=1)
    assert np.array_equal(alone.vertices, mesh.vertices)
    assert np.array_equal(alone.texture, mesh.texture)


def test_exposures_passers_by_and_masked_pixels_leave_no_trace(field, sharp, mesh):
    views, rng = [], np.random.default_rng(0)
    for number, view in enumerate(sharp.train):
        pixels, mask = view.pixels / 255, np.ones(view.pixels.shape[:2], bool)
        pixels[..., :3] *= 0.75 * rng.uniform(0.7, 1.3, 3)
        if number % 7 == 0:
            pixels[30:60, 30:60] = 0, 1, 0, 1
        else:
            pixels[:, 45:50], mask[:, 43:52] = (0, 1, 0, 1), False
        views.append(replace(view, pixels=pixels, mask=mask))
    found = nerf.extract_mesh(field, nerf.Scene(views), **QUICK)
    restored = replace(found, texture=found.texture / 0.75)
    assert error(restored, sharp.test) < 1.3 * error(mesh, sharp.test)


@pytest.mark.parametrize("name", ["a.glb", "a model.OBJ"])
def test_files_hold_the_texture(mesh, tmp_path, name):
    for _ in range(2):
        mesh.save(tmp_path / name, length=50)
    (model,) = trimesh.load_scene(tmp_path / name, process=False).geometry.values()
    assert model.extents.max() == pytest.approx(0.05 if name == "a.glb" else 50)
    assert abs(model.visual.uv[model.faces] - mesh.uv).max() < 1e-5
    material = model.visual.material
    picture = material.baseColorTexture if name == "a.glb" else material.image
    assert abs(np.array(picture, int) - mesh.texture).mean() < 2


def test_an_edited_texture_keeps_all_of_an_obj(mesh, tmp_path):
    mesh.save(tmp_path / "a.obj")
    picture = tmp_path / "a_texture.jpg"
    Image.open(io.BytesIO(picture.read_bytes())).rotate(90).save(picture)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(FileExistsError, match=r"a_texture\.jpg"):
        mesh.save(tmp_path / "a.obj", length=5)
    assert len(before) == 3 and before == {path: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize("faces", [500, None])
def test_a_closed_model_is_one_solid_that_stands(field, sharp, tmp_path, faces):
    mesh = nerf.extract_mesh(field, sharp, closed=True, texture=False, resolution=48, faces=faces)
    for _ in range(2):
        mesh.save(tmp_path / "a.stl", length=120)
    solid = trimesh.load_mesh(tmp_path / "a.stl")
    assert solid.is_volume and solid.body_count == 1 and len(solid.faces) <= (faces or np.inf)
    assert solid.extents.max() == pytest.approx(120)
    on_floor = abs(solid.triangles[..., 2]).max(axis=1) < 1e-3
    assert solid.bounds[0, 2] > -1e-3 and solid.area_faces[on_floor].sum() > 0.4 * 120**2
    # The floating balls are all there, and are full.
    true = (mesh.vertices - MOVED[:3, 3]) @ MOVED[:3, :3]
    for center in CENTERS:
        a, b, c = trimesh.util.unitize(true - center)[mesh.faces.T]
        volumes, cosines = (a * np.cross(b, c)).sum(axis=1), (a * b + b * c + c * a).sum(axis=1)
        assert np.arctan2(volumes, 1 + cosines).sum() == pytest.approx(2 * np.pi)


def test_a_crop_keeps_its_box(field, sharp, mesh):
    part = nerf.extract_mesh(field, sharp, crop=(0, 0.6, 0, 1, 1, 1), texture=False, resolution=32)
    true, whole = ((m.vertices - MOVED[:3, 3]) @ MOVED[:3, :3] for m in (part, mesh))
    assert abs(signed_distances(true)[:, 0]).max() < 0.15
    assert true[:, 2].min() == pytest.approx(np.interp(0.6, (0, 1), (-0.55, 0.65)), abs=0.08)
    assert true[:, 2].max() == pytest.approx(whole[:, 2].max(), abs=0.05)


def test_wrong_arguments(field, balls, mesh, tmp_path):
    for crop in ((0, 0, 0, 1, 1), (0, 0, 0, 1, 0, 1), (0, 0, 0, 1, 1, np.nan), "box"):
        with pytest.raises(ValueError, match="crop must be six"):
            nerf.extract_mesh(field, crop=crop)
    with pytest.raises(ValueError, match="give a crop that holds some"):
        nerf.extract_mesh(field, crop=(0, 8, 0, 1, 9, 1), resolution=16)
    with pytest.raises(ValueError, match="faces"):
        nerf.extract_mesh(field, faces=3)
    with pytest.raises(ValueError, match="other training cameras"):
        nerf.extract_mesh(field, balls)
    with pytest.raises(TypeError, match="Scene"):
        nerf.extract_mesh(field, "photos")
    with pytest.raises(ValueError, match="length"):
        mesh.save(tmp_path / "a.stl", length=0)


def test_the_default_mesh_needs_no_extra(field, monkeypatch):
    monkeypatch.setitem(sys.modules, "fast_simplification", None)
    with pytest.warns(UserWarning, match="capture extra"):
        assert nerf.extract_mesh(field, resolution=16).texture is None
    with pytest.raises(ModuleNotFoundError, match="capture extra"):
        nerf.extract_mesh(field, faces=900)


def test_sky_is_a_backdrop_and_a_plain_patch_within_the_subject_is_not():
    rng = np.random.default_rng(0)
    pixels = np.linspace((90, 140, 230), (220, 230, 250), 120)[:, None] + rng.normal(0, 1, (160, 3))
    pixels[40:, 30:130] = rng.uniform(0, 150, (80, 100, 3))
    pixels[60:100, 50:110] = 200
    is_sky = np.ones((120, 160), bool)
    is_sky[40:, 30:130] = False
    found = find_backdrop(pixels.astype(np.uint8))
    assert found[is_sky].mean() > 0.98 and not found[~is_sky].any()


def test_a_subject_that_passes_for_a_backdrop_is_kept_on_request(balls, monkeypatch):
    sky = np.linspace((0.2, 0.4, 0.9), (0.9, 0.9, 0.6), 48)[:, None]
    views = [
        replace(view, pixels=np.where(view.pixels[..., 3:] > 127, view.image, sky))
        for view in balls.train
    ]
    field = nerf.fit(nerf.Scene(views), steps=150)
    monkeypatch.setattr(photographs, "find_backdrop", lambda rgb: np.ones(rgb.shape[:2], bool))
    plain = {"resolution": 32, "faces": None, "texture": False}
    with pytest.raises(ValueError, match="keep the backdrop"):
        nerf.extract_mesh(field, **plain)
    assert len(nerf.extract_mesh(field, keep_backdrop=True, **plain).faces) > 100


@pytest.mark.parametrize(("views_with_sky", "right"), [(6, 0), (2, 1)])
def test_a_wall_is_cut_where_most_views_call_it_backdrop(views_with_sky, right):
    maps, ones = [], np.ones(40 * 40, np.float32)
    for number in range(6):
        pose = np.column_stack([np.eye(3), (0.1 * number - 0.25, 0, 4)])
        camera = nerf.Camera(40, 40, (50, 50, 20, 20), pose)
        points = 4 * pinhole_rays(camera).reshape(-1, 3) + camera.position
        is_sky = (points[:, 0] > 0) & (number < views_with_sky)
        maps.append(DepthMap(camera, 4 * ones, ones, points, is_sky))
    box, voxel = np.array([(-1, -1, -0.5), (1, 1, 0.5)]), 0.0625
    surface = zero_surface(fuse(maps, box, voxel, 1), box[0], voxel)
    kept = agreed_part(surface, maps, np.ones(len(surface.vertices), bool), voxel)
    assert np.allclose(kept.vertices.max(axis=0), (right, 1, 0), atol=0.15)
    assert np.allclose(kept.vertices.min(axis=0), (-1, -1, 0), atol=4 * voxel)  # the cut has a lip


def test_a_swollen_ball_is_moved_back_to_where_the_photographs_agree(field, sharp):
    voxel, box = 0.025, np.array([[-1.2] * 3, [1.2] * 3])
    views, frame = training_views(field, sharp), np.linalg.inv(MOVED)
    pictures = take_photographs(field, views, frame, box, voxel, False, 1, lambda *_: None)
    ball = trimesh.creation.icosphere(4, 0.55 + 2 * voxel)
    swollen = Surface((ball.vertices + CENTERS[0]).astype("f4"), ball.faces)
    refined = Matcher(swollen, pictures, voxel, 1).refine(swollen)
    errors = signed_distances(refined.vertices)[ball.vertices[:, 2] > 0, 0]
    assert np.median(abs(errors)) < 0.4 * voxel


def test_floaters_are_dropped():
    large, small = trimesh.creation.icosphere(3), trimesh.creation.icosphere(0, 0.1)
    both = small + large
    kept = without_floaters(Surface(both.vertices, both.faces), 0.05)
    assert (kept.vertices[kept.faces] == large.triangles).all()
    assert len(kept.vertices) == len(large.vertices)


@pytest.mark.parametrize("seed", range(5))
def test_pinches_fins_and_holes_are_mended(seed):
    ball, rng = trimesh.creation.icosphere(3), np.random.default_rng(seed)
    numbers, vertices = np.arange(len(ball.vertices)), ball.vertices.copy()
    numbers[rng.choice(numbers, 6)] = rng.choice(numbers, 6)
    vertices[rng.choice(numbers)] = vertices[rng.choice(numbers)]
    faces = numbers[np.concatenate([ball.faces[20:], ball.faces[-2:, ::-1], ball.faces[99:100]])]
    mended = watertight(Surface(vertices, faces))
    solid = trimesh.Trimesh(mended.vertices, mended.faces)
    assert solid.is_volume and solid.euler_number == 2 and solid.volume > 0.9 * ball.volume
