"""Incremental structure from motion with pycolmap, and the reasons why it fails."""

import contextlib
import functools
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...core.optional import import_optional
from .assessment import MIN_MATCHES, MIN_PICTURES, Candidate, assess
from .pairs import choose_pairs
from .sources import MaskFinder, Report, WorkingCopy
from .zoom import adjust_bundle, copy_with_own_cameras, seems_to_zoom

pycolmap = import_optional("pycolmap", "capture", "finding the cameras")

_SIFT_SIDE, _MAX_FEATURES, _MAX_SIFT_THREADS = 1024, 4096, 8
_FILM_DIAGONAL = 43.27  # of a 35 mm frame, in mm
_USUAL_FOCAL = 1.0  # in longest sides, where EXIF gives none
_MIN_FEATURES, _MAX_MAPPINGS = 50, 3
_PAIRS_PER_REPORT = 24
_SMALL_SIDE, _ENOUGH_PLACED = 512, 0.8
_MIN_TURN = np.radians(30)  # cameras that turn less may have been placed by a turntable's backdrop
_STILL = 0.001  # of the longest side: a feature that moves less has kept its place
_STILL_SHARE = 0.3

_NO_DETAIL = "too little detail"
_NO_OVERLAP = "nothing in common with the others"
_TOO_FEW_MATCHES = "too little overlap with the placed ones"
_TURNTABLE = (
    "their background keeps its place; walk around the subject, or if it is on a turntable, "
    "give masks of it with --masks or --object"
)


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
    masks: Path | None = None  # a folder, as COLMAP reads it
    is_zooming: bool = False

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
            reader = pycolmap.ImageReaderOptions(existing_camera_id=camera)
            if self.masks:
                reader.mask_path = self.masks
            for start in range(0, len(group), step):
                names = [copy.path.name for copy in group[start : start + step]]
                pycolmap.extract_features(
                    self.database,
                    group[0].path.parent,
                    names,
                    reader_options=reader,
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
        # One picture's distortion would trade against its focal length, so it is fitted last.
        options.ba_refine_extra_params = mapper.abs_pose_refine_extra_params = not self.is_zooming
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

    def _mapped(self) -> Candidate | None:
        """The best model. A poor first pair can spoil one, so it may map again."""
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
        return max(found, key=_matches, default=None)

    def _with_zoom(self, shared: Candidate | None) -> Candidate | None:
        """The model with a focal length for each picture that states none, if that is better."""
        names = {copy.path.name for copy in self.copies if not copy.lens.is_stated}
        if not names:
            return shared
        is_likely = shared is not None and seems_to_zoom(shared.model)
        if shared and shared.is_good and not is_likely:
            return shared
        database = self.database.with_stem(f"{self.database.stem}-zoom")
        copy_with_own_cameras(self.database, database, names)
        zooming = replace(self, database=database, is_zooming=True)._mapped()
        # More parameters always explain a few more matches.
        needed = shared.matches * (0.95 if is_likely else 1.1) if shared else 0
        if not zooming or zooming.matches < needed:
            return shared
        adjust_bundle(zooming.model, focal=True, distortion=True)
        return zooming

    def run(self) -> Candidate | None:
        """Extract, match and map."""
        self.extract()
        self.match()
        best = self._with_zoom(self._mapped())
        self.report("Placing cameras", _placed(best), len(self.copies))
        return best


def _matches(candidate: Candidate) -> int:
    return candidate.matches


def _placed(candidate: Candidate | None) -> int:
    return candidate.model.num_reg_images() if candidate else 0


def _turn(candidate: Candidate | None) -> float:
    """The largest angle between two cameras' axes."""
    if not candidate:
        return 0
    images = map(candidate.model.image, candidate.model.reg_image_ids())
    axes = np.array([image.viewing_direction() for image in images])
    return float(np.arccos((axes @ axes.T).min().clip(-1, 1)))


def _is_backdrop_still(database: Path, side: int) -> bool:
    """Whether a typical pair of pictures has many features in the very same place."""
    shares = []
    with pycolmap.Database.open(database) as opened:
        places = functools.cache(lambda image: opened.read_keypoints(image)[:, :2])
        for pair, matches in zip(*opened.read_all_matches(), strict=True):
            if len(matches) >= MIN_MATCHES:
                first, second = map(places, pycolmap.pair_id_to_image_pair(pair))
                distances = np.linalg.norm(first[matches[:, 0]] - second[matches[:, 1]], axis=1)
                shares.append(np.mean(distances < max(_STILL * side, 0.5)))
    return bool(shares and np.median(shares) > _STILL_SHARE)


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


def _cause(reasons: list[str], is_flat: bool, is_still: bool) -> str:
    """Why no model came of the pictures, and the remedy."""
    if 2 * reasons.count(_NO_DETAIL) >= len(reasons):
        return (
            "they have too little detail; take sharp pictures in good light, with the subject on "
            "a patterned surface"
        )
    if is_still:
        return _TURNTABLE
    if is_flat and 2 * reasons.count(_TOO_FEW_MATCHES) > len(reasons):
        return (
            "they were taken from one spot, or show only a flat surface; walk around the subject, "
            "and do not just turn the camera or the subject"
        )
    return "they overlap too little; take more, a small step apart, of a subject that keeps still"


def _save_masks(copies: Sequence[WorkingCopy], find_masks: MaskFinder, folder: Path) -> bool:
    """Write the object's masks for COLMAP, and return whether enough pictures have one."""
    masks = find_masks(copies)
    folder.mkdir()
    for copy, mask in zip(copies, masks, strict=True):
        image = Image.new("L", copy.size)
        if mask is not None:
            image = Image.fromarray(mask * np.uint8(255))
        image.save(folder / f"{copy.path.name}.png", compress_level=1)
    return sum(mask is not None for mask in masks) >= MIN_PICTURES


def reconstruct(
    copies: Sequence[WorkingCopy],
    folder: Path,
    find_masks: MaskFinder | None,
    workers: int,
    report: Report,
) -> tuple[Any, dict[str, str]]:
    """The largest `pycolmap.Reconstruction`, and by name, why each other picture is not in it.

    Whole pictures give the best cameras, so the masks are asked for only if those may be wrong.
    """
    side, enough = max(max(copy.size) for copy in copies), _ENOUGH_PLACED * len(copies)
    is_small = side <= _SMALL_SIDE  # thorough costs little

    def again(how: str, masks: Path | None = None) -> _Attempt:
        def note(stage: str, done: int, total: int) -> None:
            report(f"{stage}, {how}", done, total)

        return _Attempt(copies, folder / f"{how}.db", True, workers, note, masks)

    attempt = _Attempt(copies, folder / "first.db", is_small, workers, report)
    with _quiet():
        best = attempt.run()
        is_still = _is_backdrop_still(attempt.database, side)
        if _placed(best) < enough and not is_small and not is_still:
            attempt = again("more closely")
            best = max(filter(None, [best, attempt.run()]), key=_matches, default=None)
        is_doubtful = is_still or _placed(best) < enough or _turn(best) < _MIN_TURN
        if is_doubtful and find_masks and _save_masks(copies, find_masks, folder / "masks"):
            masked = again("on the object", folder / "masks")
            found = masked.run()
            is_truer = _placed(found) >= enough and (is_still or _turn(found) > 2 * _turn(best))
            if not best or _placed(found) > _placed(best) or is_truer:
                attempt, best, is_still = masked, found, False
        reasons, is_flat = _diagnose(attempt.database)
    if not best:
        cause = _cause(list(reasons.values()), is_flat, is_still)
        raise ValueError(f"none of the {len(copies)} pictures could be placed: {cause}")
    if is_still and not find_masks:
        warnings.warn(f"the pictures will not fit one scene, since {_TURNTABLE}", stacklevel=4)
    placed = {best.model.images[at].name for at in best.model.reg_image_ids()}
    return best.model, {c.name: reasons[c.path.name] for c in copies if c.path.name not in placed}
