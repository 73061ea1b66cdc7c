"""The masks of a co-segmentation's folder as one COCO file of instances."""

import json
from collections.abc import Iterator, Mapping

import numpy as np

from ...files.read.images import read_image
from ...graphseg.morphology.components import connected_components
from ...kernels.runtime.blas import map_items
from ..examples import marked_pixels

# A piece is a speck if it is small beside both the largest piece and the picture.
_MIN_OF_LARGEST, _MIN_OF_PICTURE = 0.05, 0.005
_MIN_PIXELS = 16


def _annotation(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> dict[str, object]:
    """The fields of one instance, from its pixels in the order of their columns."""
    height, width = shape
    places = columns * height + rows
    breaks = np.flatnonzero(np.diff(places) > 1)
    starts, ends = places[np.append(0, breaks + 1)], places[np.append(breaks, -1)] + 1
    changes = np.column_stack([starts, ends]).ravel()
    counts = np.trim_zeros(np.diff(changes, prepend=0, append=height * width), "b")
    top, left = int(rows.min()), int(columns[0])
    return {
        "bbox": [left, top, int(columns[-1]) + 1 - left, int(rows.max()) + 1 - top],
        "area": len(places),
        "iscrowd": 0,
        "segmentation": {"size": [height, width], "counts": counts.tolist()},
    }


def instances(mask: np.ndarray) -> Iterator[dict[str, object]]:
    """An annotation for each connected piece of a mask that is no speck, the largest first."""
    pieces = connected_components(mask, connectivity=2, workers=1)
    columns, rows = np.nonzero(mask.T)
    of_pixel = pieces[rows, columns]
    areas = np.bincount(of_pixel, minlength=1)
    least = max(min(_MIN_OF_LARGEST * areas.max(), _MIN_OF_PICTURE * mask.size), _MIN_PIXELS)
    for piece in (-areas).argsort(stable=True)[: np.count_nonzero(areas >= least)]:
        is_own = of_pixel == piece
        yield _annotation(rows[is_own], columns[is_own], mask.shape)


def encode_data_set(masks: Mapping[str, str], groups: Mapping[str, int], workers: int) -> str:
    """The JSON members of a COCO file, from each image's mask file and group, by its name."""
    names = list(masks)

    def encode(number: int) -> tuple[str, list[str]]:
        name = names[number]
        mask = marked_pixels(read_image(masks[name]))
        image = {"id": number + 1, "file_name": name, "height": len(mask), "width": mask.shape[1]}
        # An image that seemed to lack the object may have had a mask drawn in.
        ids = {"image_id": number + 1, "category_id": max(groups[name], 0) + 1}
        compact = (json.dumps(ids | one, separators=(",", ":")) for one in instances(mask))
        return json.dumps(image), list(compact)

    encoded = map_items(encode, range(len(names)), workers)
    annotations = (one for _, own in encoded for one in own)
    kinds = max(*groups.values(), 0) + 1
    titles = ["object"] if kinds == 1 else [f"group {kind}" for kind in range(kinds)]
    lists = {
        "licenses": [],
        "categories": [
            json.dumps({"id": at, "name": title, "supercategory": "object"})
            for at, title in enumerate(titles, 1)
        ],
        "images": [image for image, _ in encoded],
        "annotations": [f'{{"id":{at},{one[1:]}' for at, one in enumerate(annotations, 1)],
    }
    return ",\n".join(f'"{key}": [\n' + ",\n".join(rows) + "\n]" for key, rows in lists.items())
