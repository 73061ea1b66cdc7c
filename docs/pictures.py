"""Redraws the pictures in the docs. The uses of a hierarchy come from that page's own examples."""

import re
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image

import smalti
from smalti.cli.nerf.rendering import depth_picture, depth_range
from smalti.files.write.saving import to_bytes
from smalti.pipelines.outputs import DRAWINGS, draw

DOCS = Path(__file__).parent


def save_sheet(rows, name):
    Image.fromarray(np.vstack([np.hstack(row) for row in rows])).save(
        DOCS / "images" / name, quality=85
    )


image = skimage.data.coffee()
stages = [draw(name, image, smalti.slic(image)) for name in DRAWINGS[:3]]
stages.append(smalti.draw_segmentation(image, smalti.segment(image)))
save_sheet([stages], "stages.jpg")

page = {}
exec(
    "\n".join(
        re.findall(r"```python\n(.*?)```", (DOCS / "segmentation.md").read_text("utf-8"), re.S)
    ),
    page,
)
cutouts = [
    np.where(page[name][..., None], image, 255).astype(np.uint8)
    for name in ("from_border", "from_seeds")
]
strength = np.dstack([255 - 255 * page["strength"]] * 3).astype(np.uint8)
save_sheet(
    [[image, *cutouts], [smalti.draw_boundaries(image, page["large"]), page["mosaic"], strength]],
    "uses.jpg",
)

field = smalti.nerf.fit(smalti.nerf.generated_scene(size=192), steps=900)
images, depths = map(
    np.hstack, zip(*(field.render(c, depth=True) for c in field.orbit(5)), strict=True)
)
save_sheet([[to_bytes(images)], [depth_picture(depths, *depth_range([depths]))]], "nerf.jpg")
