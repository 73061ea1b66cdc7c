"""What GDAL may open, and the coordinates that it gives. Most of these modules import rasterio."""
