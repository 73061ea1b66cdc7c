"""Masked pixels have no effect on a score."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage.metrics import structural_similarity

from smalti import nerf
from tests.cli.test_commands import run  # noqa: F401


@pytest.fixture(scope="module")
def scene():
    return nerf.generated_scene(views=9, size=32)


def test_the_scores_are_those_of_the_unmasked_part(scene):
    field, view = nerf.fit(scene, steps=30), scene.test[0]
    mask, pixels = np.ones((32, 32), bool), view.pixels.copy()
    mask[:, 20:], pixels[:, 20:] = False, (255, 0, 255, 255)
    partly = replace(view, pixels=pixels, mask=mask)
    wholly = replace(view, mask=np.zeros_like(mask))
    score, nothing = nerf.evaluate(field, [partly, wholly])

    rendered, truth = field.render(view.camera)[:, :20], view.image[:, :20]
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = structural_similarity(rendered, truth, data_range=1, channel_axis=-1, **options)
    assert score.psnr == pytest.approx(-10 * np.log10(np.mean((rendered - truth) ** 2)))
    assert score.ssim == pytest.approx(ssim, abs=1e-5)
    assert np.isnan(nothing.psnr) and np.isnan(nothing.ssim)


def test_the_commands_leave_out_a_passer_by(run, scene, tmp_path):  # noqa: F811
    scores = []
    for name, color in (("magenta", (255, 0, 255, 255)), ("black", (0, 0, 0, 255))):
        (tmp_path / name).mkdir()
        frames = []
        for number, view in enumerate((*scene.train, *scene.test)):
            pixels, mask = view.pixels.copy(), np.ones((32, 32), bool)
            if number in (0, 8):  # the held-out views, of which the last is wholly masked
                hidden = np.s_[:, 20:] if number == 0 else np.s_[:]
                pixels[hidden], mask[hidden] = color, False
            Image.fromarray(pixels).save(tmp_path / name / f"{number}.png")
            Image.fromarray(mask).save(tmp_path / name / f"mask{number}.png")
            paths = {"file_path": f"{number}.png", "mask_path": f"mask{number}.png"}
            frames.append(paths | {"transform_matrix": view.camera.pose.tolist()})
        (tmp_path / name / "transforms.json").write_text(json.dumps({"fl_x": 48, "frames": frames}))
        fitted = run("nerf", "fit", name, "-o", f"{name}-out", "--steps", 30)[1]
        table = run("nerf", "eval", f"{name}-out")[1]
        psnr, ssim = re.search(r"([\d.]+) +([\d.]+) +mean", table).groups()
        # The saved field is rounded.
        at_the_end = re.search(r"Held-out PSNR: ([\d.]+)", fitted)[1]
        assert float(at_the_end) == pytest.approx(float(psnr), abs=0.1)
        scores.append((psnr, ssim))
    assert scores[0] == scores[1]
