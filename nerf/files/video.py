"""Writes images as an MP4 video."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ...core.optional import import_optional
from ...files.ledger.edits import STAMP, check_replaceable, write_stamped

av = import_optional("av", "nerf", "video", "pass --no-video")

_COMMENT = "smalti"
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's codes


def is_own_video(path: Path) -> bool:
    """Whether the video names smalti as its writer."""
    try:
        with path.open("rb") as stream, av.open(stream, "r", "mp4") as video:
            return video.metadata.get("comment") == _COMMENT
    except Exception:  # whatever cannot be parsed is somebody else's
        return False


@contextlib.contextmanager
def writing_video(
    path: Path, width: int, height: int, rate: int
) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds an 8-bit RGB frame. H.264 pads an odd side by a pixel."""
    check_replaceable(path, is_own_video)
    stream = io.BytesIO()
    with av.open(stream, "w", "mp4") as video:
        video.metadata.update(comment=_COMMENT, description=STAMP)
        track = video.add_stream("h264", rate, {"crf": "18", "preset": "veryfast"})
        codec = track.codec_context
        codec.width, codec.height = width + width % 2, height + height % 2
        codec.pix_fmt = "yuv420p"
        # Without tags, a player guesses the matrix from the image's size.
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE

        def add(frame: np.ndarray) -> None:
            even = np.pad(frame, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
            rgb = av.VideoFrame.from_ndarray(even, "rgb24")
            yuv = rgb.reformat(format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG")
            video.mux(track.encode(yuv))

        yield add
        video.mux(track.encode())
    write_stamped(path, stream.getvalue(), is_own_video)
