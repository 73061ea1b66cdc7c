"""Fits scenes for a fixed time on two threads, and prints their held-out scores.

    python -m benchmarks.tools.fields SCENE [SCENE ...] [--seconds 120]

A scene is anything that `load_scene` takes, or a folder of photographs. Of many held-out views,
eight are scored. The time includes all that follows the last step. It uses only public names, so
it also runs on an earlier version.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from smalti import nerf

THREADS, MAX_SCORED = 2, 8


def scene_at(path, scratch):
    try:
        return nerf.load_scene(path)
    except ValueError:
        return nerf.load_scene(nerf.find_cameras(path, scratch / "capture").folder)


def row(path, seconds, scratch):
    scene = scene_at(path, scratch)
    started = time.perf_counter()
    field = nerf.fit(scene, seconds=seconds, workers=THREADS)
    spent = time.perf_counter() - started
    field.save(saved := scratch / "field.npz")
    views = scene.test[:: -(-len(scene.test) // MAX_SCORED)]
    _, psnr, ssim = zip(*nerf.evaluate(nerf.load_field(saved), views), strict=True)
    scores = f"{np.mean(psnr):.2f} dB | {np.mean(ssim):.3f}"
    return f"| {path.name} | {scores} | {spent:.0f} s | {saved.stat().st_size / 1e6:.0f} MB |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=120)
    options = parser.parse_args()
    small = nerf.generated_scene(views=8, size=16)
    nerf.fit(small, steps=250).render(small.test[0].camera)  # compiling is not timed
    print("| Scene | PSNR | SSIM | Time | File |\n|---|---|---|---|---|")
    for path in options.scenes:
        with tempfile.TemporaryDirectory() as scratch:
            print(row(path, options.seconds, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
