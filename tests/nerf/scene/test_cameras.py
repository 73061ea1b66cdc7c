"""Lenses, poses and camera paths, as other tools write them."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.spatial.transform import Rotation

from smalti import nerf
from smalti.nerf.models.voxel.numba_renderer import NumbaRenderer
from smalti.nerf.scene.cameras import to_table
from smalti.nerf.scene.geometry import SceneGeometry
from tests.cli.test_commands import run  # noqa: F401
from tests.kernels.voxel.test_marching import setting
from tests.nerf.scene.test_formats import ANGLE, POSES, check, write, write_colmap
from tests.reference.nerf import project

# ruff: noqa: F811

FLIP = np.array([1, -1, -1, 1])


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"camera_model": "OPENCV", "k1": 0.1, "k4": 0.4}, [0.1, 0, 0, 0, 0, 0, 0, 0, 0.4]),
        ({"distortion_params": [0.1, 0, 0, 0.4, 0, 0]}, [0.1, 0, 0, 0, 0, 0, 0, 0, 0.4]),
        ({"camera_model": "FULL_OPENCV", "k4": 0.4}, [0, 0, 0, 0, 0, 0.4, 0, 0]),
    ],
)
def test_k4_is_the_r8_term_of_an_ordinary_lens(folder, form, expected):
    write(folder / "transforms.json", fl_x=50, **form)
    scene = nerf.load_scene(folder)
    assert scene.train[0].camera.distortion.tolist() == expected
    saved = {
        key: np.asarray(value) for key, value in SceneGeometry.of(scene.train).arrays().items()
    }
    assert SceneGeometry.from_arrays(saved).layout.cameras[0].distortion.tolist() == expected


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_rays_follow_the_r8_term(backend):
    _, geometry, grid, _ = setting("object", 0)
    lens = 0.05, -0.02, 0.001, 0.002, 0.01, 0, 0, 0, 0.3
    camera, space = nerf.Camera(6, 5, (4, 4, 3, 2.5), POSES[0], lens), geometry.space
    table = space.table([camera])
    if backend == "numba":
        views = NumbaRenderer(grid, space).trace(table, 0, 30, np.zeros((3, 4), "f4"), 1)[1][
            :, 8:11
        ]
    else:
        torch = pytest.importorskip("torch")
        from smalti.nerf.models.casting import RayCaster

        caster = RayCaster(space, space.box, "cpu")
        views = caster.cast(caster.upload(table).expand(30, -1), torch.arange(30))[-1].numpy()
    points = camera.position + views @ space.transform[:, :3]
    centers = np.mgrid[:5, :6].reshape(2, -1)[::-1].T + 0.5
    assert_allclose(project(points, camera.intrinsics, camera.pose, lens), centers, atol=1e-3)


@pytest.mark.parametrize(
    "form",
    [{"fl_x": 400}, {"fl_x": 120, "fl_y": 120}, {"fl_x": 25}, {"fl_x": 400, "cx": 160, "cy": 120}],
)
def test_an_angle_tells_what_size_a_focal_length_is_for(folder, form):
    write(folder / "transforms.json", camera_angle_x=ANGLE, **form)
    with pytest.warns(UserWarning, match="rescaled"):
        check(nerf.load_scene(folder))


def test_a_stale_angle_yields_to_a_whole_lens(folder):
    write(folder / "transforms.json", camera_angle_x=0.6, fl_x=50, cx=20, cy=15)
    with pytest.warns(UserWarning, match="fl_x is used"):
        check(nerf.load_scene(folder))


@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"fl_x": 50, "camera_angle_x": 0.6}, "fl_x and camera_angle_x disagree"),
        ({"fl_x": 400, "camera_angle_x": ANGLE, "w": 40, "h": 30}, "8 times the size"),
        ({"fl_x": 50, "cx": 0.5, "cy": 0.5, "w": 40, "h": 30}, "cx and cy .* normalized"),
        ({"fl_x": 50, "cx": 0.5, "cy": 0.5}, "cx and cy .* normalized"),
        ({"fl_x": 1.25, "w": 40, "h": 30}, "fl_x .* in pixels"),
        ({"fl_x": 50, "name": "images/a.0.png"}, r"9 frames name the same picture, images/a\.0"),
    ],
)
def test_mistakes_are_named(folder, form, cause):
    write(folder / "transforms.json", **form)
    with pytest.raises(ValueError, match=cause):
        nerf.load_scene(folder)


def test_a_repeated_frame_is_reported(folder):
    write(folder / "transforms.json", numbers=[*range(9), 3], fl_x=50)
    with pytest.warns(UserWarning, match=r"2 frames name the same picture, images/a\.3"):
        check(nerf.load_scene(folder))


def save(folder, views, convert=np.array):
    frames = []
    for number, view in enumerate(views):
        Image.fromarray(view.pixels).save(folder / f"{number}.png")
        lens = dict(zip(("fl_x", "fl_y", "cx", "cy"), view.camera.intrinsics, strict=True))
        pose = convert(view.camera.pose).tolist()
        frames.append({"file_path": f"{number}.png", "transform_matrix": pose, **lens})
    (folder / "transforms.json").write_text(json.dumps({"frames": frames}))


@pytest.mark.parametrize("name", ["generated", "fern", "fox", "castle", "colmap_small"])
def test_poses_in_other_conventions_are_converted(data_set, tmp_path, name):
    if name == "generated":
        views = nerf.generated_scene(views=17, size=24).train
    else:
        views = nerf.load_scene(data_set(f"nerf/{name}"), max_size=48).train
    save(tmp_path, views)
    with warnings.catch_warnings(action="error"):
        expected = to_table([view.camera for view in nerf.load_scene(tmp_path).train])
    for convert, cause in (
        (lambda pose: pose * FLIP, "are in OpenCV's axes"),
        (lambda pose: np.linalg.inv(pose * FLIP), "world-to-camera matrices in OpenCV's axes"),
    ):
        save(tmp_path, views, convert)
        with pytest.warns(UserWarning, match=cause):
            scene = nerf.load_scene(tmp_path)
        assert_allclose(to_table([view.camera for view in scene.train]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("encoding", "change"),
    [
        ("utf-8", str),
        ("utf-8-sig", lambda text: "# a comment\r\n" + text.replace("\n", "\r\n")),
        ("utf-16", str),
        ("utf-8", lambda text: text.replace("\n\n", "\n")),
        ("utf-8", lambda text: text.replace("\n\n", "\n1.5 2 7\t3 4 -1\n")),
    ],
)
def test_colmap_text_as_people_save_it(folder, encoding, change):
    names = [f"my shot  é ({number}).png" for number in range(9)]
    for number, name in enumerate(names):
        (folder / f"images/a.{number}.png").rename(folder / "images" / name)
    write_colmap(folder, "PINHOLE 40 30 50 50 20 15", names)
    for path in (folder / "sparse/0/cameras.txt", folder / "sparse/0/images.txt"):
        path.write_bytes(change(path.read_text()).encode(encoding))
    check(nerf.load_scene(folder))
    (folder / "sparse/0/points3D.txt").unlink()
    check(nerf.load_scene(folder))


def test_a_wrong_line_of_a_colmap_model_is_named(folder):
    write_colmap(folder, "PINHOLE 40 30 50 20 15", ["a.0.png"])
    with pytest.raises(ValueError, match=r"cameras\.txt, line 1.*PINHOLE takes fx, fy, cx, cy"):
        nerf.load_scene(folder)


def test_colmap_s_text_and_binary_models_agree(data_set, tmp_path):
    source = data_set("nerf/colmap_small")
    pytest.importorskip("pycolmap").Reconstruction(str(source / "sparse/0")).write_text(
        str(tmp_path)
    )
    text = nerf.load_scene(tmp_path, images=source / "images_4", max_size=16).train
    binary = nerf.load_scene(source, max_size=16).train
    assert_allclose(*(to_table([v.camera for v in views]) for views in (text, binary)), atol=1e-9)
    assert_allclose([view.depths for view in text], [view.depths for view in binary])


def write_path(path, poses, **more):
    fov = np.degrees(2 * np.arctan(12 / 36))
    cameras = [{"camera_to_world": p.ravel().tolist(), "fov": fov, "aspect": 1} for p in poses]
    size = {"render_width": 24, "render_height": 24}
    path.write_text(json.dumps({"camera_path": cameras, "fps": 12.0, **size, **more}))


def normalized(poses):
    """As nerfstudio's default parser moves them."""
    up = poses[:, :3, 1].mean(axis=0)
    axis = np.cross(up, (0, 0, 1))
    angle = np.arctan2(np.linalg.norm(axis), up[2])
    moved = poses.copy()
    moved[:, :3, 3] -= poses[:, :3, 3].mean(axis=0)
    moved[:, :3] = (
        Rotation.from_rotvec(angle * axis / np.linalg.norm(axis)).as_matrix() @ moved[:, :3]
    )
    moved[:, :3, 3] /= abs(moved[:, :3, 3]).max()
    return moved


