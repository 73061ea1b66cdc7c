"""Tiny NeRF's 1,000 steps on Lego: `python -m benchmarks.tiny_nerf DATA OUT`. It resumes."""

import sys
from pathlib import Path

import numpy as np

import smalti
from smalti import nerf

SHOWN_STEPS = 175, 325, 650, 975


def main(data: Path, folder: Path) -> None:
    scene = nerf.load_scene(data / "nerf" / "lego_100")

    def show(progress: nerf.Progress) -> None:
        if progress.steps in SHOWN_STEPS:
            image = progress.field.render(scene.test[0].camera)
            picture = np.rint(255 * image).astype(np.uint8)
            smalti.write_picture(folder / f"step-{progress.steps}.png", picture)
        if progress.steps in SHOWN_STEPS or progress.share == 1:
            _, psnr, ssim = zip(*nerf.evaluate(progress.field, scene.test), strict=True)
            print(f"step {progress.steps}: {np.mean(psnr):.2f} dB, SSIM {np.mean(ssim):.3f}")

    nerf.fit(scene, model="tiny", steps=1000, checkpoint=folder / "field.npz", callback=show)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
