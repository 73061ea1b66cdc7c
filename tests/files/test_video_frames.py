from fractions import Fraction

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from smalti.nerf.files.video_frames import pick_frames, read_frames, sharp_frames

av = pytest.importorskip("av")


def write_video(path, frames, rotation=0, aspect=None):
    with av.open(path, "w") as video:
        track = video.add_stream("h264", 30, {"crf": "12", "preset": "veryfast"})
        track.codec_context.height, track.codec_context.width, _ = frames[0].shape
        track.set_display_rotation(rotation)
        if aspect:
            track.codec_context.sample_aspect_ratio = aspect
        for frame in frames:
            video.mux(track.encode(av.VideoFrame.from_ndarray(frame.copy(), "rgb24")))
        video.mux(track.encode())


def test_blurred_frames_and_pauses_are_passed_over(tmp_path, photo):
    shifts = [*range(60), *[60] * 60, *range(60, 120)]
    frames = [photo[:128, shift : shift + 160] for shift in shifts]
    for number in range(len(frames)):
        if number % 3:
            frames[number] = gaussian_filter(frames[number], (0.5, 2, 0))
    write_video(tmp_path / "a.mp4", frames)
    numbers = np.array(sharp_frames(tmp_path / "a.mp4", lambda *_: None))
    assert len(numbers) >= 20 and not (numbers % 3).any()
    assert np.diff([shifts[number] for number in numbers]).max() <= 12
    assert ((numbers > 60) & (numbers < 120)).sum() <= 6


def test_the_number_of_frames_is_bounded():
    assert 100 < len(pick_frames(np.ones(20_000), np.full(20_000, 0.1))) <= 120
    assert len(pick_frames(np.ones(30), np.arange(30) > 0)) == 30  # each is a new view
    assert len(pick_frames(np.ones(30), np.zeros(30))) == 1


@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright(tmp_path, photo, turns):
    shown = photo[:96, :128]
    write_video(tmp_path / "a.mov", [np.rot90(shown, -turns)] * 3, 90 * turns)
    (frame,) = read_frames(tmp_path / "a.mov", [1], 1000)
    assert abs(frame.astype(int) - shown).mean() < 4


def test_pixels_become_square(tmp_path, photo):
    write_video(tmp_path / "a.mp4", [photo[:96, :96]] * 2, aspect=Fraction(4, 3))
    assert next(read_frames(tmp_path / "a.mp4", [0], 64)).shape == (48, 64, 3)


@pytest.mark.parametrize("content", ["", "text", "ffconcat version 1.0\nfile b.mp4\n"])
def test_what_is_no_video_is_refused(tmp_path, photo, monkeypatch, content):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "b.mp4", [photo[:96, :96]] * 2)
    (tmp_path / "a.mp4").write_text(content)
    with pytest.raises(ValueError, match="not a video"):
        sharp_frames(tmp_path / "a.mp4", lambda *_: None)
