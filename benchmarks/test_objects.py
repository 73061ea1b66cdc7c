"""`segment_objects` against the usual recipe in SciPy and scikit-image, on one thread."""

import numpy as np
import pytest

import smalti
from benchmarks.methods import nuclei_recipe
from benchmarks.tools.fit_objects import KINDS, nuclei
from smalti import metrics


@pytest.mark.parametrize("kind", KINDS)
def test_nuclei_vs_recipe(race, note, data_folder, kind):
    if not (pairs := nuclei(data_folder, kind)):
        pytest.skip("needs the data set nuclei; point --data at it")

    def ours(image):
        return smalti.segment_objects(image, **KINDS[kind], workers=1)

    def theirs(image):
        return nuclei_recipe(image, **KINDS[kind])

    race(ours, theirs, [image for image, _ in pairs], rounds=5, peer_rounds=2)
    mine, peers = (
        np.mean([metrics.instance_f1(method(image), truth) for image, truth in pairs])
        for method in (ours, theirs)
    )
    note(f"instance F1 {mine:.3f} against {peers:.3f}")
