"""Fields, checkpoints and a fit folder that smalti 0.1.0 wrote open, render and resume."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

from smalti import nerf
from smalti.cli.nerf.commands import app

MODELS = "voxel", "tiny"
TOLERANCE = 1e-4  # another CPU rounds differently


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(Path(__file__).parent / "0.1.0/fields.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def scene(folder):
    return nerf.load_scene(folder / "scene.npz")


def arrays(path):
    with np.load(path) as archive:
        return dict(archive)


@pytest.mark.parametrize("suffix", ["", "_checkpoint"])
@pytest.mark.parametrize("model", MODELS)
def test_a_field_renders_as_it_did(folder, scene, model, suffix):
    field = nerf.load_field(folder / f"{model}{suffix}.npz")
    expected = arrays(folder / "renders.npz")
    rendered = np.dstack(field.render(scene.test[0].camera, depth=True))
    assert_allclose(rendered, expected[model], atol=TOLERANCE)
    assert_allclose(field.orbit(3)[1].pose, expected[f"{model}_orbit"], atol=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_a_field_is_saved_again_with_the_same_geometry_and_look(folder, scene, model):
    nerf.load_field(folder / f"{model}.npz").save(folder / "again.npz")
    released, again = arrays(folder / f"{model}.npz"), arrays(folder / "again.npz")
    assert_allclose(again.pop("cameras"), released.pop("cameras"), atol=1e-12)
    for key in released.keys() - {"version", "values"}:
        assert_array_equal(again[key], released[key], strict=True)
    rendered = nerf.load_field(folder / "again.npz").render(scene.test[0].camera)
    assert_allclose(rendered, arrays(folder / "renders.npz")[model][..., :3], atol=0.01)


def assert_resumed(image, folder, model):
    """The grid draws other rays than it did, so it goes on nearly, not exactly, as it did."""
    renders = arrays(folder / "renders.npz")
    before, expected = renders[model][..., :3], renders[f"{model}_resumed"]
    if model == "tiny":
        assert_allclose(image, expected, atol=TOLERANCE)
    assert np.linalg.norm(image - expected) < 0.5 * np.linalg.norm(before - expected)


@pytest.mark.parametrize("model", MODELS)
def test_a_checkpoint_resumes_as_it_did(folder, scene, model):
    path, seen = folder / f"{model}_checkpoint.npz", []
    keys = arrays(path).keys()
    field = nerf.fit(scene, model=model, steps=12, checkpoint=path, callback=seen.append)
    assert [progress.steps for progress in seen] == [9, 10, 11, 12]
    assert_resumed(field.render(scene.test[0].camera), folder, model)
    assert arrays(path).keys() >= keys


def test_a_fit_folder_is_scored_rendered_and_resumed(folder, scene):
    def run(*words):
        result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output

    fit, record = folder / "fit", folder / "fit/scene.json"
    source = json.loads(record.read_text())
    run("eval", fit, "--scene", folder / "scene.npz")
    run("render", fit, "--frames", 1, "--no-video")
    assert (fit / "render/frames/00000.png").is_file()
    run("fit", folder / "scene.npz", "-o", fit, "--steps", 12)
    saved = json.loads(record.read_text())
    del saved["smalti_stamp"]
    assert saved == source | {"scene": str(folder / "scene.npz")}
    resumed = nerf.load_field(fit / "field.npz").render(scene.test[0].camera)
    assert_resumed(resumed, folder, "voxel")
