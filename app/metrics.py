"""Scores of segmentations, superpixels and masks against ground truth."""

from smalti.graphseg.metrics import (
    BestScores,
    DataSetScores,
    achievable_accuracy,
    boundary_recall,
    covering,
    evaluate,
    jaccard,
    pixel_accuracy,
    rand_index,
    undersegmentation_error,
    variation_of_information,
)

__all__ = [
    "BestScores",
    "DataSetScores",
    "achievable_accuracy",
    "boundary_recall",
    "covering",
    "evaluate",
    "jaccard",
    "pixel_accuracy",
    "rand_index",
    "undersegmentation_error",
    "variation_of_information",
]
