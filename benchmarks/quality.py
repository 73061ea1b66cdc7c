"""Measures segmentation quality, robustness and speed on BSDS500's validation images,
and the defaults on satellite and microscope images.

Run `python -m benchmarks.quality DATA`. It prints Markdown tables, and can draw the plot.
"""

import time
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from matplotlib.figure import Figure

import smalti
from benchmarks import damage
from benchmarks.attack import attack
from benchmarks.data import bsds
from benchmarks.methods import METHODS, over_images, pooled
from benchmarks.tools import scenes
from smalti import metrics

BOUND = 8
DAMAGE = {
    "Gaussian noise, σ": (damage.gaussian, (5, 10, 25, 50)),
    "Salt and pepper, share of pixels": (damage.salt_and_pepper, (0.01, 0.03, 0.1, 0.2)),
    "JPEG, quality": (damage.jpeg, (50, 20, 10, 5)),
    "Random ±": (damage.random_signs, (BOUND,)),
}
CASES = [(kind, level) for kind, (_, levels) in DAMAGE.items() for level in levels]
COLORS = ("#0072b2", "#56b4e9", "#d55e00", "#e69f00")


def print_table(corner, columns, rows):
    print(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, cells in rows.items():
        texts = (cell if isinstance(cell, str) else f"{cell:.3f}" for cell in cells)
        print(f"| {name} | {' | '.join(texts)} |", flush=True)


def clean_scores(pairs):
    """One thread, the methods taking turns on each image."""
    images, truths = zip(*pairs, strict=True)
    results, seconds = {name: [] for name in METHODS}, dict.fromkeys(METHODS, 0.0)
    for method in METHODS.values():
        method(images[0])
    for image in images:
        for name, method in METHODS.items():
            started = time.perf_counter()
            results[name].append([method(image)])
            seconds[name] += time.perf_counter() - started
    rows = {}
    for name, labels in results.items():
        speed = f"{seconds['felzenszwalb'] / seconds[name]:.1f}×"
        rows[name] = [*(score.fixed for score in metrics.evaluate(labels, truths)), speed]
    best = metrics.evaluate(map(smalti.hierarchy, images), truths)
    rows["smalti, best fixed scale"] = [*(score.fixed for score in best), ""]
    rows["smalti, best scale per image"] = [*(score.per_image for score in best), ""]
    return rows


def damaged_coverings(name, queries, numbered_pair):
    """Every method meets the same damaged images, and the same dice in the attack."""
    number, (image, truths) = numbered_pair
    method, rng = METHODS[name], np.random.default_rng(number)
    images = [image, *(DAMAGE[kind][0](image, level, rng) for kind, level in CASES)]
    coverings = [metrics.covering(method(one), truths) for one in images]
    return [*coverings, attack(method, image, truths, BOUND, queries, rng)[1]]


def plot(rows, path):
    panels = {
        kind: {f"{level}": f"{kind} {level}" for level in levels}
        for kind, (_, levels) in DAMAGE.items()
        if len(levels) > 1
    }
    panels[f"Within ±{BOUND} of each value"] = {"random": f"Random ± {BOUND}", "attack": "Attack"}
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True)
    for axis, (title, ticks) in zip(axes, panels.items(), strict=True):
        curves = np.array([rows[row] for row in ("Clean", *ticks.values())]).T
        for name, curve, color in zip(METHODS, curves, COLORS, strict=True):
            axis.plot(["clean", *ticks], curve, "o-", color=color, label=name)
        axis.set_xlabel(title)
        axis.grid(axis="y", alpha=0.3)
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("Covering (higher is better)")
    figure.legend(
        *axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=len(METHODS),
        frameon=False,
    )
    figure.savefig(path, dpi=100)


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds bsds500/val.")],
    images: Annotated[int, typer.Option(min=1, max=100, help="How many to use.")] = 100,
    queries: Annotated[int, typer.Option(min=0, help="The attack's tries on each image.")] = 30,
    picture: Annotated[Path | None, typer.Option(help="Where to save the plot.")] = None,
    scenes_only: Annotated[bool, typer.Option(help="Stop after scenes and outliers.")] = False,
):
    pairs = bsds(data, "val", images)
    print_table("Explained variance", scenes.COLUMNS, scenes.scene_rows(data))
    found = over_images(scenes.outlier_coverings, list(enumerate(pairs)), "Outliers")
    coverings = pooled([list(row.values()) for row in found], pairs)
    rows = {name: [own, coverings[0] - own] for name, own in zip(found[0], coverings, strict=True)}
    print_table("Saturated", ["Covering", "Lost"], rows)
    if scenes_only:
        return
    print_table("Method", ["Covering", "Rand index", "Variation", "Speed"], clean_scores(pairs))
    columns = [
        pooled(
            over_images(partial(damaged_coverings, name, queries), list(enumerate(pairs)), name),
            pairs,
        )
        for name in METHODS
    ]
    names = ["Clean", *(f"{kind} {level}" for kind, level in CASES), "Attack"]
    rows = dict(zip(names, np.transpose(columns), strict=True))
    rows["Lost to σ 25"] = rows["Clean"] - rows["Gaussian noise, σ 25"]
    print_table("Covering", list(METHODS), rows)
    if picture:
        plot(rows, picture)


if __name__ == "__main__":
    typer.run(main)
