"""Scores of segmentations, superpixels, objects and masks against ground truth.

Labels are any integers, in 2-D or 3-D. `truth` is one label image or a list of them, such as
several people's; scores are averaged over it. Pixels whose truth is one of `ignore_labels` are left
out. So are those that are negative in either image, except in `instance_f1`.
"""

from smalti.graphseg.metrics.boundaries import (
    BoundaryMatch,
    boundary_f_measure,
    boundary_precision,
    boundary_recall,
    match_boundaries,
)
from smalti.graphseg.metrics.data_sets import BestScores, DataSetScores, evaluate
from smalti.graphseg.metrics.objects import instance_f1, jaccard, pixel_accuracy
from smalti.graphseg.metrics.regions import (
    SplitAndMerge,
    achievable_accuracy,
    adapted_rand_error,
    covering,
    rand_index,
    split_and_merge,
    undersegmentation_error,
    variation_of_information,
)

__all__ = [
    "BestScores",
    "BoundaryMatch",
    "DataSetScores",
    "SplitAndMerge",
    "achievable_accuracy",
    "adapted_rand_error",
    "boundary_f_measure",
    "boundary_precision",
    "boundary_recall",
    "covering",
    "evaluate",
    "instance_f1",
    "jaccard",
    "match_boundaries",
    "pixel_accuracy",
    "rand_index",
    "split_and_merge",
    "undersegmentation_error",
    "variation_of_information",
]
