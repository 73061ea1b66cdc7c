"""The columns of `--table` and `--polygons`: `region_table`'s, and what the file adds to them."""

import numpy as np

from ...files.picture import Georeference, Picture, spatial_axes
from ...files.write.tables import clean_name

Columns = dict[str, np.ndarray]


def georeference_of(picture: Picture) -> Georeference | None:
    """The picture's georeferencing, if that places it. A CRS alone does not."""
    tags = picture.geotags
    return tags if tags and (tags.transform or tags.gcps or tags.rpcs) else None


def _semi_axes(columns: Columns) -> np.ndarray:
    """The (2, n, 2) major and minor semi-axes of the regions' ellipses, in array order."""
    sine, cosine = np.sin(columns["orientation"]), np.cos(columns["orientation"])
    major = columns["axis_major_length"] / 2 * np.array([cosine, sine])
    minor = columns["axis_minor_length"] / 2 * np.array([-sine, cosine])
    return np.array([major.T, minor.T])


def _map_columns(
    georeference: Georeference, columns: Columns, steps: np.ndarray, counts: np.ndarray
) -> Columns:
    """Centroids in the CRS's units, and in 2-D areas. `steps` is the spacing of `columns`."""
    from ...files.gdal.areas import mean_pixel_areas  # on use: they import rasterio
    from ...files.gdal.coordinates import to_map

    centroids = np.column_stack([columns[f"centroid-{axis}"] for axis in range(len(steps))])
    points = (centroids / steps)[:, [-1, -2]] + 0.5
    x, y = np.ascontiguousarray(to_map(georeference, points).T)
    if len(steps) == 3:
        return {"map_x": x, "map_y": y}
    semi_axes = (_semi_axes(columns) / steps)[..., ::-1]
    areas, unit = mean_pixel_areas(georeference, points, semi_axes)
    units = np.full(len(counts), unit, object)
    return {"map_x": x, "map_y": y, "map_area": counts * areas, "map_area_unit": units}


def _with_band_names(intensities: Columns, picture: Picture) -> Columns:
    """The columns as `intensity_mean-0 (red)`.

    Since scikit-image's name comes first, headers are distinct, and none is a formula.
    """
    names, bands = [clean_name(name) for name in picture.band_names], picture.pixels.shape[-1]
    if not names:
        return intensities
    if len(names) != bands:
        raise ValueError(f"band_names has {len(names)} names for {bands} bands; give one for each")
    named = {}
    for header, column in intensities.items():
        name = names[int(header.partition("-")[2] or 0)]
        named[f"{header} ({name})" if name else header] = column
    return named


def annotate(columns: Columns, picture: Picture) -> Columns:
    """`region_table`'s columns, which are used up, with those that docs/formats.md adds."""
    spacing, unit = picture.spacing, picture.unit
    intensities = {n: columns.pop(n) for n in list(columns) if n.startswith("intensity_")}
    axes = spatial_axes(picture)
    steps = np.ones(axes) if spacing is None else np.array(spacing)
    counts = np.rint(columns["area"] / steps.prod()).astype(np.int64)
    if spacing is not None:
        columns["num_pixels"] = counts
    if unit := clean_name(unit or ""):
        text = unit if unit[0].isalpha() else f"({unit})"  # else it could be a formula
        columns["unit"] = np.full(len(counts), text, object)
    if georeference := georeference_of(picture):
        columns |= _map_columns(georeference, columns, steps, counts)
    return columns | _with_band_names(intensities, picture)
