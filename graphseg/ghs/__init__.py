"""GHS: hierarchical segmentation by merging regions in rounds."""
