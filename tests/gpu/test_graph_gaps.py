"""The region graph of labels with gaps and a background, on a GPU."""

import numpy as np

import smalti
from tests.graphseg.test_graph_gaps import IMAGE, LABELS


def test_empty_rows_are_the_cpu_s(cupy):
    options = {"boundary": IMAGE, "background": 0}
    graph = smalti.region_graph(cupy.asarray(LABELS), IMAGE, **options)
    for name, rows in vars(smalti.region_graph(LABELS, IMAGE, **options)).items():
        np.testing.assert_allclose(getattr(graph, name).get(), rows)
    for linkage in ("average", "ward"):
        clusters = smalti.agglomerate(graph, linkage=linkage).cut(n_regions=2)
        assert clusters.get().tolist() == [-1, -1, 0, -1, -1, 0, 1]
