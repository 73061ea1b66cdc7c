"""The building blocks of co-segmentation: features, neighbour graphs and functional maps."""

from smalti.graphseg.coseg.dictionary import Dictionary, dense_descriptors
from smalti.graphseg.coseg.features import superpixel_features
from smalti.graphseg.coseg.gist import gist
from smalti.graphseg.coseg.maps import MapNetwork, functional_maps
from smalti.graphseg.coseg.neighbors import neighbor_graph

__all__ = [
    "Dictionary",
    "MapNetwork",
    "dense_descriptors",
    "functional_maps",
    "gist",
    "neighbor_graph",
    "superpixel_features",
]
