"""`fit_project` does from Python what `smalti nerf fit` does."""

import json

import numpy as np
import pytest
from PIL import Image

from smalti import nerf


@pytest.fixture
def source(tmp_path):
    """Views of the generated scene, each on a gray backdrop of its own."""
    scene, frames = nerf.generated_scene(views=9, size=48), []
    (tmp_path / "in").mkdir()
    for number, view in enumerate((*scene.train, *scene.test)):
        gray = np.random.default_rng(number).normal(60 + 15 * number, 4, (48, 48, 1))
        alpha = view.pixels[..., 3:] / 255
        pixels = (view.pixels[..., :3] * alpha + gray * (1 - alpha)).astype(np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"in/{number}.png")
        frames.append({"file_path": f"./{number}", "transform_matrix": view.camera.pose.tolist()})
    (tmp_path / "in/transforms.json").write_text(json.dumps({"fl_x": 72, "frames": frames}))
    return tmp_path / "in"


def test_a_fit_of_the_object_resumes(source, tmp_path):
    steps = []
    options = {"is_object": True, "features": "classic"}
    nerf.fit_project(source, tmp_path / "out", steps=4, **options)
    project = nerf.fit_project(
        source,
        tmp_path / "out",
        steps=6,
        callback=lambda now, _: steps.append(now.steps),
        **options,
    )
    assert steps == [5, 6]
    alpha = project.scene.train[0].pixels[..., 3]
    assert alpha[0, 0] == 0 and alpha.max() == 255
    assert len(nerf.load_field(tmp_path / "out/field.npz").cameras) == len(project.scene.train)
    with pytest.raises(ValueError, match="holds a fit made with"):
        nerf.fit_project(source, tmp_path / "out", steps=6)
