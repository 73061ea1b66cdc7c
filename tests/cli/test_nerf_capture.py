import json
import shutil

import numpy as np
import pytest
from PIL import Image

from smalti import nerf
from tests.cli.test_commands import run  # noqa: F401
from tests.files.test_video_frames import write_video
from tests.nerf.capture.room import photograph, save, save_walk

pytest.importorskip("pycolmap")
QUICK = "--steps", 5, "--max-size", 40


def test_photographs_to_a_mesh(run, tmp_path):  # noqa: F811
    trimesh = pytest.importorskip("trimesh")
    for name, azimuth in save_walk(tmp_path / "photos", 7).items():
        save(tmp_path / f"photos/outlines/{name}.mask.png", photograph(azimuth)[1] * np.uint8(255))
    save(tmp_path / "photos/[red]wall.jpg", np.zeros((50, 50, 3), np.uint8))
    words = "nerf", "fit", "photos", "-o", "out", "--masks", "photos/outlines", "--max-size", 60
    status, output, errors = run(*words, "--steps", 100)
    assert status == 0 and "Found the cameras of 7 of 8" in output and "Matching" in output
    assert errors[0] == "smalti: could not place 1 picture (too little detail): [red]wall.jpg"
    status, output, errors = run(*words, "--steps", 110)
    assert "Reusing the cameras" in output and "Resuming after 100" in output
    assert "wall.jpg" in errors[0]
    assert "without --all-views" in run(*words, "--all-views")[2][0]

    (tmp_path / "out").rename("moved")
    assert run("nerf", "eval", "moved")[0] == 0
    left, right = np.hsplit(np.array(Image.open("moved/eval/IMG 0.JPG.png"), int), 2)
    assert left.shape == (45, 60, 3) and left[0, 0].min() == 255 and left[22, 30, 0] > 150
    assert 0 < abs(left - right).mean() < 25
    assert run("nerf", "export", "moved", "--resolution", 32)[0] == 0
    sides = trimesh.load_mesh("moved/model.glb").extents
    assert sides[0] == pytest.approx(sides[1], rel=0.3)
    assert run("nerf", "export", "moved", "--resolution", 16, "--points")[0] == 0
    assert len(trimesh.load("moved/points.ply").colors) > 100
    assert ".ply or .stl" in run("nerf", "export", "moved", "-o", "a.fbx")[2][0]
    words = "nerf", "export", "moved", "-o", "a.stl", "--resolution", 16, "--length", 80
    status, output, errors = run(*words, "--crop", -0.1, 0.5, -0.1, 1, 1, 1)
    solid = trimesh.load_mesh("a.stl")
    assert status == 0 and " mm wide" in output and "photographs" not in "".join(errors)
    assert solid.is_volume and solid.extents[0] == pytest.approx(80) and solid.extents[2] < 55
    shutil.rmtree("photos/outlines")
    status, _, errors = run(*words)
    assert status == 0 and "colored from the field" in errors[0]


def test_changed_pictures_start_a_new_fit_and_others_are_refused(run, tmp_path):  # noqa: F811
    save_walk(tmp_path / "photos", 5)
    assert run("nerf", "fit", "photos", "-o", "photos/out", *QUICK)[0] == 0
    assert run("nerf", "eval", "photos/out")[0] == 0
    first = (tmp_path / "photos/out/field.npz").read_bytes()
    save(tmp_path / "photos/new.jpg", photograph(0.6)[0])
    status, output, _ = run("nerf", "fit", "photos", "-o", "photos/out", *QUICK)
    assert status == 0 and "6 of 6" in output and "starts again" in output
    assert (tmp_path / "photos/out/earlier-1/field.npz").read_bytes() == first

    (tmp_path / "photos").rename("moved")
    assert "Reusing" in run("nerf", "fit", "moved", "-o", "moved/out", *QUICK)[1]
    save_walk(tmp_path / "others", 4)
    status, _, errors = run("nerf", "fit", "others", "-o", "moved/out", *QUICK)
    assert status == 1 and "another scene" in errors[0]
    assert run("nerf", "eval", "moved/out")[0] == 0


def test_a_video(run, tmp_path):  # noqa: F811
    frames = [np.rot90(photograph(0.12 * (number // 2))[0]) for number in range(12)]
    write_video(tmp_path / "walk.MOV", frames, -90)
    assert "walk.MOV" in run("nerf", "fit", ".", "-o", "out")[2][0]
    status, output, _ = run("nerf", "fit", "walk.MOV", "-o", "out", "--all-views", *QUICK)
    assert status == 0 and "views of 40×30, with 0 held out" in output
    assert 6 <= len(nerf.load_field("out/field.npz").cameras) <= 8
    assert "--all-views" in run("nerf", "eval", "out")[2][0]


def test_the_object_alone(run, tmp_path):  # noqa: F811
    scene, frames = nerf.generated_scene(views=9, size=48), []
    for number, view in enumerate((*scene.train, *scene.test)):
        gray = np.random.default_rng(number).normal(60 + 15 * number, 4, (48, 48, 1))
        alpha = view.pixels[..., 3:] / 255
        pixels = (view.pixels[..., :3] * alpha + gray * (1 - alpha)).astype(np.uint8)
        save(tmp_path / f"in/{number}.png", np.rot90(pixels), 8)
        frames.append({"file_path": f"./{number}", "transform_matrix": view.camera.pose.tolist()})
    (tmp_path / "in/transforms.json").write_text(json.dumps({"fl_x": 72, "frames": frames}))
    words = "nerf", "fit", "in", "-o", "out", "--object", "--features", "classic"
    assert "not both" in run(*words, "--masks", "in")[2][0]
    status, output, _ = run(*words, "--steps", 100)
    assert status == 0 and "contact-sheet.png" in output
    view = scene.test[1]
    opacity = nerf.load_field("out/field.npz").render(view.camera, alpha=True)[..., 3]
    assert np.mean((opacity > 0.5) == (view.pixels[..., 3] > 127)) > 0.93
    assert "Resuming after 100" in run(*words, "--steps", 101)[1]
    shutil.copytree("in", "other")
    for others in ((*words[:2], "other", *words[3:]), (*words, "--max-size", 20)):
        status, output, errors = run(*others)
        assert status == 1 and "another scene" in errors[0] and not output

    first = (tmp_path / "out/field.npz").read_bytes()
    Image.new("L", (48, 48)).save("out/masks/3.mask.png")  # as for a picture without the object
    status, output, errors = run(*words, "--steps", 5)
    assert status == 0 and "Kept 1 edited mask" in output and "Fitting 6 views" in output
    assert "starts again" in output and any("empty mask" in line for line in errors)
    assert (tmp_path / "out/earlier-1/field.npz").read_bytes() == first
    assert run("nerf", "eval", "out")[0] == 0
    shutil.move("out/masks", "mine")
    assert run("nerf", "eval", "out", "--masks", "mine")[0] == 0

    shutil.move("mine", "out/masks")
    for number in (1, 2, 4, 5):
        Image.new("L", (48, 48)).save(f"out/masks/{number}.mask.png")
    status, _, errors = run(*words, "--steps", 5)
    assert status == 1 and "found in only 2 pictures" in errors[-1]
