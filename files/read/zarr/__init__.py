"""OME-Zarr images, and the arrays that xarray writes."""
