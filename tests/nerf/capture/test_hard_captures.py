"""Zooms, turntables, letterboxes, drone flights and wrong masks give the right scene."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial import procrustes

from smalti import nerf
from smalti.nerf.capture.sources import copy_frames
from smalti.nerf.scene.formats.object_masks import cut_out
from smalti.nerf.scene.layout import estimate_layout, look_at
from tests.nerf.capture.room import camera_at, photograph, save

AZIMUTHS = 0.12 * np.arange(8)


def placed_cameras(folder, **options):
    """The cameras of numbered photographs, which must lie along `AZIMUTHS`."""
    pytest.importorskip("pycolmap")
    scene = nerf.load_scene(nerf.find_cameras(folder / "in", folder / "out", **options).folder)
    cameras = [view.camera for view in sorted([*scene.train, *scene.test], key=lambda v: v.name)]
    truth = [camera_at(azimuth).position for azimuth in AZIMUTHS]
    assert procrustes(truth, [camera.position for camera in cameras])[2] < 0.04**2
    return cameras


@pytest.mark.parametrize("zooms", [np.linspace(0.9, 1.5, 8), np.resize([1, 1.4, 1.2], 8)])
def test_pictures_at_several_zooms_with_no_exif(tmp_path, zooms):
    for number, (azimuth, zoom) in enumerate(zip(AZIMUTHS, zooms, strict=True)):
        save(tmp_path / f"in/{number}.png", photograph(azimuth, zoom=zoom)[0])
    focals = [camera.intrinsics[0] for camera in placed_cameras(tmp_path)] / zooms
    assert np.ptp(focals) < 0.08 * focals.mean()


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_turntable_is_placed_by_its_masks(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (40, 54, 3), np.uint8)
    backdrop = np.array(Image.fromarray(noise).resize((160, 120), Image.Resampling.BICUBIC))
    for number, azimuth in enumerate(AZIMUTHS):
        pixels, is_ball = photograph(azimuth)
        save(tmp_path / f"in/{number}.png", np.where(is_ball[..., None], pixels, backdrop))
        save(tmp_path / f"masks/{number}.png", is_ball * np.uint8(255))
    # Whether or not COLMAP finds some model, the remedy is named.
    with pytest.raises((ValueError, UserWarning), match="turntable, give masks"):
        placed_cameras(tmp_path)
    placed_cameras(tmp_path, masks=tmp_path / "masks")


@pytest.mark.parametrize(
    ("bars", "level"), [((24, 0), 0), ((0, 40), 255), ((16, 16), 16), ((0, 0), 0)]
)
def test_the_bars_of_a_video_are_cropped(tmp_path, bars, level):
    pytest.importorskip("av")
    from tests.files.test_video_frames import write_video

    shots = [photograph(azimuth) for azimuth in AZIMUTHS[:4]]
    # With no bars, a ball on black is not to be cropped.
    pictures = [pixels if any(bars) else pixels * ball[..., None] for pixels, ball in shots]
    widths = [(bar, bar) for bar in (*bars, 0)]
    write_video(tmp_path / "a.mp4", [np.pad(p, widths, constant_values=level) for p in pictures])
    copy = copy_frames(tmp_path / "a.mp4", tmp_path, 1600, lambda *_: None)[0]
    found, (down, across) = np.array(Image.open(copy.path), int), 2 * np.sign(bars)
    expected = pictures[int(copy.name[6:12])][down : 120 - down, across : 160 - across]
    assert found.shape == expected.shape == (*copy.size[::-1], 3)
    assert abs(found - expected).mean() < 10


def flight(pitch, course, points=None):
    """Views along a line, which look along x and down by `pitch` degrees."""
    random, views = np.random.default_rng(0), []
    for step in range(12):
        down, yaw = np.radians(random.normal((pitch, 0), 0.3))
        back = np.array([-np.cos(down), yaw, np.sin(down)])
        top = np.array([np.sin(down), 0, np.cos(down)])
        place = step * np.array(course) + random.normal((0, 0, 10), 0.02)
        camera = nerf.Camera(8, 8, (8, 8, 4, 4), np.column_stack([look_at(back, top), place]))
        views.append(nerf.View(camera, np.zeros((8, 8, 3)), depths=(5, 30), points=points))
    return views


GROUND = np.random.default_rng(0).normal((20, 0, 0), (8, 8, 0.2), (50, 3))
WALL = np.random.default_rng(0).normal((20, 0, 10), (0.2, 8, 8), (50, 3))


@pytest.mark.parametrize(
    ("pitch", "course", "points"),
    [
        (35, (1, 0, 0), None),
        (60, (-1, 0.5, 0), None),
        (90, (1, 0, 0), GROUND),
        (40, (0, 1, 0), GROUND),
        (0, (0, 1, 0), WALL),
        (0, (1, 0, 0), WALL),
    ],
    ids=["ahead", "backward", "nadir", "sideways", "along a wall", "toward a wall"],
)
def test_a_straight_level_flight_is_level(pitch, course, points):
    assert estimate_layout(flight(pitch, course, points)).up[2] > np.cos(np.radians(5))


DAMAGE = {
    "top lost": lambda mask: mask * (np.arange(48)[:, None] > 24),
    "side lost": lambda mask: mask * (np.arange(48) > 24),
    "hollow": lambda mask: mask * np.pad(np.zeros((14, 14), bool), 17, constant_values=True),
    "the background": lambda mask: 255 - mask,
    "with the floor": lambda mask: np.maximum(mask, 255 * (np.arange(48)[:, None] > 26)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_masks_that_the_others_contradict_are_named_and_left_out(tmp_path, balls, damage):
    views = [*balls.train, *balls.test]
    wrong = [*balls.train[2::6], balls.test[1]]
    for view in views:
        mask = view.pixels[..., 3]
        mask = DAMAGE[damage](mask) if view in wrong else mask
        save(tmp_path / f"{view.name}.png", mask.astype(np.uint8))
    train, test = (
        [replace(view, pixels=view.pixels[..., :3]) for view in part]
        for part in (balls.train, balls.test)
    )
    with pytest.warns(UserWarning, match=f"6 of 33 .* contradict.*{wrong[0].name}"):
        scene = cut_out(nerf.Scene(train, test), tmp_path, {}, 1)
    kept = {view.name: view for view in (*scene.train, *scene.test)}
    for view in views:
        if view not in wrong:
            assert kept[view.name].mask is None
        elif view in balls.test or damage in ("the background", "with the floor"):
            assert view.name not in kept
        else:  # what the mask lacks is ignored, and the rest of the picture is fitted
            mended = kept[view.name]
            is_lacking = (view.pixels[..., 3] > 127) & (mended.pixels[..., 3] == 0)
            assert is_lacking.any() and not mended.mask[is_lacking].any()
            assert mended.mask.mean() > 0.5
