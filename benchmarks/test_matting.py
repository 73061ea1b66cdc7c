from functools import partial

import numba
import numpy as np
import pytest
from PIL import Image

import smalti
from benchmarks import composites, data
from smalti import metrics
from smalti.coseg.outline.matting import soft_cutout


def by_pymatting(pymatting, method, case):
    """The cutout. Like an expert, it looks only at the box around the object."""
    picture, trimap = case
    rows, columns = (np.flatnonzero(trimap.any(axis)) for axis in (1, 0))
    box = tuple(slice(max(line[0] - 16, 0), line[-1] + 16) for line in (rows, columns))
    image, known = picture[box] / 255, trimap[box] / 255
    if method == "sm":
        alpha, colors, _ = pymatting.estimate_alpha_sm(image, known, True)
    else:
        alpha = getattr(pymatting, f"estimate_alpha_{method}")(image, known)
        colors = pymatting.estimate_foreground_ml(image, alpha)
    cutout = np.zeros((*trimap.shape, 4), np.uint8)
    cutout[box] = np.dstack([colors, alpha]).clip(0, 1) * 255 + 0.5
    return cutout


@pytest.mark.parametrize("method", ["cf", "sm"])
@pytest.mark.parametrize("megapixels", [1, pytest.param(12, marks=pytest.mark.full)])
def test_matting_vs_pymatting(race, note, photos, megapixels, method):
    pymatting = pytest.importorskip("pymatting", reason="pymatting is missing; run make peers")
    rng, shape = np.random.default_rng(0), [round(n * megapixels**0.5) for n in (866, 1155)]
    truth = composites.furry(rng, photos[1], shape)
    picture = composites.composed(rng, truth, data.tiled(photos, shape[0] // 2, shape[1] // 2))
    trimap = composites.trimap_of(truth[..., 3], shape[1] // 500)
    cutouts = {}

    def ours(case):
        cutouts["ours"] = soft_cutout(*case, None, numba.get_num_threads())

    def peer(case):
        cutouts["peer"] = by_pymatting(pymatting, method, case)

    peer((picture[::16, ::16], trimap[::16, ::16]))  # compiles it
    race(ours, peer, [(picture, trimap)], rounds=3, peer_rounds=1)
    mine, theirs = (composites.errors(cutouts[who], truth, trimap) for who in ("ours", "peer"))
    for name, one, other in zip(("alpha", "color"), mine, theirs, strict=True):
        note(f"{one / other:7.2f}× the error in {name}: {one:.4f} against {other:.4f}")


@pytest.fixture(scope="session")
def objects(data_folder, photos):
    """Collections of RGBA objects. No constant was chosen on any of them."""
    rng = np.random.default_rng(7)
    found = {"hair": [composites.furry(rng, photo, (360, 480)) for photo in photos[:6]]}
    if paths := sorted(data_folder.glob("nerf/lego_100/test/*.png"))[::2]:
        found["lego"] = [np.asarray(Image.open(path)) for path in paths]
    for name in ("dog", "plane"):
        if (folder := data_folder / "msrc" / name).is_dir():
            pairs = zip(*data.collection(folder), strict=True)
            found[name] = [composites.lifted(picture, mask > 0) for picture, mask in pairs][::4]
    return found


@pytest.mark.parametrize("backdrop", [*composites.BACKDROPS, "shadow"])
def test_studio_cutouts(benchmark, note, objects, backdrop):
    rng = np.random.default_rng(0)
    collections = [
        [composites.composed(rng, one, backdrop) for one in truths] for truths in objects.values()
    ]
    find = partial(smalti.cosegment, features="classic")
    found = benchmark.pedantic(lambda: [list(find(one).cutouts) for one in collections])
    for (name, truths), cutouts in zip(objects.items(), found, strict=True):
        pairs = list(zip(cutouts, truths, strict=True))
        jaccard = np.mean([metrics.jaccard(a[..., 3] > 127, b[..., 3] > 127) for a, b in pairs])
        psnr = np.mean([composites.psnr_on_black(*pair) for pair in pairs])
        note(f"{name}: Jaccard {jaccard:.3f}, and {psnr:.1f} dB on black")
