"""Incremental structure from motion with pycolmap, and the reasons why it fails."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...core.optional import import_optional
from .pairs import choose_pairs
from .sources import Report, WorkingCopy

pycolmap = import_optional("pycolmap", "colmap", "finding the cameras")

MIN_PICTURES = 3
_SIFT_SIDE, _MAX_FEATURES, _MAX_SIFT_THREADS = 1024, 4096, 8
_FILM_DIAGONAL = 43.27  # of a 35 mm frame, in mm
_USUAL_FOCAL = 1.0  # in longest sides, where EXIF gives none
_MIN_FEATURES, _MIN_MATCHES = 50, 15
_MIN_PARALLAX = np.radians(2)
_PAIRS_PER_REPORT = 24

_NO_DETAIL = "too little detail"
_NO_OVERLAP = "nothing in common with the others"
_TOO_FEW_MATCHES = "too little overlap with the placed ones"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Silence COLMAP's log."""
    level, pycolmap.logging.minloglevel = pycolmap.logging.minloglevel, pycolmap.logging.FATAL
    try:
        yield
    finally:
        pycolmap.logging.minloglevel = level


def _add_camera(database: Path, copy: WorkingCopy) -> int:
    """Add a camera with radial distortion, and EXIF's focal length as its prior."""
    (width, height), on_film = copy.size, copy.lens.focal_35mm
    focal = on_film / _FILM_DIAGONAL * np.hypot(width, height) or _USUAL_FOCAL * max(copy.size)
    parameters = [focal, width / 2, height / 2, 0]
    camera = pycolmap.Camera(model="SIMPLE_RADIAL", width=width, height=height, params=parameters)
    camera.has_prior_focal_length = bool(on_film)
    with pycolmap.Database.open(database) as opened:
        return opened.write_camera(camera)


def _extract(database: Path, copies: Sequence[WorkingCopy], workers: int, report: Report) -> None:
    """Find SIFT features. Pictures of one size, lens and zoom share their intrinsics."""
    options = pycolmap.FeatureExtractionOptions()
    options.max_image_size, options.sift.max_num_features = _SIFT_SIDE, _MAX_FEATURES
    options.num_threads = min(workers, _MAX_SIFT_THREADS)
    groups, done, step = defaultdict(list), 0, 2 * options.num_threads
    for copy in copies:
        groups[copy.size, copy.lens].append(copy)
    report("Finding features", done, len(copies))
    for group in groups.values():
        reader = pycolmap.ImageReaderOptions(existing_camera_id=_add_camera(database, group[0]))
        for start in range(0, len(group), step):
            names = [copy.path.name for copy in group[start : start + step]]
            pycolmap.extract_features(
                database,
                group[0].path.parent,
                names,
                reader_options=reader,
                extraction_options=options,
                device=pycolmap.Device.cpu,
            )
            report("Finding features", done := done + len(names), len(copies))


def _match(database: Path, names: list[str], workers: int, report: Report) -> None:
    """Match and verify the pairs that are likely to overlap."""
    with pycolmap.Database.open(database) as opened:
        ids = [opened.read_image_with_name(name).image_id for name in names]
        pairs = choose_pairs(len(ids), lambda at: opened.read_descriptors(ids[at]).data)
    listing, step = database.with_name("pairs.txt"), _PAIRS_PER_REPORT * workers
    verification = pycolmap.TwoViewGeometryOptions()
    verification.ransac.random_seed = 0
    for start in range(0, len(pairs), step):
        report("Matching", start, len(pairs))
        listing.write_text("".join(f"{names[a]} {names[b]}\n" for a, b in pairs[start:][:step]))
        pycolmap.match_image_pairs(
            database,
            pycolmap.FeatureMatchingOptions(num_threads=workers),
            pycolmap.ImportedPairingOptions(match_list_path=listing),
            verification,
            device=pycolmap.Device.cpu,
        )
    report("Matching", len(pairs), len(pairs))


