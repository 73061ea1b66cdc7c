"""Renders a camera path as frames, depth maps and videos."""

import contextlib
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from smalti import nerf

from ...core.text import counted
from ...files.atomic import written_by_smalti
from ...files.ledger.edits import find_action, make_room
from ...files.ledger.rules import Action
from ...files.ledger.states import is_intact
from ...files.write.saving import to_bytes
from ...nerf.files.views import write_depth, write_render
from ...nerf.project.folder import field_file, locked, saved_source
from ...nerf.scene.formats.camera_paths import in_scene_coordinates, read_camera_path
from ..console import complain, plain_warnings, progress_bars, say

_VIDEOS = "video.mp4", "depth.mp4"
_FRAME_SUFFIXES = {"frames": ".png", "depth": ".tif", "opacity": ".png"}  # by their folder
_DEFAULT_FPS = 30


def _sized(camera: nerf.Camera, size: str | None) -> nerf.Camera:
    """The camera at `--size`. Another aspect ratio crops the view, and keeps the pixels square."""
    if size is None:
        return camera
    if not (found := re.fullmatch(r"([1-9]\d{0,8})(?:[xX×]([1-9]\d{0,8}))?", size)):
        raise ValueError(f"--size must be like 640x480, or one number for the longest side: {size}")
    old = np.array([camera.width, camera.height])
    new = np.array([int(found[1]), int(found[2])] if found[2] else old * int(found[1]) / old.max())
    factor, (width, height) = (new / old).max(), np.ceil(new - 1e-9).astype(int).tolist()
    center = (camera.intrinsics[2:] - old / 2) * factor + (width / 2, height / 2)
    intrinsics = *camera.intrinsics[:2] * factor, *center
    return replace(camera, width=width, height=height, intrinsics=intrinsics)


def _on(background: np.ndarray, rgba: np.ndarray) -> np.ndarray:
    return background + rgba[..., 3:] * (rgba[..., :3] - background)


def depth_range(depths: list[np.ndarray]) -> tuple[float, float]:
    """The 1st and 99th percentiles of the depths that are not 0."""
    seen = np.concatenate([depth[depth > 0] for depth in depths])
    near, far = np.percentile(seen, (1, 99)) if len(seen) else (1, 2)
    return near, max(far, 1.001 * near)


def depth_picture(depth: np.ndarray, near: float, far: float) -> np.ndarray:
    """A depth map as gray disparity: near is white, far is dark gray, and nothing is black."""
    disparities = (1 / depth.clip(near, far) - 1 / far) / (1 / near - 1 / far)
    return to_bytes((0.15 + 0.85 * disparities) * (depth > 0))[..., None].repeat(3, axis=2)


def _has_mark(path: Path) -> bool:
    """Whether a frame or a video names smalti as its writer."""
    if path.name not in _VIDEOS:
        return written_by_smalti(path)
    from ...nerf.files.video import is_own_video

    return is_own_video(path)


def _frame_paths(folder: Path, kind: str, count: int) -> list[Path]:
    return [folder / kind / f"{number:05}{_FRAME_SUFFIXES[kind]}" for number in range(count)]


def _leftover_frames(folder: Path, wanted: set[Path]) -> list[Path]:
    """An earlier render's other frames, which would pass for part of this one. Edited ones stay."""
    leftovers = []
    for kind, suffix in _FRAME_SUFFIXES.items():
        for path in sorted(set((folder / kind).glob(f"*{suffix}")) - wanted):
            if not path.stem.isdecimal():
                continue
            if find_action(path) in (Action.REPLACE, Action.SET_ASIDE):
                leftovers.append(path)
            else:
                complain(f"{path} is not from this render, and is left as it is")
    return leftovers


def _scene_of(field: Path, workers: int | None) -> nerf.Scene:
    """The scene that a field's folder names, for its cameras: the images are small."""
    if (source := saved_source(field.parent)) is None:
        raise ValueError("the folder does not say where the scene is")
    small = replace(source, max_size=min(source.max_size, 128), masks=None)
    return small.read(field.parent, workers)


