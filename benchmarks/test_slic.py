from functools import partial

import numpy as np
import pytest
import skimage.segmentation

import smalti
from benchmarks import data
from smalti import metrics

PIXELS_PER_SEGMENT = 1000


@pytest.fixture
def fast_slic():
    module = pytest.importorskip("fast_slic.avx2", reason="fast-slic is missing; run make peers")

    def run(image, n_segments, threads=1):
        # A model that is used again starts from its last centers, so each image gets its own.
        return module.SlicAvx2(num_components=n_segments, num_threads=threads).iterate(image)

    return run


def test_photographs_vs_fast_slic(race, photos, fast_slic):
    race(
        partial(smalti.slic, n_segments=400, workers=1), partial(fast_slic, n_segments=400), photos
    )


def test_refined_vs_fast_slic(race, photos, fast_slic):
    ours = partial(smalti.slic, n_segments=400, refine=True, workers=1)
    race(ours, partial(fast_slic, n_segments=400), photos)


@pytest.mark.parametrize("threads", [1, 2])
def test_1080p_vs_fast_slic(race, photos, fast_slic, threads):
    ours = partial(smalti.slic, n_segments=2000, workers=threads)
    race(
        ours,
        partial(fast_slic, n_segments=2000, threads=threads),
        [data.tiled(photos, 1080, 1920)],
        rounds=25,
    )


@pytest.mark.parametrize("size", ["photographs", "12 megapixels"])
def test_channels_first_vs_last(race, photos, size):
    images = photos if size == "photographs" else [data.tiled(photos, 3000, 4000)]
    floats = [image / np.float32(255) for image in images]
    pairs = [(np.moveaxis(image, -1, 0).copy(), image) for image in floats]
    slic = partial(smalti.slic, workers=1)
    race(lambda pair: slic(pair[0], channel_axis=0), lambda pair: slic(pair[1]), pairs, rounds=7)


def test_quality_vs_fast_slic(benchmark, note, data_folder, fast_slic):
    if not (data_folder / "bsds500/val").is_dir():
        pytest.skip("needs bsds500/val; point --data at it")
    images, truths = zip(*data.bsds(data_folder, "val"), strict=True)
    theirs = [fast_slic(image, 400) for image in images]
    counts = [len(np.unique(labels)) for labels in theirs]
    ours = benchmark.pedantic(lambda: list(map(smalti.slic, images, counts)), warmup_rounds=1)
    for name, results in (("smalti", ours), ("fast-slic", theirs)):
        count = np.mean([len(np.unique(labels)) for labels in results])
        accuracy = np.mean(list(map(metrics.achievable_accuracy, results, truths)))
        recall = np.mean(list(map(metrics.boundary_recall, results, truths)))
        length = np.mean(
            [smalti.region_graph(smalti.relabel(one)).boundary_length.sum() for one in results]
        )
        scores = f"accuracy {accuracy:.4f}, recall {recall:.3f}, length {length:.0f}"
        note(f"{name}: {count:.0f} regions, {scores}")


def race_scikit_image(race, image, pixels, **options):
    options["n_segments"] = pixels // PIXELS_PER_SEGMENT
    # Without Lab, scikit-image's colors run to 1 where smalti's run to 100.
    compactness = 10 if image.shape[-1] == 3 else 0.1
    peer = partial(skimage.segmentation.slic, compactness=compactness, **options)
    race(partial(smalti.slic, workers=1, **options), peer, [image], rounds=5, peer_rounds=1)


@pytest.mark.parametrize("side", [128, pytest.param(256, marks=pytest.mark.full)])
def test_volume_vs_scikit_image(race, photos, side):
    race_scikit_image(race, data.volume(photos, side), side**3, channel_axis=None)


def test_8_bands_vs_scikit_image(race, photos):
    race_scikit_image(race, data.bands(photos, 1080, 1920, 8), 1080 * 1920, channel_axis=-1)


def ellipse_with_hole(height, width):
    y, x = np.ogrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]
    return (np.hypot(y, x) < 1) & (np.hypot(y, x) > 0.3)


@pytest.mark.parametrize("height", [540, pytest.param(1080, marks=pytest.mark.full)])
def test_mask_vs_scikit_image(race, photos, height):
    mask = ellipse_with_hole(height, height * 16 // 9)
    race_scikit_image(race, data.tiled(photos, *mask.shape), int(mask.sum()), mask=mask)


def test_mask_vs_no_mask(race, photos):
    plain = partial(smalti.slic, n_segments=2000, workers=1)
    race(
        partial(plain, mask=ellipse_with_hole(1080, 1920)), plain, [data.tiled(photos, 1080, 1920)]
    )
