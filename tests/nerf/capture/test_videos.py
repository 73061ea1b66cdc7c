"""A video's frames reach the capture as a player shows them."""

import os

import numpy as np
import pytest
from PIL import Image

from smalti import nerf
from tests.nerf.capture.room import photograph

av = pytest.importorskip("av")
pytest.importorskip("pycolmap")

SHOWN = [photograph(0.12 * number)[0] for number in range(4)]


def write(path, frames, codec, prepare):
    with open(path, "wb") as stream, av.open(stream, "w", path.suffix[1:]) as video:
        track = video.add_stream(codec, 30)
        track.codec_context.height, track.codec_context.width, _ = frames[0].shape
        track.codec_context.bit_rate = 10**7
        prepare(video, track)
        for frame in frames:
            video.mux(track.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        video.mux(track.encode())


def assert_is_shown(video, folder):
    capture = nerf.find_cameras(video, folder)
    for name in capture.placed:
        found = np.array(Image.open(folder / "images" / name), int)
        assert abs(found - SHOWN[int(name[6:12])]).mean() < 8


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_every_display_matrix(tmp_path, turns, is_mirrored):
    # A player turns the frame, and then mirrors it.
    stored = [np.rot90(np.fliplr(frame) if is_mirrored else frame, -turns) for frame in SHOWN]

    def prepare(_, track):
        track.set_display_rotation(90 * turns, hflip=is_mirrored)

    write(tmp_path / "a.mp4", stored, "h264", prepare)
    assert_is_shown(tmp_path / "a.mp4", tmp_path / "out")


def test_titles_and_a_name_in_latin_1(tmp_path):
    def prepare(video, track):
        video.metadata["title"] = track.metadata["title"] = "summer"

    write(tmp_path / "a.avi", SHOWN, "mpeg4", prepare)
    content = (tmp_path / "a.avi").read_bytes()
    assert content.count(b"summer") == 2
    path = tmp_path / os.fsdecode("été.avi".encode("latin-1"))
    path.write_bytes(content.replace(b"summer", "l'été!".encode("latin-1")))
    assert_is_shown(path, tmp_path / "out")
