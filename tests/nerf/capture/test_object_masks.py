import json

import numpy as np
import pytest
from PIL import Image

import smalti
from smalti import nerf
from tests.nerf.capture.room import camera_at, save

SHAPE = np.zeros((24, 32), bool)
SHAPE[2:10, 4:12] = SHAPE[10:20, 4:7] = True
PIXELS = np.where(SHAPE[..., None], np.uint8([250, 20, 20]), np.uint8([20, 20, 250]))
MASK = SHAPE * np.uint8(255)


def write_scene(folder, names, orientation=1, **more):
    for name in names:
        save(folder / name, PIXELS, orientation)
    frames = [
        {"file_path": name, "transform_matrix": camera_at(number).pose.tolist()}
        for number, name in enumerate(names)
    ]
    (folder / "transforms.json").write_text(json.dumps({"fl_x": 30, "frames": frames} | more))


@pytest.mark.parametrize("size", [{}, {"w": 32, "h": 24}], ids=["stored", "stated"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_masks_lie_as_cosegment_reads_the_picture(tmp_path, orientation, size):
    write_scene(tmp_path, ["images/a.jpg"], orientation, **size)
    is_red = smalti.read_image(tmp_path / "images/a.jpg").pixels[..., 0] > 128
    smalti.write_picture(tmp_path / "found/a.jpg.mask.png", is_red * np.uint8(255))
    smalti.write_picture(tmp_path / "found/a.jpg.cutout.png", PIXELS)
    if size and orientation in (5, 7):
        with pytest.raises(ValueError, match="its camera is for"):
            nerf.load_scene(tmp_path, masks=tmp_path / "found")
        return
    (view,) = nerf.load_scene(tmp_path, masks=tmp_path / "found").train
    assert ((view.pixels[..., 3] == 255) == (view.pixels[..., 0] > 128)).all()


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("a.png", SHAPE.astype(np.uint8)),
        ("a.jpg.png", MASK.repeat(3, 0).repeat(3, 1)),
        ("images/a.png", np.dstack([PIXELS, MASK])),
        ("a.jpg", MASK),
        ("a.png", np.maximum(MASK, 9)),
    ],
    ids=["ones", "larger", "cutout", "jpeg", "soft"],
)
def test_masks_of_other_tools(tmp_path, name, pixels):
    write_scene(tmp_path, ["images/a.jpg"])
    save(tmp_path / "found" / name, pixels)
    (view,) = nerf.load_scene(tmp_path, masks=tmp_path / "found").train
    assert (view.pixels[..., 3] == MASK).all()


def test_pictures_of_one_stem_get_their_own_masks(tmp_path):
    names = ["x/a.jpg", "y/a.jpg", "y/a.png"]
    write_scene(tmp_path, names)
    for shift, name in enumerate(names):
        save(tmp_path / f"found/{name}.mask.png", np.roll(MASK, shift))
    scene = nerf.load_scene(tmp_path, masks=tmp_path / "found")
    for view in (*scene.train, *scene.test):
        assert (view.pixels[..., 3] == np.roll(MASK, names.index(view.name))).all()
    save(tmp_path / "flat/a.jpg.mask.png", MASK)
    with pytest.raises(ValueError, match="same sub-folders"):
        nerf.load_scene(tmp_path, masks=tmp_path / "flat")


def test_empty_missing_and_wrong_masks(tmp_path):
    write_scene(tmp_path, [f"{name}.jpg" for name in "abcd"])
    with pytest.raises(FileNotFoundError, match="found"):
        nerf.load_scene(tmp_path, masks=(found := tmp_path / "found"))
    save(found / "other.png", MASK)
    with pytest.raises(ValueError, match=r"such as b\.jpg\.mask\.png"):
        nerf.load_scene(tmp_path, masks=found)
    save(found / "b.png", 0 * MASK)
    with pytest.raises(ValueError, match="no object"):
        nerf.load_scene(tmp_path, masks=found)
    save(found / "a.png", MASK)
    save(found / "c.png", MASK)
    with pytest.warns(UserWarning) as said:
        scene = nerf.load_scene(tmp_path, masks=found)
    assert [view.name for view in (*scene.train, *scene.test)] == ["c.jpg", "a.jpg"]
    assert "no mask, and are left out: d.jpg" in str(said[0].message)
    assert "empty mask, and are left out: b.jpg" in str(said[1].message)
    Image.new("L", (32, 12), 255).save(found / "c.png")
    with pytest.raises(ValueError, match=r"c\.png: it is 32×12"):
        nerf.load_scene(tmp_path, masks=found)


def test_masks_of_a_mirrored_picture_in_an_llff_scene(tmp_path):
    save(tmp_path / "images/a.jpg", PIXELS, 2)
    save(tmp_path / "found/a.jpg.mask.png", MASK)
    pose = np.column_stack([np.eye(3, 4), (24, 32, 30)])
    np.save(tmp_path / "poses_bounds.npy", np.append(pose, (1, 2))[None])
    (view,) = nerf.load_scene(tmp_path, masks=tmp_path / "found").train
    assert ((view.pixels[..., 3] == 255) == (view.pixels[..., 0] > 128)).all()
