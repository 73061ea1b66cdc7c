"""Fits a triplane radiance field of its own, with smalti's ray batcher, grid and quadrature.

    python examples/triplane.py [SCENE] [--no-grid]

SCENE is anything that `smalti.nerf.load_scene` reads, and should show a lone object. Without it,
the scene is generated. `--no-grid` takes every step through the box, to show what the grid saves.
"""

import time
from pathlib import Path
from typing import Annotated

import torch
import typer

from smalti import nerf

STEPS_ACROSS = 96  # of the box
SAMPLES_A_BATCH = 1 << 15  # the number of rays follows from this
SIDE, FEATURES = 96, 8


class Triplane(torch.nn.Module):
    """The product of three planes of features, and a small network that decodes it."""

    def __init__(self, aabb):
        super().__init__()
        self.register_buffer("aabb", aabb)
        self.planes = torch.nn.Parameter(0.1 + 0.4 * torch.rand(3, FEATURES, SIDE, SIDE))
        self.decoder = torch.nn.Sequential(
            torch.nn.Linear(FEATURES, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4)
        )

    def forward(self, points):
        """Colors, and densities for each unit of length."""
        size = self.aabb[3:] - self.aabb[:3]
        unit = 2 * (points - self.aabb[:3]) / size - 1
        pairs = torch.stack([unit[:, :2], unit[:, 1:], unit[:, ::2]])[:, None]
        xy, yz, xz = torch.nn.functional.grid_sample(self.planes, pairs, align_corners=True)
        raw = self.decoder((xy * yz * xz)[:, 0].T)
        return raw[:, :3].sigmoid(), (3 * raw[:, 3] - 1).clamp(max=12).exp() / size[0]


class Model:
    def __init__(self, scene, use_grid=True, device="cpu"):
        torch.manual_seed(0)
        self.batcher = nerf.RayBatcher(scene, device=device)
        aabb = self.batcher.aabb
        self.field = Triplane(aabb).to(device)
        self.grid, self.use_grid = nerf.OccGridEstimator(aabb, resolution=48), use_grid
        self.step_size = float(aabb[3] - aabb[0]) / STEPS_ACROSS
        self.optimizer = torch.optim.Adam(self.field.parameters(), 0.03, eps=1e-12, fused=True)
        self.steps, self.n_rays = 0, SAMPLES_A_BATCH // STEPS_ACROSS
        self.has_alpha = scene.train[0].pixels.shape[2] == 4

    def render(self, rays_o, rays_d, background, stratified=False):
        ray_indices, t_starts, t_ends = self.grid.sampling(
            rays_o, rays_d, render_step_size=self.step_size, stratified=stratified
        )
        middles = (t_starts + t_ends)[:, None] / 2
        rgbs, sigmas = self.field(rays_o[ray_indices] + middles * rays_d[ray_indices])
        packing = {"ray_indices": ray_indices, "n_rays": len(rays_o)}
        return nerf.quadrature(t_starts, t_ends, sigmas, rgbs, **packing, render_bkgd=background)

    def train_step(self):
        if self.use_grid:
            self.grid.update_every_n_steps(
                self.steps,
                lambda points: self.field(points)[1] * self.step_size,
                ema_decay=0.5,
                warmup_steps=48,
            )
        noise = torch.rand(self.n_rays, 3, device=self.batcher.aabb.device)
        batch = self.batcher.sample(self.n_rays, color_bkgd=noise if self.has_alpha else None)
        result = self.render(batch.rays_o, batch.rays_d, batch.color_bkgd, stratified=True)
        self.optimizer.zero_grad()
        torch.nn.functional.mse_loss(result.colors, batch.pixels).backward()
        self.optimizer.step()
        self.steps += 1
        samples_a_ray = max(len(result.weights) / self.n_rays, 1)
        self.n_rays = int(SAMPLES_A_BATCH / samples_a_ray)

    @torch.no_grad()
    def psnr(self, views):
        scores = []
        for view in views:
            chunks = zip(*(part.split(4096) for part in self.batcher.rays_of(view)), strict=True)
            colors = [self.render(*rays, self.batcher.color_bkgd).colors for rays in chunks]
            error = torch.cat(colors).cpu() - torch.from_numpy(view.image).flatten(0, 1)
            scores.append(-10 * error.square().mean().log10())
        return float(torch.stack(scores).mean())


def main(
    scene: Annotated[Path | None, typer.Argument(exists=True)] = None,
    steps: Annotated[int, typer.Option(min=1)] = 300,
    grid: bool = True,
    device: str = "cpu",
):
    views = nerf.generated_scene() if scene is None else nerf.load_scene(scene)
    model, started = Model(views, grid, device), time.perf_counter()
    for _ in range(steps):
        model.train_step()
    seconds, occupied = time.perf_counter() - started, model.grid.binaries.float().mean()
    psnr = model.psnr(views.test or views.train)
    print(f"{psnr:.2f} dB after {seconds:.1f} s, with {occupied:.0%} of the cells occupied")
    return psnr


if __name__ == "__main__":
    typer.run(main)
