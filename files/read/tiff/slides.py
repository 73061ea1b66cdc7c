"""The pixel size of a slide, from where its scanner puts it."""

import re
from xml.etree import ElementTree

from tifffile import RESUNIT, TiffFile, TiffPage, TiffPageSeries

_MICRONS_IN = {
    RESUNIT.INCH: 25_400,
    RESUNIT.CENTIMETER: 10_000,
    RESUNIT.MILLIMETER: 1000,
    RESUNIT.MICROMETER: 1,
}
_MAX_PIXEL_MICRONS = 20  # coarser resolutions, up to 1,200 dpi, are for screens and printers
_APERIO_MPP = re.compile(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)")
_PHILIPS_SPACING = (
    './/DataObject[@ObjectType="PixelDataRepresentation"]/Attribute[@Name="DICOM_PIXEL_SPACING"]'
)


def _from_resolution_tags(page: TiffPage) -> tuple[float, ...]:
    across, down = page.resolution
    if page.resolutionunit not in _MICRONS_IN or min(across, down) <= 0:
        return ()
    microns = _MICRONS_IN[RESUNIT(page.resolutionunit)]
    sides = microns / down, microns / across
    return sides if max(sides) <= _MAX_PIXEL_MICRONS else ()


def slide_pixel_size(file: TiffFile, series: TiffPageSeries) -> tuple[float, ...]:
    """A pixel's height and width in micrometers; empty unless the image is a slide with a scale."""
    page = series.keyframe
    if page.is_svs and (found := _APERIO_MPP.search(page.description)):
        return (float(found[1].replace(",", ".")),) * 2
    if series.kind == "philips":
        millimeters = ElementTree.fromstring(page.description).findtext(_PHILIPS_SPACING, "")
        return tuple(1000 * float(side) for side in millimeters.replace('"', "").split())
    if page.is_tiled or series.is_pyramidal or file.is_ndpi or file.is_qpi:
        return _from_resolution_tags(page)
    return ()
