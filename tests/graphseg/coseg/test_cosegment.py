import gc
import multiprocessing
import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import transformers
from PIL import Image

import smalti
from benchmarks.data import collection
from smalti import coseg, metrics
from smalti.cli.generated import fish_collection
from smalti.kernels.runtime import blas
from tests.checks import ball
from tests.graphseg.coseg.scenes import jaccards


@pytest.mark.parametrize("count", [1, 2, 6])
def test_the_object_is_found_on_one_repeated_backdrop(features, count):
    pictures, truths = fish_collection(count, same_ground=True)
    result = smalti.cosegment(pictures, features=features)
    assert jaccards(result.masks, truths).min() > 0.85
    scores = result.scores[-1]
    assert scores.dtype == np.float32 and 0 <= scores.min() < 0.1 and 0.9 < scores.max() <= 1
    np.testing.assert_array_equal(result.masks[-1], scores > 0.5, strict=True)


def test_mixed_sizes_kinds_and_duplicates(features, tmp_path):
    pictures, truths = fish_collection(6)
    smalti.write_picture(tmp_path / "fish.png", pictures[4])
    alpha = np.full(truths[5].shape, 255, np.uint8)
    alpha[:, :160] = 0
    cases = [
        (pictures[0], truths[0]),
        (pictures[0], truths[0]),
        (
            pictures[1].repeat(5, axis=0).repeat(5, axis=1) / 255,
            truths[1].repeat(5, axis=0).repeat(5, axis=1),
        ),
        (pictures[2][..., 0].T.astype(np.uint16) * 16, truths[2].T),
        (torch.tensor(pictures[3][::2, ::2]), truths[3][::2, ::2]),
        (tmp_path / "fish.png", truths[4]),
        (np.dstack([pictures[5], alpha]), truths[5] & (alpha > 0)),
    ]
    result = smalti.cosegment((image for image, _ in cases), features=features)
    assert jaccards(result.masks, [truth for _, truth in cases]).min() > 0.7
    assert metrics.jaccard(*result.masks[:2]) > 0.99
    assert isinstance(result.masks[4], torch.Tensor) and not result.masks[6][:, :160].any()


@pytest.mark.parametrize("method", ["consensus", "recipe"])
def test_degenerate_images(features, method):
    rng = np.random.default_rng(0)
    images = [
        np.zeros((1, 1)),
        np.full((50, 60, 3), 9, np.uint8),
        rng.random((1, 3000)),
        rng.random((448, 448, 3)),
    ]
    for chosen in (images, images[:2], images[:1]):
        result = smalti.cosegment(chosen, features=features, method=method)
        assert [scores.shape for scores in result.scores] == [image.shape[:2] for image in chosen]
        assert all(np.isfinite(scores).all() for scores in [*result.scores, result.agreement])
        assert method == "recipe" or not any(mask.any() for mask in result.masks[:2])


def test_an_image_without_the_object_agrees_least(features):
    images = [*fish_collection(6)[0], skimage.data.rocket()]
    assert smalti.cosegment(images, features=features).agreement.argmin() == 6


def test_a_fixed_scene_s_props_are_not_the_object(features):
    rng, scene, cat = (
        np.random.default_rng(0),
        skimage.data.coffee()[::2, ::2],
        skimage.data.chelsea()[::3, ::3],
    )
    images, truths = [], []
    for _ in range(8):
        shift = rng.integers(-55, 55), rng.integers(-100, 100)
        truths.append(np.roll(ball(scene.shape[:2], 35), shift, (0, 1)))
        images.append(scene + rng.normal(0, 2, scene.shape))
        images[-1][truths[-1]] = cat[:, :150][ball((100, 150), 35)]
    assert jaccards(smalti.cosegment(images, features=features).masks, truths).mean() > 0.75


