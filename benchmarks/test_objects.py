"""`segment_objects` against the usual recipe in SciPy and scikit-image, on one thread."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import color, feature, filters, segmentation

import smalti
from benchmarks.tools.fit_objects import KINDS, nuclei
from smalti import metrics


def recipe(image, diameter, stain=None):
    signal = color.rgb2hed(image)[..., 0] if stain else image
    smooth = ndimage.gaussian_filter(signal.astype(np.float32), 2)
    threshold = filters.threshold_otsu(np.minimum(smooth, np.percentile(smooth, 97)))
    inside = ndimage.binary_fill_holes(smooth > threshold)
    distances = ndimage.distance_transform_edt(inside)
    peaks = feature.peak_local_max(
        distances, min_distance=int(0.35 * diameter), exclude_border=False
    )
    markers = np.zeros(inside.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    labels = segmentation.watershed(-distances, markers, mask=inside)
    labels[(np.bincount(labels.ravel()) < 0.1 * diameter**2)[labels]] = 0
    return labels


@pytest.mark.parametrize("kind", KINDS)
def test_nuclei_vs_recipe(race, note, data_folder, kind):
    if not (pairs := nuclei(data_folder, kind)):
        pytest.skip("needs the data set nuclei; point --data at it")

    def ours(image):
        return smalti.segment_objects(image, **KINDS[kind], workers=1)

    def theirs(image):
        return recipe(image, **KINDS[kind])

    race(ours, theirs, [image for image, _ in pairs], rounds=5, peer_rounds=2)
    mine, peers = (
        np.mean([metrics.instance_f1(method(image), truth) for image, truth in pairs])
        for method in (ours, theirs)
    )
    note(f"instance F1 {mine:.3f} against {peers:.3f}")
