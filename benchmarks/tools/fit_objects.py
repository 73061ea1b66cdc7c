"""Choose the constants of `segment_objects`, and score them on pictures that were left out.

Run `python -m benchmarks.tools.fit_objects DATA`, where DATA holds the folder `nuclei`. Each round
leaves out one picture of each kind, takes the constants with the best mean F1 on the others, and
scores those on the pictures left out.
"""

import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from smalti import metrics
from smalti.graphseg.backends.cpu.backend import CpuBackend
from smalti.graphseg.inputs.images import check_image
from smalti.graphseg.morphology.objects.driver import Constants, find_objects
from smalti.graphseg.morphology.objects.options import ObjectOptions

KINDS = {
    "u2os": {"diameter": 110},
    "nih3t3": {"diameter": 90},
    "histology": {"diameter": 22, "stain": "hematoxylin"},
}
CHOICES = Constants(
    faintest=(0.15, 0.25), clutter=(2, 3), local=(0.55, 0.65, 0.75), neck=(0.8, 0.9)
)


def nuclei(data_folder, kind):
    """Each picture of a kind, with its true labels."""
    folder = data_folder / "nuclei" / kind
    images, labels = (sorted((folder / name).glob("*")) for name in ("images", "labels"))
    pairs = zip(images, labels, strict=True)
    return [[np.asarray(Image.open(path)) for path in pair] for pair in pairs]


def scores_of(image, truth, options, candidates):
    backend = CpuBackend(1)
    checked = check_image(backend, image, options)
    found = (find_objects(backend, checked, options, constants) for constants in candidates)
    return [metrics.instance_f1(labeling.labels[0], truth) for labeling in found]


def main(data_folder):
    candidates = list(itertools.starmap(Constants, itertools.product(*CHOICES)))
    scores = np.array(  # by kind, picture and candidate
        [
            [
                scores_of(image, truth, ObjectOptions(**options), candidates)
                for image, truth in nuclei(data_folder, kind)
            ]
            for kind, options in KINDS.items()
        ]
    )
    left_out = []
    for picture in range(scores.shape[1]):
        best = np.delete(scores, picture, axis=1).mean(axis=(0, 1)).argmax()
        left_out.append(scores[:, picture, best])
        print(f"without picture {picture}: {candidates[best]}")
    best = scores.mean(axis=(0, 1)).argmax()
    print(f"with all: {candidates[best]}")
    for kind, fair, means in zip(KINDS, np.mean(left_out, 0), scores.mean(1), strict=True):
        print(
            f"{kind}: F1 {fair:.3f} left out, {means[best]:.3f} with all, "
            f"and {means.min():.3f} to {means.max():.3f} over the candidates"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
