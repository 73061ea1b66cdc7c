"""Exports a fit, and scores and draws the model: `python -m benchmarks.tools.mesh FITTED OUT`.

The sheet in OUT shows each held-out photograph beside the baseline and the model, and then both
from the sides.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import trimesh

import smalti
from benchmarks.meshes import mean_ssims, render, sky_share
from smalti import nerf
from smalti.nerf.project.exporting import fitted_scene
from smalti.nerf.project.folder import field_file
from smalti.nerf.scene.layout import look_at

THREADS = 2


def side_camera(mesh, like, degrees):
    """A camera that frames the mesh from a little above, this far round from its front."""
    vertices = mesh.vertices @ mesh.upright[:3, :3].T + mesh.upright[:3, 3]
    back = np.array([np.sin(np.radians(degrees)), 0.3, np.cos(np.radians(degrees))]) / 1.044
    sides, pose = np.ptp(vertices, axis=0), np.eye(4)
    pose[:3, :3] = look_at(back, np.array([0, 1.0, 0]))
    pose[:3, 3] = (0, sides[1] / 2, 0) + 2 * np.linalg.norm(sides) * back
    focal = 2.2 * min(like.width, like.height)
    intrinsics = focal, focal, like.width / 2, like.height / 2
    return nerf.Camera(like.width, like.height, intrinsics, np.linalg.inv(mesh.upright) @ pose)


def draw(meshes, views, path):
    first = views[0].camera
    rows = [
        [view.image, *(render(mesh, view.camera)[0] for mesh in meshes)]
        for view in views
        if view.pixels.shape == views[0].pixels.shape
    ]
    sides = [side_camera(meshes[-1], first, degrees) for degrees in (-60, 60, 180)]
    rows += [[render(mesh, camera)[0] for camera in sides] for mesh in meshes]
    smalti.write_picture(path, np.vstack([np.hstack(row) for row in rows]).clip(0, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fitted", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--closed", action="store_true", help="check a solid's STL file too")
    parser.add_argument("--sky", action="store_true", help="measure the share that is sky")
    parser.add_argument(
        "--baseline",
        type=Path,
        help="an .npz of the vertices, faces and colors of an earlier version's mesh; by default, "
        "this version's with all its triangles and the field's colors at their vertices",
    )
    given = parser.parse_args()
    path, started = field_file(given.fitted), time.perf_counter()
    field = nerf.load_field(path)
    scene = fitted_scene(field, path, THREADS)
    mesh = nerf.extract_mesh(field, scene, closed=given.closed, workers=THREADS)
    mesh.save(model := given.out / "model.glb")
    seconds, megabytes = time.perf_counter() - started, model.stat().st_size / 1e6
    print(f"{len(mesh.faces):,} triangles, {megabytes:.1f} MB, {seconds:.1f} s", flush=True)
    if given.closed:
        mesh.save(given.out / "model.stl", length=100)
        solid = trimesh.load_mesh(given.out / "model.stl")
        print(f"watertight: {solid.is_volume}; pieces: {solid.body_count}")

    (saved,) = trimesh.load_scene(model, process=False).geometry.values()
    mesh = replace(mesh, texture=np.array(saved.visual.material.baseColorTexture))
    if given.baseline:
        baseline = SimpleNamespace(**np.load(given.baseline))
    else:
        baseline = nerf.extract_mesh(field, faces=None, texture=False, workers=THREADS)
    before, after = mean_ssims([baseline, mesh], scene.test)
    print(f"held-out SSIM where both cover: vertex colors {before:.3f}, texture {after:.3f}")
    if given.sky:
        before, after = (sky_share(own, [*scene.train, *scene.test]) for own in (baseline, mesh))
        print(f"sky: {before:.1%} of the baseline's area, and {after:.1%} of the model's")
    draw([baseline, mesh], scene.test, given.out / "sheet.png")


if __name__ == "__main__":
    main()
