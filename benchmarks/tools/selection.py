"""Scores `smalti.foreground` by simulated clicks on BSDS500's objects.

Run `python -m benchmarks.tools.selection DATA`.
"""

from pathlib import Path
from typing import Annotated

import typer

import smalti
from benchmarks.clicks import box_around, scored_examples, simulate, summary


def main(
    data: Annotated[Path, typer.Argument(help="The folder that holds bsds500/.")],
    features: Annotated[str | None, typer.Option(help="dinov2, to use the network.")] = None,
):
    by_clicks, by_box = [], []
    for example in scored_examples(data):
        tree, (truth,) = smalti.hierarchy(example.image, features=features), example.objects
        by_clicks.append(simulate(tree, truth))
        by_box.append(simulate(tree, truth, box_around(truth)))
    if not by_clicks:
        raise SystemExit(f"found no masks in {data / 'bsds500/objects'}")
    print(f"{'':28}{'clicks':>8}{'a box first':>14}")
    for (name, alone), boxed in zip(
        summary(by_clicks).items(), summary(by_box).values(), strict=True
    ):
        print(f"{name:28}{alone:8.3f}{boxed:14.3f}")


if __name__ == "__main__":
    typer.run(main)