def test_an_object_that_changes_on_the_spot_stays_whole():
    (picture,), (truth,) = fish_collection(1)
    images = [picture.copy() for _ in range(6)]
    for number, image in enumerate(images):
        image[truth & (np.arange(320) // 4 % 6 == number)] = 255, 0, 0
    assert jaccards(smalti.cosegment(images, features="classic").masks, [truth] * 6).min() > 0.85


def test_cutouts_keep_their_colors(tmp_path, monkeypatch):
    dim = fish_collection(1)[0][0] // 4 + 60
    monkeypatch.chdir(tmp_path)
    smalti.write_picture("dim.png", dim)
    kinds = [
        "dim.png",
        dim / 255,
        dim.astype(int),
        dim.astype(np.uint16) * 257,
        Image.fromarray(dim).convert("CMYK"),
    ]
    cutouts = smalti.cosegment(kinds, features="classic").cutouts
    monkeypatch.chdir(tmp_path.parent)
    for cutout in cutouts:
        shown = cutout[..., 3] == 255
        assert shown.sum() > 3000
        np.testing.assert_array_equal(cutout[shown, :3], dim[shown])


def _mask_of(image):
    return smalti.cosegment([image], workers=2).masks[0]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("features", ["dinov2"], indirect=True)
def test_a_forked_worker_inherits_no_lock_or_lost_thread(features):
    image = fish_collection(1)[0][0]
    expected = _mask_of(image)
    with blas._lock:
        children = multiprocessing.get_context("fork").Pool(1)
    with children:
        assert metrics.jaccard(children.apply_async(_mask_of, [image]).get(300), expected) > 0.99


def test_edges_follow_the_full_size_picture():
    rows, columns = np.ogrid[:1800, :2400]
    truth = np.hypot(rows - 900, columns - 1200) < 500
    mask = smalti.cosegment(
        [np.where(truth[..., None], (220, 60, 30), (40, 120, 60)).astype(np.uint8)],
        features="classic",
    ).masks[0]
    # Enlarging the small mask would be off by more than a pixel all the way round.
    assert np.count_nonzero(mask != truth) < 0.5 * 2 * np.pi * 500


def test_large_files_are_not_held(tmp_path):
    Image.fromarray(fish_collection(1)[0][0]).resize((4000, 3000)).save(tmp_path / "phone.jpg")
    smalti.cosegment([tmp_path / "phone.jpg"] * 2, features="classic").masks[0]
    tracemalloc.start()
    result = smalti.cosegment([tmp_path / "phone.jpg"] * 6, features="classic")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 6 * 1.5e6 and result.masks[5].shape == (3000, 4000)


def test_a_model_of_the_user_s_own(tmp_path):
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(tmp_path / "vit")
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(tmp_path / "bert")
    pictures, _ = fish_collection(2)
    assert smalti.cosegment(pictures, model=tmp_path / "vit").masks[0].shape == (240, 320)
    with pytest.raises(ValueError, match="vision transformer"):
        smalti.cosegment(pictures, model=tmp_path / "bert")


def test_threads_and_a_given_dictionary_change_nothing():
    pictures, seen = fish_collection(5)[0], []
    options = {"features": "classic", "dictionary": coseg.Dictionary.train(pictures, 50)}
    one, many = (
        smalti.cosegment(pictures, workers=n, progress=seen.append, **options) for n in (1, 3)
    )
    np.testing.assert_allclose(list(one.scores), list(many.scores), atol=1e-3)
    assert seen.count(5) == 2 and seen[0] == 1


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ([], {}, "empty"),
        (np.zeros((9, 9, 3)), {}, "list of arrays"),
        ("photos", {}, "list of arrays"),
        ([np.zeros((9, 9)), np.full((9, 9), np.nan)], {}, r"images\[1\].*NaN"),
        ([np.zeros((3, 9, 9))], {}, "last axis"),
        ([np.zeros((9, 9))], {"model": "some/model"}, "model is for"),
        ([np.zeros((9, 9))], {"method": "guess"}, "method"),
    ],
)
def test_bad_arguments_are_named(images, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        smalti.cosegment(images, features="classic", **options)


def test_quality_on_real_cows(features, data_set):
    images, truths = collection(data_set("pascal/cow"))
    floor = {"classic": 0.58, "dinov2": 0.85}[features]
    assert jaccards(smalti.cosegment(images, features=features).masks, truths).mean() > floor


def test_the_example_runs(tmp_path, capsys):
    pictures, truths = fish_collection(18)
    for number, (picture, truth) in enumerate(zip(pictures, truths, strict=True)):
        smalti.write_picture(tmp_path / f"{number % 3}/images/{number}.png", picture)
        smalti.write_picture(tmp_path / f"{number % 3}/masks/{number}.png", truth)
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/functional_maps.py"))
    example["main"](tmp_path / "0", tmp_path / "1", tmp_path / "2", tmp_path / "figures")
    assert "multiplicities [1]" in capsys.readouterr().out
    figures = {path.stem for path in tmp_path.glob("figures/*.png")}
    assert figures == {"reconstruction", "maps", "latent", "latent-W-all", "latent-Z-all"}
