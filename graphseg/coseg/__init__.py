"""Co-segmentation: the object that a collection shares, found through functional maps."""
