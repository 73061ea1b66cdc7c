"""Microscopes' metadata: a TIFF's voxel size and channel names."""

from collections.abc import Sequence
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPageSeries

from .slides import slide_pixel_size

VoxelSize = tuple[tuple[float, ...] | None, str | None]  # the sides, and their unit

_MICRON = "\N{MICRO SIGN}m"
_SYMBOLS = {
    **dict.fromkeys(("um", "micron", "microns", "\\u00B5m", "\N{GREEK SMALL LETTER MU}m"), _MICRON),
    **{"picometer": "pm", "angstrom": "Å", "nanometer": "nm", "micrometer": _MICRON},  # NGFF's
    **{"millimeter": "mm", "centimeter": "cm", "meter": "m"},
}
_MICRONS = {"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, _MICRON: 1, "mm": 1e3, "cm": 1e4, "m": 1e6}


def _ome_pixels(file: TiffFile, series: TiffPageSeries) -> ElementTree.Element:
    """The `Pixels` element that describes the series."""
    images = ElementTree.fromstring(file.ome_metadata or "").findall("{*}Image")
    if len(images) == len(file.series):
        images = [image for image, s in zip(images, file.series, strict=True) if s is series]
    return next(i for i in images if i.get("Name", "") == series.name).findall("{*}Pixels")[0]


def read_channel_names(file: TiffFile, series: TiffPageSeries, channels: int) -> list[str]:
    """OME's channel names, or ImageJ's slice labels if they depend on the channel alone."""
    if series.kind == "ome":
        names = [c.get("Name", "") for c in _ome_pixels(file, series).iterfind("{*}Channel")]
        samples = channels // max(len(names), 1)  # an RGB channel has three
        return [name for name in names for _ in range(samples)]
    labels = (file.imagej_metadata or {}).get("Labels")
    if not isinstance(labels, list) or "S" in series.axes or channels == 1:
        return []
    names = [label.partition("\n")[0] for label in labels]  # later lines are a slice's metadata
    return names[:channels] if names == names[:channels] * (len(names) // channels) else []


def _ome_sides(file: TiffFile, series: TiffPageSeries) -> list[tuple[str | None, str]]:
    """A voxel's sides along z, y and x, each with its unit, from OME-XML."""
    pixels, keys = _ome_pixels(file, series), [f"PhysicalSize{axis}" for axis in "ZYX"]
    return [(pixels.get(key), pixels.get(f"{key}Unit", _MICRON)) for key in keys]


def _imagej_sides(file: TiffFile) -> list[tuple[float | None, str]]:
    """A voxel's sides along z, y and x, each with its unit, from ImageJ's tags."""
    metadata, (across, down) = file.imagej_metadata or {}, file.pages.first.resolution
    unit = metadata.get("unit", "")
    return [
        (
            metadata.get("spacing", 1),
            metadata.get("zunit", unit),
        ),  # ImageJ leaves out a spacing of 1
        (down and 1 / down, metadata.get("yunit", unit)),
        (across and 1 / across, unit),
    ]


def read_voxel_size(file: TiffFile, series: TiffPageSeries, axes: int) -> VoxelSize:
    """The sides along the last `axes` of (z, y, x), in the unit of x. None unless all are known."""
    if series.kind == "ome" or file.is_imagej:
        given = _ome_sides(file, series) if series.kind == "ome" else _imagej_sides(file)
        if (size := in_one_unit(given[-axes:]))[0]:
            return size
    sides = slide_pixel_size(file, series)
    return in_one_unit([(side, _MICRON) for side in sides]) if len(sides) == axes else (None, None)


def in_one_unit(given: Sequence[tuple[str | float | None, str]]) -> VoxelSize:
    """A voxel's sides, each with its unit, in the unit of the last. None unless all are known."""
    units = [_SYMBOLS.get(str(unit), str(unit)) for _, unit in given]
    try:
        sides = tuple(
            float(side or 0) * (1 if unit == units[-1] else _MICRONS[unit] / _MICRONS[units[-1]])
            for (side, _), unit in zip(given, units, strict=True)
        )
    except (KeyError, ValueError):  # not lengths: a kymograph has seconds along one axis
        return None, None
    unit = None if units[-1] in ("", "pixel", "pixels") else units[-1]
    is_known = all(1e-15 < side < 1e15 for side in sides) and (unit or set(sides) != {1})
    return (sides, unit) if is_known else (None, None)


def imagej_description(
    sizes: dict[str, int], spacing: tuple[float, ...] | None, unit: str | None
) -> str:
    """The text from which ImageJ takes a stack's axes, its unit and the distance between slices."""
    slices, frames = sizes.get("Z", 1), sizes.get("T", 1)
    metadata = {"ImageJ": "1.11a", "images": slices * frames, "slices": slices, "frames": frames}
    if spacing:
        escaped = (c if c.isascii() else f"\\u{ord(c):04X}" for c in unit or "pixel")
        metadata["unit"] = "".join(escaped)
    if spacing and len(spacing) == 3:
        metadata["spacing"] = spacing[0]
    return "".join(f"{key}={value}\n" for key, value in metadata.items())
