"""The vision transformer behind `features="dinov2"`, for segmentation and co-segmentation."""
