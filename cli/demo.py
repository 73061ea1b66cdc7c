"""The offline demonstration."""

import time
from pathlib import Path

import numpy as np
import skimage.data

import smalti
from smalti import nerf

from ..coseg.job.contact_sheets import contact_sheet, overlay
from ..files.write.saving import to_bytes
from ..pipelines.outputs import DRAWINGS, draw
from .console import say
from .generated import fish_collection
from .nerf.rendering import depth_picture, depth_range


def _segment(folder: Path) -> None:
    """Segment a sample photograph, and save its four drawings as one picture."""
    image = skimage.data.coffee()
    say("Segmenting scikit-image's coffee cup.")
    smalti.segment(image)
    started = time.perf_counter()
    labels = smalti.segment(image)
    milliseconds = 1000 * (time.perf_counter() - started)
    height, width = labels.shape
    say(f"Found {labels.max() + 1} regions in {width}×{height} pixels in {milliseconds:.0f} ms.")

    superpixels = smalti.slic(image)
    mosaic, boundaries, graph = (draw(name, image, superpixels) for name in DRAWINGS[:3])
    segmentation = smalti.draw_segmentation(image, labels)
    sheet = np.vstack([np.hstack([mosaic, boundaries]), np.hstack([graph, segmentation])])
    path = folder / "segmentation.png"
    smalti.write_picture(path, sheet)
    say(f"The mosaic, superpixels, region graph and segmentation are in {path.absolute()}")


def _cosegment(folder: Path) -> None:
    """Co-segment a generated collection, and save its contact sheet."""
    pictures, _ = fish_collection(9)
    say(f"Finding the object that {len(pictures)} generated pictures share.")
    masks = smalti.cosegment(pictures, features="classic").masks
    tiles = [overlay(*pair, "generated picture") for pair in zip(pictures, masks, strict=True)]
    path = folder / "cosegmentation-of-generated-pictures.png"
    smalti.write_picture(path, contact_sheet(tiles))
    say(f"The masks are in {path.absolute()}")


def _fit(folder: Path) -> None:
    """Fit a radiance field to a generated scene, and save new views with their depth."""
    scene = nerf.generated_scene()
    say(f"Fitting a radiance field to {len(scene.train)} views of a generated scene, for 3 s.")
    field = nerf.fit(scene, seconds=3)
    score = np.mean([score.psnr for score in nerf.evaluate(field, scene.test)])
    views = [field.render(camera.resized(192, 192), depth=True) for camera in field.orbit(5)]
    images, depths = map(np.hstack, zip(*views, strict=True))
    path = folder / "new-views-of-a-generated-scene.png"
    rows = to_bytes(images), depth_picture(depths, *depth_range([depths]))
    smalti.write_picture(path, np.vstack(rows))
    say(f"Held-out PSNR is {score:.1f} dB. New views and their depth are in {path.absolute()}")


def run(folder: Path) -> None:
    """Run the three demonstrations, and write their pictures to `folder`."""
    _segment(folder)
    _cosegment(folder)
    _fit(folder)
