"""Whole jobs on a GPU; and what only hardware can show: tensors, streams, and races at scale."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import smalti
from benchmarks import data
from smalti.cli.generated import fish_collection
from smalti.coseg.features import deep
from smalti.coseg.maps import solvers
from tests.checks import assert_valid
from tests.gpu.test_pictures import assert_alike, assert_same_graph, on_host

on_hardware = pytest.mark.parametrize(
    "cupy", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)


def test_the_public_batch_call(cupy, photo):
    images = np.stack([photo[:100, :120], photo[100:200, :120]])
    resident = smalti.process_batch(cupy.asarray(images), "segment", n_regions=6)
    from_host = smalti.process_batch(torch.tensor(images), "segment", n_regions=6, device="cuda")
    np.testing.assert_array_equal(resident.labels.get(), from_host.labels.numpy(), strict=True)
    expected = smalti.region_graph(from_host.labels[1].numpy(), images[1])
    assert expected.n_regions == 6
    assert_same_graph(on_host(resident.graph_of(1)), expected)


def test_a_collection_runs_on_the_device(cupy, photo, tmp_path):
    """With `spacing`, tifffile writes the labels, so this needs neither imagecodecs nor GDAL."""
    pictures = [photo[:90], photo[90:180], photo[:70, :, 0]]
    report = smalti.process_collection(pictures, tmp_path, device="cuda", spacing=(2, 1))
    assert report.written == 3, report.errors
    for number, picture in enumerate(pictures):
        found = tifffile.imread(tmp_path / f"{number:06}.segments.tif")
        expected = smalti.segment(cupy.asarray(picture), spacing=(2, 1))
        np.testing.assert_array_equal(found, expected.get())


@pytest.mark.parametrize("command", ["superpixels", "segment"])
def test_commands_take_a_device(cupy, photo, tmp_path, command):
    pytest.importorskip("imagecodecs")
    pytest.importorskip("rasterio")
    pytest.importorskip("typer")
    from typer.testing import CliRunner

    from smalti.cli.main import app

    pictures = {"a": photo[:90], "b": photo[90:180], "c": photo[:70, :, 0]}
    for name, picture in pictures.items():
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
    out = tmp_path / "out"
    done = CliRunner().invoke(app, [command, str(tmp_path), "-o", str(out), "--device", "cuda"])
    assert done.exit_code == 0, done.output
    function = smalti.slic if command == "superpixels" else smalti.segment
    for name, picture in pictures.items():
        (path,) = out.glob(f"{name}.*.tif")
        np.testing.assert_array_equal(
            smalti.read_labels(path), function(cupy.asarray(picture)).get()
        )


def test_the_recipe_solves_its_maps_on_the_gpu(cupy, monkeypatch):
    pictures, solved = fish_collection(4)[0], []
    options = {"features": "classic", "method": "recipe"}
    expected = smalti.cosegment(pictures, **options)
    monkeypatch.setattr(solvers, "namespace", lambda array: solved.append(type(array)) or cupy)
    found = smalti.cosegment(list(map(cupy.asarray, pictures)), **options)
    assert solved == [cupy.ndarray] * 2
    np.testing.assert_allclose(found.scores[2].get(), expected.scores[2], atol=1e-3)


def test_the_manual_s_examples_run(cupy):
    page = (Path(__file__).parents[2] / "docs/gpu.md").read_text("utf-8")
    exec("\n".join(re.findall(r"```py\n(.*?)```", page, re.DOTALL)), names := {})
    assert isinstance(names["bases"][1].vectors, cupy.ndarray)


@pytest.fixture
def small_dino(tmp_path):
    """Random weights, so that nothing is downloaded."""
    transformers = pytest.importorskip("transformers")
    config = transformers.Dinov2Config(hidden_size=48, num_hidden_layers=2, num_attention_heads=2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    return tmp_path


def test_the_network_never_falls_back_to_the_cpu(cupy, small_dino, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ValueError, match="torch has no CUDA"):
        smalti.cosegment(fish_collection(2)[0], model=small_dino, device="cuda")


@on_hardware
def test_the_network_sees_the_same_on_both_devices(cupy, small_dino, photo):
    ours, theirs = (
        deep.DeepExtractor(small_dino, name).extract([photo])[0] for name in ("cuda:0", "cpu")
    )
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, expected, atol=0.02)
    result = smalti.cosegment(fish_collection(2)[0], model=small_dino, device="cuda")
    assert result.masks[0].shape == (240, 320)


@on_hardware
@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32], ids=str)
def test_tensors_give_tensors(cupy, photo, dtype):
    image = torch.tensor(photo, device="cuda").to(dtype).requires_grad_(dtype != torch.uint8)
    labels = smalti.slic(image.permute(2, 0, 1), channel_axis=0)
    graph, tree = smalti.region_graph(labels, image), smalti.hierarchy(image)
    basis, batch = smalti.laplacian_basis(graph), smalti.process_batch(image[None])
    results = [labels, *vars(graph).values(), tree.cut(), basis.project(graph.mean), batch.labels]
    assert all(isinstance(result, torch.Tensor) and result.is_cuda for result in results)
    assert_alike(labels.cpu().numpy(), smalti.slic(photo))


@on_hardware
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_work_waits_its_turn_on_the_caller_s_stream(cupy, photo, library):
    """The image is written behind slow work, so a kernel on another stream would read zeros."""
    xp = cupy if library == "cupy" else torch
    place = {} if library == "cupy" else {"device": "cuda"}
    source, slow = xp.asarray(photo.copy(), **place), xp.ones((8192, 8192), **place)
    expected, image = smalti.segment(source), source * 0
    cupy.cuda.Device().synchronize()
    stream = cupy.cuda.Stream(non_blocking=True) if library == "cupy" else torch.cuda.Stream()
    with stream if library == "cupy" else torch.cuda.stream(stream):
        slow @ slow @ slow
        image += source
        assert (smalti.segment(image) == expected).all()


@on_hardware
def test_large_batches_repeat_exactly_and_from_any_thread(cupy, data_folder):
    photos = data.photographs(data_folder / "none", 6)
    frames = np.stack([data.tiled(photos[i:] + photos[:i], 1080, 1920) for i in range(4)])
    frames[3] = np.random.default_rng(0).integers(0, 255, frames[3].shape)
    given = cupy.asarray(frames)

    def label(method):
        return smalti.process_batch(given, method, n_segments=2000).labels.get()

    for method in ("slic", "segment"):
        with ThreadPoolExecutor(3) as pool:
            first, *others = pool.map(label, [method] * 6)
        np.testing.assert_array_equal(others, [first] * 5)
        for labels in first:
            assert_valid(labels)
    labels = smalti.slic(given[0], 50_000)
    assert_alike(labels.get(), smalti.slic(frames[0], 50_000))
    expected = smalti.region_graph(labels.get(), frames[0])
    assert_same_graph(on_host(smalti.region_graph(labels, given[0])), expected)
    assert_valid(smalti.segment(given[0], n_segments=50_000).get())
    assert not smalti.slic(cupy.zeros((5000, 5000), np.uint8), 1).any()
