"""
Tiny NeRF
=========

A neural radiance field (NeRF) is a network that gives a color and a density at every point in
space. Trained on pictures whose cameras are known, it can render the scene from new viewpoints.
This example builds a very small one from smalti's PyTorch functions, and then compares it with the
built-in voxel model. It needs the ``nerf`` extra.
"""

import matplotlib.pyplot as plt
import numpy as np
import torch

from smalti import nerf

scene = nerf.generated_scene(size=64)
batcher = nerf.RayBatcher(scene)

# %%
# The field
# ---------
# The positional encoding turns a point into 39 sines, cosines and coordinates, which lets a small
# network learn fine detail. `smalti.nerf.render_rays` samples the field along each ray, and blends
# the samples into a color.

torch.manual_seed(0)
network = torch.nn.Sequential(
    torch.nn.Linear(39, 64),
    torch.nn.ReLU(),
    torch.nn.Linear(64, 64),
    torch.nn.ReLU(),
    torch.nn.Linear(64, 4),
)


def field(points, directions):
    raw = network(nerf.positional_encoding(points / 4))
    return raw[..., :3].sigmoid(), 10 * torch.nn.functional.softplus(raw[..., 3] - 3)


def render(rays_o, rays_d, jitter):
    near, far, _ = nerf.ray_aabb_intersect(rays_o, rays_d, batcher.aabb)
    options = {"n_samples": 32, "jitter": jitter, "render_bkgd": batcher.color_bkgd}
    return nerf.render_rays(field, rays_o, rays_d, near, far, **options)


# %%
# Train
# -----
# Each step renders some random pixels of the training views, and reduces their error.

optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
view, snapshots = scene.test[1], {}
for step in range(1, 801):
    batch = batcher.sample(256)
    colors = render(batch.rays_o, batch.rays_d, jitter=True).colors
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(colors, batch.pixels).backward()
    optimizer.step()
    if step in (50, 200, 800):
        with torch.no_grad():
            colors = render(*batcher.rays_of(view), jitter=False).colors
        snapshots[f"Tiny NeRF, step {step}"] = colors.reshape(64, 64, 3).numpy()

# %%
# The built-in model
# ------------------
# `smalti.nerf.fit` uses a grid of voxels in place of a network, and learns far more in less time.
# Every picture below is from a camera that neither model was trained on.

voxels = nerf.fit(scene, steps=400)
snapshots["nerf.fit"], depth = voxels.render(view.camera, depth=True)

figure, axes = plt.subplots(2, 3, figsize=(9, 6.6), layout="constrained")
psnr = {}
for axis, (name, picture) in zip(axes.flat, snapshots.items(), strict=False):
    psnr[name] = -10 * np.log10(np.mean((picture - view.image) ** 2))
    axis.imshow(picture.clip(0, 1))
    axis.set_title(f"{name}: {psnr[name]:.1f} dB")
axes[1, 1].imshow(np.ma.masked_equal(depth, 0), cmap="viridis_r")
axes[1, 1].set_title("Its depth map")
axes[1, 2].imshow(view.image)
axes[1, 2].set_title("The true view")
for axis in axes.flat:
    axis.set_axis_off()
plt.show()

# %%
# The full-size textbook network is built in too, as ``nerf.fit(scene, model="tiny")``. See
# :doc:`../nerf` for loading your own scenes, and :doc:`../nerf-primitives` for faster fields of
# your own.

# sphinx_gallery_start_ignore
assert psnr["nerf.fit"] > psnr["Tiny NeRF, step 800"] > psnr["Tiny NeRF, step 50"] + 3
# sphinx_gallery_end_ignore
