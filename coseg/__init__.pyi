from .features.dictionary import Dictionary as Dictionary
from .features.dictionary import dense_descriptors as dense_descriptors
from .features.gist import gist as gist
from .features.histograms import superpixel_features as superpixel_features
from .maps.neighbors import neighbor_graph as neighbor_graph
from .maps.network import MapNetwork as MapNetwork
from .maps.network import functional_maps as functional_maps
