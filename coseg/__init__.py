"""The building blocks of co-segmentation: features, neighbor graphs and functional maps."""

# The method starts at cosegment.py. features/ describes each image, maps/ links the images, and
# consensus/ propagates foreground probabilities along the links.

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
