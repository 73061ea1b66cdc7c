"""Tells whether pictures that were taken to share a focal length do, and gives each its own."""

from pathlib import Path
from typing import Any

import numpy as np

from ...core.optional import import_optional

pycolmap = import_optional("pycolmap", "capture", "finding the cameras")

_MAX_POINTS, _ITERATIONS = 2000, 15
_MIN_GAIN = 0.1  # of the squared error, beyond what the added parameters gain by chance


def _with_own_cameras(model: Any) -> Any:
    """A copy of the model with a camera for each picture, and a sample of its points."""
    copy = pycolmap.Reconstruction()
    for image in map(model.image, model.reg_image_ids()):
        camera = pycolmap.Camera(image.camera.todict() | {"camera_id": image.image_id})
        copy.add_camera_with_trivial_rig(camera)
        places = np.array([point.xy for point in image.points2D])
        own = pycolmap.Image(image.name, places, camera.camera_id, image.image_id)
        copy.add_image_with_trivial_frame(own, image.cam_from_world())
    points = [model.points3D[at] for at in sorted(model.point3D_ids())]
    points = [point for point in points if point.track.length() > 2]
    for point in points[:: len(points) // _MAX_POINTS + 1]:
        copy.add_point3D(point.xyz, point.track)
    return copy


def adjust_bundle(model: Any, *, focal: bool, distortion: bool) -> None:
    """Refine the poses and points, and these parts of the lenses."""
    options = pycolmap.BundleAdjustmentOptions(
        refine_focal_length=focal, refine_extra_params=distortion, print_summary=False
    )
    options.ceres.solver_options.max_num_iterations = _ITERATIONS
    options.ceres.solver_options.num_threads = 1
    problem = pycolmap.BundleAdjustmentConfig()
    for image in model.reg_image_ids():
        problem.add_image(image)
    problem.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    # Not `pycolmap.bundle_adjustment`, which turns the log back on.
    pycolmap.create_default_bundle_adjuster(options, problem, model).solve()
    model.update_point_3d_errors()


def _adjusted_error(model: Any, is_focal_free: bool) -> float:
    """The mean squared reprojection error after bundle adjustment, for each degree of freedom."""
    adjust_bundle(model, focal=is_focal_free, distortion=False)
    squares = sum(point.error**2 * point.track.length() for point in model.points3D.values())
    unknowns = 3 * model.num_points3D() + (7 if is_focal_free else 6) * model.num_reg_images()
    return squares / max(2 * model.compute_num_observations() - unknowns, 1)


def seems_to_zoom(model: Any) -> bool:
    """Whether a focal length for each picture explains a reconstruction's features far better."""
    copy = _with_own_cameras(model)
    if not copy.num_points3D():
        return False
    shared = _adjusted_error(copy, is_focal_free=False)
    return _adjusted_error(copy, is_focal_free=True) < (1 - _MIN_GAIN) * shared


def copy_with_own_cameras(database: Path, target: Path, names: set[str]) -> None:
    """Copy a database's features and verified matches, with a camera for each named picture."""
    with pycolmap.Database.open(database) as source, pycolmap.Database.open(target) as copy:
        for camera in source.read_all_cameras():
            copy.write_camera(camera, use_camera_id=True)
        for image in source.read_all_images():
            camera = image.camera_id
            if image.name in names:
                camera = copy.write_camera(source.read_camera(camera))
            own = pycolmap.Image(name=image.name, camera_id=camera, image_id=image.image_id)
            copy.write_image(own, use_image_id=True)
            copy.write_keypoints(image.image_id, source.read_keypoints(image.image_id))
        for pair, geometry in zip(*source.read_two_view_geometries(), strict=True):
            copy.write_two_view_geometry(*pycolmap.pair_id_to_image_pair(pair), geometry)
