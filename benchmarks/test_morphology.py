"""Components, distances and renumbering, against the fastest peers, on one thread."""

import numpy as np
import pytest
import scipy.ndimage

import smalti
from benchmarks import data


def peer(name):
    return pytest.importorskip(name, reason="a peer is missing; run make peers")


def em_volume(data_folder):
    if not (path := data_folder / "microscopy/em_volume.npz").exists():
        pytest.skip("needs the data set microscopy; point --data at it")
    return np.load(path)


@pytest.fixture(params=["picture", "volume"])
def mask(request, photos, data_folder):
    """Thresholded photographs, or the cells between membranes."""
    if request.param == "picture":
        return data.tiled(photos, 1080, 1920)[..., 1] > 127
    return em_volume(data_folder)["boundary"] < 0.5


@pytest.fixture(params=["picture", "volume"])
def labels(request, photos, data_folder):
    """Superpixels, or a watershed's fragments, counted from 1."""
    if request.param == "picture":
        return smalti.slic(data.tiled(photos, 1080, 1920), 5000, start_label=1).astype(np.uint32)
    return em_volume(data_folder)["watershed"].astype(np.uint32)


def race_components(race, image, neighbors):
    cc3d = peer("cc3d")
    connectivity = 1 if neighbors == "faces" else image.ndim
    count = 2 * image.ndim if neighbors == "faces" else 3**image.ndim - 1

    def ours(one):
        return smalti.connected_components(one, connectivity, start_label=1, workers=1)

    def theirs(one):
        return cc3d.connected_components(one, connectivity=count)

    assert ours(image).max() == theirs(image).max()
    race(ours, theirs, [image], rounds=21)


@pytest.mark.parametrize("neighbors", ["faces", "corners"])
def test_mask_components_vs_cc3d(race, mask, neighbors):
    race_components(race, mask, neighbors)


@pytest.mark.parametrize("neighbors", ["faces", "corners"])
def test_label_components_vs_cc3d(race, labels, neighbors):
    race_components(race, labels, neighbors)


@pytest.mark.parametrize("objects", ["thin", "thick"])
def test_distances_vs_edt(race, mask, objects):
    edt = peer("edt")
    if objects == "thick":
        mask = scipy.ndimage.gaussian_filter(mask.astype(np.float32), min(mask.shape) / 16)
        mask = mask > np.quantile(mask, 0.02)

    def ours(one):
        return smalti.distance_transform(one, workers=1)

    def theirs(one):
        return edt.edt(one, parallel=1)

    np.testing.assert_allclose(ours(mask), theirs(mask), rtol=1e-6)
    race(ours, theirs, [mask])


@pytest.mark.parametrize("ids", ["dense", "sparse"])
@pytest.mark.parametrize("bits", [32, 64])
def test_relabel_vs_fastremap(race, labels, bits, ids):
    fastremap = peer("fastremap")
    if ids == "sparse":
        labels = np.random.default_rng(0).integers(1, 2 ** (bits - 1), labels.max() + 1)[labels]
    race(
        lambda one: smalti.relabel(one, background=0, start_label=1, workers=1),
        fastremap.renumber,
        [labels.astype(f"uint{bits}")],
        rounds=21,
    )
