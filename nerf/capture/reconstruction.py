"""Incremental structure from motion with pycolmap, and the reasons why it fails."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...core.optional import import_optional
from .assessment import MIN_MATCHES, MIN_PICTURES, Candidate, assess
from .pairs import choose_pairs
from .sources import Report, WorkingCopy

pycolmap = import_optional("pycolmap", "capture", "finding the cameras")

_SIFT_SIDE, _MAX_FEATURES, _MAX_SIFT_THREADS = 1024, 4096, 8
_FILM_DIAGONAL = 43.27  # of a 35 mm frame, in mm
_USUAL_FOCAL = 1.0  # in longest sides, where EXIF gives none
_MIN_FEATURES, _MAX_MAPPINGS = 50, 3
_PAIRS_PER_REPORT = 24
_SMALL_SIDE, _ENOUGH_PLACED = 512, 0.8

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


@dataclass(frozen=True)
class _Attempt:
    """One run of COLMAP. A thorough one finds fainter features, and accepts fewer matches."""

    copies: Sequence[WorkingCopy]
    database: Path
    is_thorough: bool
    workers: int
    report: Report

    @property
    def tolerance(self) -> float:
        """The largest reprojection error, in pixels. COLMAP's own 4 suits large pictures."""
        return float(np.clip(np.median([max(copy.size) for copy in self.copies]) / 400, 1.5, 4))

    def extract(self) -> None:
        """Find SIFT features. Pictures of one size, lens and zoom share their intrinsics."""
        options = pycolmap.FeatureExtractionOptions()
        options.max_image_size, options.sift.max_num_features = _SIFT_SIDE, _MAX_FEATURES
        options.num_threads = min(self.workers, _MAX_SIFT_THREADS)
        if self.is_thorough:
            options.sift.peak_threshold, options.sift.octave_resolution = 0.003, 5
        groups, done, step = defaultdict(list), 0, 2 * options.num_threads
        for copy in self.copies:
            groups[copy.size, copy.lens].append(copy)
        self.report("Finding features", done, len(self.copies))
        for group in groups.values():
            camera = _add_camera(self.database, group[0])
            for start in range(0, len(group), step):
                names = [copy.path.name for copy in group[start : start + step]]
                pycolmap.extract_features(
                    self.database,
                    group[0].path.parent,
                    names,
                    reader_options=pycolmap.ImageReaderOptions(existing_camera_id=camera),
                    extraction_options=options,
                    device=pycolmap.Device.cpu,
                )
                self.report("Finding features", done := done + len(names), len(self.copies))

    def match(self) -> None:
        """Match and verify the pairs that are likely to overlap."""
        names = [copy.path.name for copy in self.copies]
        with pycolmap.Database.open(self.database) as opened:
            ids = [opened.read_image_with_name(name).image_id for name in names]
            pairs = choose_pairs(len(ids), lambda at: opened.read_descriptors(ids[at]).data)
        listing, step = self.database.with_suffix(".txt"), _PAIRS_PER_REPORT * self.workers
        options, verification = pycolmap.FeatureMatchingOptions(), pycolmap.TwoViewGeometryOptions()
        options.num_threads, options.guided_matching = self.workers, self.is_thorough
        verification.ransac.random_seed, verification.ransac.max_error = 0, self.tolerance
        for start in range(0, len(pairs), step):
            self.report("Matching", start, len(pairs))
            lines = (f"{names[a]} {names[b]}\n" for a, b in pairs[start : start + step])
            listing.write_text("".join(lines))
            pairing = pycolmap.ImportedPairingOptions(match_list_path=listing)
            pycolmap.match_image_pairs(
                self.database, options, pairing, verification, device=pycolmap.Device.cpu
            )
        self.report("Matching", len(pairs), len(pairs))

    def _map(self, seed: int) -> list[Any]:
        """Place the cameras, as one model or as several."""
        options = pycolmap.IncrementalPipelineOptions(num_threads=self.workers, random_seed=seed)
        options.min_model_size, mapper = MIN_PICTURES, options.mapper
        options.ba_global_frames_ratio = options.ba_global_points_ratio = 1.4
        options.ba_global_max_refinements = 2
        mapper.filter_max_reproj_error = mapper.init_max_error = self.tolerance
        mapper.abs_pose_max_error = 3 * self.tolerance
        if self.is_thorough:
            mapper.init_min_num_inliers, mapper.abs_pose_min_num_inliers = 50, MIN_MATCHES
            options.triangulation.ignore_two_view_tracks = seed % 2 == 1
        placed, total = 0, len(self.copies)

        def count(now: int) -> None:
            nonlocal placed
            self.report("Placing cameras", min(placed := now, total), total)

        count(0)
        models = pycolmap.incremental_mapping(
            self.database,
            self.copies[0].path.parent,
            self.database.with_suffix(f".{seed}"),
            options,
            initial_image_pair_callback=lambda: count(2),
            next_image_callback=lambda: count(placed + 1),
        )
        return list(models.values())

    def candidates(self) -> list[Candidate]:
        """Extract, match and map. A poor first pair can spoil a model, so it may map again."""
        self.extract()
        self.match()
        with pycolmap.Database.open(self.database) as opened:
            pairs, geometries = opened.read_two_view_geometries()
        matches = {
            pycolmap.pair_id_to_image_pair(pair): geometry.inlier_matches
            for pair, geometry in zip(pairs, geometries, strict=True)
        }
        found: list[Candidate] = []
        for seed in range(_MAX_MAPPINGS):
            found += filter(None, (assess(model, matches) for model in self._map(seed)))
            if found and max(found, key=_matches).is_good:
                break
        placed = max(found, key=_matches).model.num_reg_images() if found else 0
        self.report("Placing cameras", placed, len(self.copies))
        return found


def _matches(candidate: Candidate) -> int:
    return candidate.matches


def _diagnose(database: Path) -> tuple[dict[str, str], bool]:
    """Why each picture would not be placed, and whether a homography explains most matches."""
    kinds = pycolmap.TwoViewGeometryConfiguration
    flat = kinds.PLANAR, kinds.PANORAMIC, kinds.PLANAR_OR_PANORAMIC, kinds.WATERMARK
    matched, matches = set(), np.zeros(2)
    with pycolmap.Database.open(database) as opened:
        for pair, geometry in zip(*opened.read_two_view_geometries(), strict=True):
            if len(geometry.inlier_matches) >= MIN_MATCHES:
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
    is_small = max(max(copy.size) for copy in copies) <= _SMALL_SIDE  # thorough costs little

    def again(stage: str, done: int, total: int) -> None:
        report(f"{stage}, more closely", done, total)

    attempts = [_Attempt(copies, folder / "first.db", is_small, workers, report)]
    if not is_small:
        attempts.append(_Attempt(copies, folder / "second.db", True, workers, again))
    found: list[Candidate] = []
    with _quiet():
        for attempt in attempts:
            found += attempt.candidates()
            if any(c.model.num_reg_images() >= _ENOUGH_PLACED * len(copies) for c in found):
                break
        reasons, is_flat = _diagnose(attempt.database)
    if not found:
        cause = _cause(list(reasons.values()), is_flat)
        raise ValueError(f"none of the {len(copies)} pictures could be placed: {cause}")
    model = max(found, key=_matches).model
    placed = {model.images[at].name for at in model.reg_image_ids()}
    return model, {c.name: reasons[c.path.name] for c in copies if c.path.name not in placed}