def _from_nerfstudio(
    cameras: list[nerf.Camera], field: nerf.Field, source: Path, workers: int | None
) -> list[nerf.Camera]:
    """Move a nerfstudio path to the scene's coordinates, and say how it was read.

    nerfstudio's normalization depends on all the scene's cameras, and a field holds only some.
    """
    try:
        scene = _scene_of(source, workers)
        captured = [view.camera for view in (*scene.train, *scene.test)]
    except (OSError, ValueError, ImportError):
        scene, captured = None, list(field._geometry.layout.cameras)
    moved = in_scene_coordinates(cameras, captured, bool(scene and scene.format == "colmap"))
    if moved is cameras:
        say("The path is taken to be in the scene's own coordinates.")
    else:
        say("The path is taken to be in nerfstudio's normalized coordinates.")
        if not scene:
            complain("the scene cannot be read, so only its training cameras place the path")
    return moved


@plain_warnings()
def run(
    fitted: Path,
    folder: Path | None,
    path: Path | None,
    frames: int,
    size: str | None,
    fps: int | None,
    video: bool,
    transparent: bool,
    opacity: bool,
    device: str,
    workers: int | None,
) -> None:
    """Run `smalti nerf render`."""
    if video:
        from ...nerf.files.video import writing_video
    field = nerf.load_field(source := field_file(fitted), device=device)
    folder, cameras = folder or source.parent / "render", field.orbit(frames)
    if path:
        found = read_camera_path(path, (cameras[0].width, cameras[0].height))
        cameras, fps = found.cameras, fps or found.fps
        if found.is_nerfstudio:
            cameras = _from_nerfstudio(cameras, field, source, workers)
    fps = (fps or _DEFAULT_FPS) if video else None
    first = _sized(cameras[0], size)
    cameras = [_sized(camera, f"{first.width}x{first.height}") for camera in cameras]
    previews = [camera.resized(32, 32) for camera in cameras[:: -(-len(cameras) // 8)]]
    span = depth_range([field.render(c, depth=True, workers=workers)[1] for c in previews])

    has_alpha = transparent or opacity
    kinds = ["frames", "depth", "opacity"] if opacity else ["frames", "depth"]
    paths = {kind: _frame_paths(folder, kind, len(cameras)) for kind in kinds}
    wanted = [frame for kind in kinds for frame in paths[kind]]
    with contextlib.ExitStack() as stack:
        stack.enter_context(locked(folder, lambda step: say(f"{step.stage}."), *_FRAME_SUFFIXES))
        leftovers = _leftover_frames(folder, set(wanted))
        videos = [folder / name for name in _VIDEOS]
        make_room(folder, wanted + leftovers + (videos if fps else []), _has_mark)
        if fps:
            add_color, add_depth = (
                stack.enter_context(writing_video(path, first.width, first.height, fps))
                for path in videos
            )
        else:
            for path in filter(Path.is_file, videos):
                complain(f"{path} is not from this render, and is left as it is")
        bars = stack.enter_context(progress_bars())
        for number, camera in enumerate(bars.track(cameras, description="Rendering")):
            image, depth = field.render(camera, depth=True, alpha=has_alpha, workers=workers)
            picture = _on(field.background, image) if has_alpha else image
            write_render(paths["frames"][number], image if transparent else picture)
            if opacity:
                write_render(paths["opacity"][number], image[..., 3])
            write_depth(paths["depth"][number], depth)
            if fps:
                add_color(to_bytes(picture))
                add_depth(depth_picture(depth, *span))
        for leftover in filter(is_intact, leftovers):
            leftover.unlink()
    also = ", with video.mp4 and depth.mp4" if fps else ""
    written = f"{counted(len(cameras), 'frame')} of {first.width}×{first.height}"
    say(f"Wrote {written} to {folder}{also}.")
