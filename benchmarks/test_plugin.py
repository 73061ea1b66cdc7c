import itertools

import pytest

import smalti
from benchmarks import data
from smalti.plugin.scales import CorrectedHierarchy, show_cut


@pytest.mark.parametrize("after", ["another move", "a merge", "a brush stroke"])
@pytest.mark.parametrize("weight", ["contrast", "ward"])
def test_scale_slider_on_4_megapixels(benchmark, note, photos, weight, after):
    """From a new scale to the layer's new data, which napari has sliced and colored."""
    from napari.layers import Labels

    cuts = CorrectedHierarchy(smalti.hierarchy(data.tiled(photos, 2000, 2000), weight=weight))
    layer = Labels(cuts.cut(0.2))
    scales = itertools.cycle([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])
    rows = itertools.count(0, 50)

    def correct():
        labels, row = layer.data, next(rows)
        if after == "a merge":
            labels[labels == labels[row, 0]] = labels[row, 100]
        elif after == "a brush stroke":
            labels[row : row + 10, 100:400] = labels.max() + 1

    def move():
        show_cut(layer, cuts, next(scales))

    benchmark.pedantic(move, setup=correct, rounds=21, warmup_rounds=1)
    milliseconds = 1000 * benchmark.stats["median"]
    note(f"{milliseconds:.1f} ms, with {cuts.tree.n_superpixels:,} superpixels")