def tilted_views():
    world = np.eye(4)
    world[:3] = np.column_stack([Rotation.random(random_state=1).as_matrix(), (1, 2, -1)])
    views = nerf.generated_scene(views=17, size=24).train
    return [replace(v, camera=replace(v.camera, pose=world @ v.camera.pose)) for v in views]


def test_nerfstudio_s_camera_path(tmp_path):
    views, path = tilted_views(), tmp_path / "camera_path.json"
    poses = np.array([view.camera.pose for view in views])
    from_colmap = normalized(poses[:, [0, 2, 1, 3]] * [[1], [1], [-1], [1]])
    for given, kind in ((poses, ""), (normalized(poses), "transforms"), (from_colmap, "colmap")):
        write_path(path, given[:3])
        cameras = nerf.load_cameras(path, size=(1, 1), scene=nerf.Scene(views, format=kind))
        assert_allclose(to_table(cameras), to_table([v.camera for v in views[:3]]), atol=1e-6)
    write_path(path, poses, camera_type="equirectangular")
    with pytest.raises(ValueError, match="equirectangular"):
        nerf.load_cameras(path, size=(1, 1))


def test_rendering_nerfstudio_s_camera_path(run, tmp_path):
    av = pytest.importorskip("av")
    save(tmp_path, views := tilted_views())
    write_path(tmp_path / "path.json", normalized(np.array([v.camera.pose for v in views]))[2:4])
    assert run("nerf", "fit", tmp_path, "-o", "out", "--steps", 30)[0] == 0
    status, output, _ = run("nerf", "render", "out", "--path", "path.json")
    assert status == 0 and "normalized" in output
    expected = nerf.load_field(tmp_path / "out/field.npz").render(views[2].camera)
    assert_allclose(
        np.array(Image.open(tmp_path / "out/render/frames/00000.png")), 255 * expected, atol=2
    )
    with av.open(tmp_path / "out/render/video.mp4") as video:
        assert video.streams.video[0].base_rate == 12
    (tmp_path / "transforms.json").unlink()
    status, _, errors = run("nerf", "render", "out", "--path", "path.json")
    assert status == 0 and "only its training cameras" in errors[0]
