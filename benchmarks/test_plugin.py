import itertools

import pytest

import smalti
from benchmarks import data
from smalti.plugin.scales import CorrectedHierarchy, show_cut


@pytest.mark.parametrize("corrections", ["no corrections", "20 corrections"])
@pytest.mark.parametrize("weight", ["contrast", "ward"])
def test_scale_slider_on_4_megapixels(benchmark, note, photos, weight, corrections):
    """From a new scale to the layer's new data, which napari has sliced and colored."""
    from napari.layers import Labels

    cuts = CorrectedHierarchy(smalti.hierarchy(data.tiled(photos, 2000, 2000), weight=weight))
    layer = Labels(cuts.cut(0.2))
    if corrections != "no corrections":
        for label in range(1, 40, 2):
            layer.data[layer.data == label] = label + 1
    scales = itertools.cycle([0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95])
    show_cut(layer, cuts, 0.5)
    benchmark.pedantic(lambda: show_cut(layer, cuts, next(scales)), rounds=35, warmup_rounds=1)
    note(f"{1000 * benchmark.stats['median']:.1f} ms, of {cuts.tree.n_superpixels:,} superpixels")
