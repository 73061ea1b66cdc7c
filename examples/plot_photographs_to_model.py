"""
From photographs to a 3-D model
===============================

Give smalti a folder of photographs of an object, and it finds where each one was taken, fits a
radiance field, and exports a textured mesh. It all runs on a CPU. This example needs
the ``capture`` extra.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import skimage.data
import trimesh
from scipy.spatial.transform import Rotation

import smalti
from smalti import nerf

# %%
# The photographs
# ---------------
# To have something to photograph, we ray trace a box with a picture on each side, which stands on
# a mat of gravel. With photographs of your own, skip this step.

sides = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
mat = skimage.data.gravel()[..., None] * np.array([0.7, 0.9, 0.7])
faces = [(2, -1, 2.0, mat), (2, 1, 1.0, sides[1])]  # axis, position, half width and picture
faces += [(axis, end, 1.0, sides[2 * axis]) for axis in (0, 1) for end in (-1, 1)]
faces = [(*face[:3], scipy.ndimage.gaussian_filter(face[3], (1, 1, 0))) for face in faces]


def photograph(azimuth, elevation, width=320, height=240):
    turn = Rotation.from_euler("xz", [90 - elevation, azimuth], degrees=True).as_matrix()
    y, x = np.mgrid[:height, :width] + 0.5
    rays = np.dstack([x - width / 2, height / 2 - y, np.full_like(x, -1.1 * width)]) @ turn.T
    eye = 6.5 * turn[:, 2] - (0, 0, 0.3)
    image, nearest = np.full((height, width, 3), 235, np.uint8), np.full(x.shape, np.inf)
    for axis, position, half, picture in faces:
        distance = (position - eye[axis]) / rays[..., axis]
        across = np.delete(eye + distance[..., None] * rays, axis, axis=2) / half
        is_hit = (abs(across) < 1).all(axis=2) & (distance > 0) & (distance < nearest)
        u, v = (across[is_hit].T + 1) / 2 * (min(picture.shape[:2]) - 1)
        image[is_hit] = picture[-1 - v.astype(int), u.astype(int)]
        nearest[is_hit] = distance[is_hit]
    return image


folder = Path("out/model")
photos = [photograph(15 * number + 5, 30 + 8 * (-1) ** number) for number in range(24)]
for number, photo in enumerate(photos):
    smalti.write_picture(folder / f"photos/{number:02}.png", photo)

figure, axes = plt.subplots(1, 4, figsize=(10, 2), layout="constrained")
for axis, photo in zip(axes, photos[2::5], strict=False):
    axis.imshow(photo)
    axis.set_axis_off()

# %%
# Find the cameras, and fit a field
# ---------------------------------
# `smalti.nerf.fit_project` does both, and keeps its work in a folder so that it can resume. It
# holds out every eighth photograph, so we can check the field on views that it never saw. This is
# a very short fit. For real photographs, give it ``seconds=120``.

project = nerf.fit_project(folder / "photos", folder / "fit", steps=600)
scores = nerf.evaluate(project.field, project.scene.test)
psnr = np.mean([score.psnr for score in scores])
print(f"Placed {len(project.scene.train) + len(project.scene.test)} of {len(photos)} cameras")
print(f"PSNR of the held-out views: {psnr:.1f} dB")

# %%
# Export a mesh
# -------------
# Pass the scene too, so that the mesh takes its texture from the photographs themselves. A ``.glb``
# file opens in Blender and in web viewers.

mesh = nerf.extract_mesh(project.field, project.scene, faces=5000, resolution=128)
mesh.save(folder / "model.glb")

# %%
# To show it here, we load the file, scatter points over it, and draw the nearest ones.

model = trimesh.load_mesh(folder / "model.glb")
points, hit = trimesh.sample.sample_surface(model, 1_500_000, seed=0)
weights = trimesh.triangles.points_to_barycentric(model.triangles[hit], points)
uv = np.einsum("nk,nkc->nc", weights, model.visual.uv[model.faces[hit]])
texture = trimesh.visual.uv_to_color(uv, model.visual.material.baseColorTexture)[:, :3]

turn = Rotation.from_euler("yx", [55, 25], degrees=True)
x, y, z = turn.apply(points).T
rows, columns = (np.array([y.max() - y, x - x.min()]) * 420 / np.ptp(x)).astype(int)
order = z.argsort()
shades = 120 + 120 * turn.apply(model.face_normals.copy())[hit] @ [[-0.4], [0.6], [0.7]]

view = project.scene.test[1]
pictures = {"A held-out photograph": view.image, "The field": project.field.render(view.camera)}
for title, colors in (("The mesh's shape", shades.clip(0, 255)), ("The textured mesh", texture)):
    pictures[title] = np.full((rows.max() + 1, columns.max() + 1, 3), 255, np.uint8)
    pictures[title][rows[order], columns[order]] = colors[order]

figure, axes = plt.subplots(2, 2, figsize=(10, 7.8), layout="constrained")
for axis, (title, picture) in zip(axes.flat, pictures.items(), strict=True):
    axis.imshow(picture)
    axis.set_title(title)
    axis.set_axis_off()
plt.show()

# %%
# From the command line, the whole job is:
#
# .. code-block:: sh
#
#     smalti nerf fit photos/ -o out --seconds 120
#     smalti nerf export out -o model.glb
#
# :doc:`../capture` says how to take good photographs, and how to make a model for printing.

# sphinx_gallery_thumbnail_number = 2
# sphinx_gallery_start_ignore
assert len(project.scene.train) == 21 and psnr > 20 and len(model.faces) > 1000
# sphinx_gallery_end_ignore
