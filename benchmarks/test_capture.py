"""From photographs to a mesh, on two threads."""

from functools import partial

import numpy as np
import pytest

from benchmarks.balls import coverage, distances_to_surface, pixel_width
from smalti import nerf

THREADS = 2


def test_mesh_accuracy(benchmark, note):
    """The generated scene's mesh against its true surface, in training pixels at its center."""
    scene = nerf.generated_scene()
    field = nerf.fit(scene, steps=1000, workers=THREADS)
    mesh = benchmark.pedantic(partial(nerf.extract_mesh, field, scene, workers=THREADS))
    pixel = pixel_width(scene)
    distances, areas = distances_to_surface(mesh)
    mean = np.average(distances, weights=areas) / pixel
    covered = coverage(mesh, scene, pixel)
    benchmark.extra_info.update(mean_pixels=mean, covered=covered)
    note(
        f"{mean:.2f} pixels from the true surface on average, and {distances.max() / pixel:.1f} at "
        f"most; {covered:.1%} of what three views see is within one; "
        f"{len(mesh.faces):,} triangles in {benchmark.stats['median']:.1f} s"
    )


@pytest.mark.parametrize("name", ["castle", "fox"])
def test_find_cameras(benchmark, note, data_folder, tmp_path, name):
    """The cameras' positions against those that come with the scene, after a similarity."""
    from scipy.spatial import procrustes

    pytest.importorskip("pycolmap")
    if not (folder := data_folder / "nerf" / name).is_dir():
        pytest.skip(f"needs the data set nerf/{name}; point --data at it")
    find = partial(nerf.find_cameras, folder / "images", tmp_path, workers=THREADS)
    capture = benchmark.pedantic(find)
    found, given = (
        {v.name.split("/")[-1].split(".")[0]: v.camera.position for v in (*s.train, *s.test)}
        for s in map(nerf.load_scene, (capture.folder, folder))
    )
    error = np.sqrt(procrustes([given[key] for key in found], list(found.values()))[2])
    note(
        f"{len(found)} of {len(given)} placed in {benchmark.stats['median']:.1f} s, "
        f"{error:.1%} of their spread from the given positions"
    )
