"""Reads a video's frames upright, and picks sharp ones that are spread along its motion."""

import contextlib
from collections.abc import Callable, Collection, Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter, laplace, median_filter

from ...core.optional import import_optional
from ...files.picture import MAX_PIXELS, check_size

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg"}
# Named, so that no file is taken for a playlist, which could open other files or the network.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg"
_GRAY_SIDE, _THUMBNAIL_SIDE = 480, 32
_MIN_FRAMES, _MAX_FRAMES = 24, 120
_MOTION_PER_FRAME = 0.4  # the RMS change of a thumbnail of unit variance: a shift of about 3%
_MIN_RELATIVE_SHARPNESS = 0.4


def _decoded(path: Path, report: Callable[[int, int], object]) -> Generator[tuple[Any, float]]:
    """Each frame, with the width of its pixels over their height."""
    av = import_optional("av", "capture", "reading a video")
    options = {"format_whitelist": _CONTAINERS}
    if not path.stat().st_size:
        raise ValueError(f"cannot use {path}: it is empty, and not a video")
    try:
        with path.open("rb") as stream, av.open(stream, "r", container_options=options) as video:
            if (track := video.streams.best("video")) is None:
                raise ValueError(f"cannot use {path}: it has sound, but no picture")
            if (codec := track.codec_context) is None:
                raise ValueError(f"cannot use {path}: FFmpeg has no decoder for its picture")
            check_size((codec.width, codec.height), MAX_PIXELS)
            codec.thread_type = "AUTO"
            seconds = (video.duration or 0) / av.time_base
            total = track.frames or round(seconds * (track.average_rate or 30))
            for number, frame in enumerate(video.decode(track), 1):
                yield frame, float(track.sample_aspect_ratio or 1)
                report(number, max(number, total))
    except av.FFmpegError as error:
        raise ValueError(f"cannot use {path}: it is not a video, or is damaged") from error


def _shrunk(frame: Any, aspect: float, side: int, layout: str) -> np.ndarray:
    """The frame with square pixels, and at most `side` of them along a side."""
    size = np.array([frame.width * aspect, frame.height])
    width, height = np.rint(size * min(1, side / size.max())).clip(1).astype(int).tolist()
    return frame.to_ndarray(width=width, height=height, format=layout, interpolation="AREA")


def _as_displayed(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """The frame's pixels turned and mirrored by its display matrix, to the nearest quarter turn."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    # FFmpeg shows the pixel at (x, y) at (a x + c y, b x + d y).
    (a, b), (c, d) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
    if abs(b) > abs(a):
        pixels, across, down = pixels.swapaxes(0, 1), c, b
    else:
        across, down = a, d
    if across < 0:
        pixels = pixels[:, ::-1]
    return pixels[::-1] if down < 0 else pixels


def pick_frames(sharpness: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """The sharpest frame of each stretch of equal motion, unless its neighbors are far sharper."""
    total = np.minimum(motion, _MOTION_PER_FRAME).sum() + 1e-9
    step = np.clip(_MOTION_PER_FRAME, total / (_MAX_FRAMES - 1), total / _MIN_FRAMES)
    stretches = (np.minimum(motion, _MOTION_PER_FRAME).cumsum() / step + 1e-6).astype(int)
    order = np.lexsort((-sharpness, stretches))
    best = order[np.unique(stretches[order], return_index=True)[1]]
    typical = median_filter(sharpness[best], 7, mode="mirror")
    return best[sharpness[best] >= _MIN_RELATIVE_SHARPNESS * typical]


def sharp_frames(path: Path, report: Callable[[int, int], object]) -> list[int]:
    """The numbers of the frames to use. Sharpness is the variance of the Laplacian."""
    sharpness, motion, last = [], [], None
    for frame, aspect in _decoded(path, report):
        gray = _shrunk(frame, aspect, _GRAY_SIDE, "gray").astype(np.float32)
        sharpness.append(laplace(gray).var())
        # Smoothed, so that blur does not count as motion.
        small = _shrunk(frame, aspect, _THUMBNAIL_SIDE, "gray").astype(np.float32)
        small = gaussian_filter(small - small.mean(), 0.7) / (small.std() + 1)
        is_comparable = last is not None and last.shape == small.shape
        motion.append(np.sqrt(np.mean((small - last) ** 2)) if is_comparable else 0)
        last = small
    if not sharpness:
        raise ValueError(f"cannot use {path}: it has no frames")
    return pick_frames(np.array(sharpness), np.array(motion)).tolist()


def read_frames(path: Path, numbers: Collection[int], side: int) -> Iterator[np.ndarray]:
    """These frames in order, as upright 8-bit RGB of at most `side` pixels along a side."""
    wanted = set(numbers)
    with contextlib.closing(_decoded(path, lambda *_: None)) as frames:
        for number, (frame, aspect) in zip(range(max(wanted) + 1), frames, strict=False):
            if number in wanted:
                yield _as_displayed(_shrunk(frame, aspect, side, "rgb24"), frame)