def _parallax(model: Any) -> float:
    """The median angle under which a point sees the cameras that see it."""
    centers = {at: model.images[at].projection_center() for at in model.reg_image_ids()}
    angles = [0.0]
    for point in itertools.islice(model.points3D.values(), 2000):
        rays = np.array([centers[seen.image_id] for seen in point.track.elements]) - point.xyz
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        angles.append(np.arccos((rays @ rays.T).min().clip(-1, 1)))
    return float(np.median(angles))


def _map(database: Path, copies: Sequence[WorkingCopy], workers: int, report: Report) -> Any:
    """The model with the most pictures, or None."""
    options = pycolmap.IncrementalPipelineOptions(num_threads=workers, random_seed=0)
    options.min_model_size = MIN_PICTURES
    options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
    options.ba_global_max_refinements = 2
    placed = 0

    def count(now: int) -> None:
        nonlocal placed
        report("Placing cameras", min(placed := now, len(copies)), len(copies))

    count(0)
    models = pycolmap.incremental_mapping(
        database,
        copies[0].path.parent,
        database.with_name("models"),
        options,
        initial_image_pair_callback=lambda: count(2),
        next_image_callback=lambda: count(placed + 1),
    )
    whole = (m for m in models.values() if m.num_reg_images() >= MIN_PICTURES)
    usable = [model for model in whole if _parallax(model) >= _MIN_PARALLAX]
    best = max(usable, key=lambda model: model.num_reg_images(), default=None)
    count(best.num_reg_images() if best else 0)
    return best


def _diagnose(database: Path) -> tuple[dict[str, str], bool]:
    """Why each picture would not be placed, and whether a homography explains most matches."""
    kinds = pycolmap.TwoViewGeometryConfiguration
    flat = kinds.PLANAR, kinds.PANORAMIC, kinds.PLANAR_OR_PANORAMIC, kinds.WATERMARK
    matched, matches = set(), np.zeros(2)
    with pycolmap.Database.open(database) as opened:
        for pair, geometry in zip(*opened.read_two_view_geometries(), strict=True):
            if len(geometry.inlier_matches) >= _MIN_MATCHES:
                matched.update(pycolmap.pair_id_to_image_pair(pair))
                matches[int(kinds(geometry.config) in flat)] += len(geometry.inlier_matches)
        reasons = {}
        for image in opened.read_all_images():
            has_detail = opened.num_keypoints_for_image(image.image_id) >= _MIN_FEATURES
            unmatched = _NO_OVERLAP if has_detail else _NO_DETAIL
            reasons[image.name] = _TOO_FEW_MATCHES if image.image_id in matched else unmatched
    return reasons, matches[1] > matches[0]


def _cause(reasons: list[str], is_flat: bool) -> str:
    """Why no model came of the pictures, and the remedy."""
    if 2 * reasons.count(_NO_DETAIL) >= len(reasons):
        return (
            "they have too little detail; take sharp pictures in good light, with the subject on "
            "a patterned surface"
        )
    if is_flat and 2 * reasons.count(_TOO_FEW_MATCHES) > len(reasons):
        return (
            "they were taken from one spot, or show only a flat surface; walk around the subject, "
            "and do not just turn the camera or the subject"
        )
    return "they overlap too little; take more, a small step apart, of a subject that keeps still"


def reconstruct(
    copies: Sequence[WorkingCopy], folder: Path, workers: int, report: Report
) -> tuple[Any, dict[str, str]]:
    """The largest `pycolmap.Reconstruction`, and by name, why each other picture is not in it."""
    database = folder / "database.db"
    with _quiet():
        _extract(database, copies, workers, report)
        _match(database, [copy.path.name for copy in copies], workers, report)
        reasons, is_flat = _diagnose(database)
        model = _map(database, copies, workers, report)
    if model is None:
        cause = _cause(list(reasons.values()), is_flat)
        raise ValueError(f"none of the {len(copies)} pictures could be placed: {cause}")
    placed = {model.images[at].name for at in model.reg_image_ids()}
    return model, {c.name: reasons[c.path.name] for c in copies if c.path.name not in placed}
