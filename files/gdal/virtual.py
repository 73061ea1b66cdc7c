"""Rebuilds GDAL's XML files, a virtual raster (VRT) or an `.aux.xml`, from known elements.

GDAL never parses the original. It takes an attribute for an element, and ignores case, so both are
matched against lists here. Nothing that is listed can name a file or hold code, except a source.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

VRT_SUFFIX = ".vrt"


class Source(NamedTuple):
    """A raster that a VRT names."""

    name: str
    is_relative: bool  # to the VRT, rather than to the working directory
    overview: str | None  # the level that is read in place of the full size


Resolve = Callable[[Source], str]  # to the name that GDAL is to open


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


_SOURCES = _names("SourceFilename SourceDataset DEMPath")
_DESCRIPTIONS = _names(
    """SRS GeoTransform GCPList GCP Metadata MDI Description NoDataValue ColorInterp ColorTable
    Entry Offset Scale UnitType"""
)
_MOSAICS = _names(
    """VRTDataset VRTRasterBand MaskBand HideNoDataValue OverviewList Overview SimpleSource
    ComplexSource AveragedSource NoDataFromMaskSource KernelFilteredSource SourceBand
    SourceProperties SrcRect DstRect NODATA UseMaskBand ScaleOffset ScaleRatio LUT
    ColorTableComponent Exponent SrcMin SrcMax DstMin DstMax Clip MaskValueThreshold RemappedValue
    Kernel Size Coefs PixelFunctionType PixelFunctionArguments SourceTransferType BufferRadius
    SkipNonContributingSources"""
)
_WARPS = _names(
    """BlockXSize BlockYSize SrcOvrLevel GDALWarpOptions WarpMemoryLimit ResampleAlg WorkingDataType
    Option Options BandList BandMapping SrcNoDataReal SrcNoDataImag DstNoDataReal DstNoDataImag
    SrcAlphaBand DstAlphaBand Cutline CutlineBlendDist Transformer ApproxTransformer MaxError
    MaxErrorForward MaxErrorReverse BaseTransformer GenImgProjTransformer SrcGeoTransform
    SrcInvGeoTransform DstGeoTransform DstInvGeoTransform ReprojectTransformer
    ReprojectionTransformer SourceSRS TargetSRS SrcGCPTransformer GCPTransformer SrcTPSTransformer
    TPSTransformer SrcRPCTransformer RPCTransformer Order Reversed Refine MinimumGcps Tolerance
    SrcApproxErrorInPixel HeightOffset HeightScale PixErrThreshold DEMInterpolation DEMMissingValue
    DEMApplyVDatumShift SrcHomographyTransformer HomographyTransformer Homography"""
)
_PANSHARPENING = _names(
    """PansharpeningOptions Algorithm AlgorithmOptions Weights Resampling NumThreads BitDepth
    SpatialExtentAdjustment PanchroBand SpectralBand"""
)
_ELEMENTS = _DESCRIPTIONS | _MOSAICS | _WARPS | _PANSHARPENING
_ATTRIBUTES = _names(
    """rasterXSize rasterYSize subClass dataType band blockXSize blockYSize
    dataAxisToSRSAxisMapping coordinateEpoch Projection Id Info Pixel Line X Y Z GCPZ domain format
    key c1 c2 c3 c4 resampling xOff yOff xSize ySize normalized name src dst dstBand
    le_hex_equiv"""
)
_SUBCLASSES = _names(
    """VRTSourcedRasterBand VRTDerivedRasterBand VRTWarpedDataset VRTWarpedRasterBand
    VRTPansharpenedDataset VRTPansharpenedRasterBand"""
)
_NOT_COPIED = _names("Histograms CategoryNames GDALRasterAttributeTable OpenOptions")
_DOMAINS = ("", "rpc", "image_structure")  # of metadata. Others can name files.
# A transformer's CRS may otherwise be the name of a file or an address.
_CRS = re.compile(r"(PROJ|GEOG|GEOD|COMPD_|COMPOUND|BOUND|LOCAL_|ENG)CR?S\[|EPSG:\d+$")
_NONZERO = re.compile(r"\s*[+-]?0*[1-9]")  # as C's atoi reads it


def _parse(content: bytes) -> tuple[Element, str]:
    """The root element, and the encoding. GDAL writes the bytes that it is given."""
    try:
        text, encoding = content.decode("utf-8-sig"), "utf-8"
    except UnicodeDecodeError:
        text, encoding = content.decode("latin-1"), "latin-1"
    try:
        return ElementTree.fromstring(text.strip()), encoding
    except ElementTree.ParseError as error:
        raise ValueError(f"its XML is damaged ({error}); correct it or remove it") from None


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attribute(element: Element, name: str) -> str:
    return next((value for key, value in element.items() if key.lower() == name), "")


def _unsupported(what: str) -> ValueError:
    return ValueError(
        f"it has {what}, which smalti does not read in a VRT; "
        "if you trust the file, convert it to a GeoTIFF with gdal_translate"
    )


def _is_copied(element: Element) -> bool:
    if _tag(element).lower() == "metadata":
        return _attribute(element, "domain").lower() in _DOMAINS
    return _tag(element).lower() not in _NOT_COPIED


def _check(element: Element) -> None:
    """Raise `ValueError` unless the element and its attributes are known."""
    tag = _tag(element).lower()
    if tag not in _ELEMENTS:
        raise _unsupported(f"the element {_tag(element)}")
    for key, value in element.items():
        is_argument = tag == "pixelfunctionarguments"  # of one of GDAL's built-in functions
        if key.lower() not in _ATTRIBUTES and not is_argument and not key.startswith("{"):
            raise _unsupported(f"the attribute {key}")
        if key.lower() == "subclass" and value.lower() not in _SUBCLASSES:
            raise _unsupported(f"a {value}")
    if tag in ("sourcesrs", "targetsrs") and not _CRS.match((element.text or "").strip()):
        raise _unsupported(f"a {_tag(element)} that is not WKT or an EPSG code")


def _overview_level(element: Element) -> str | None:
    """The one open option of a source that smalti passes on."""
    level = None
    for option in element.iterfind("{*}OpenOptions/*"):
        key, value = _attribute(option, "key"), (option.text or "").strip()
        if key.upper() == "OVERVIEW_LEVEL" and re.fullmatch(r"[\w ]+", value):
            level = value
        elif key.upper() != "NUM_THREADS":
            raise _unsupported(f"the open option {key}")
    return level


def _rebuilt(element: Element, encoding: str, resolve: Resolve) -> Element:
    _check(element)
    attributes = {key: value for key, value in element.items() if not key.startswith("{")}
    copy = Element(element.tag, attributes)
    copy.text = (element.text or "").strip()
    for child in filter(_is_copied, element):
        if _tag(child).lower() in _SOURCES:
            name = os.fsdecode((child.text or "").lstrip().encode(encoding))
            is_relative = bool(_NONZERO.match(_attribute(child, "relativetovrt")))
            source = Source(name, is_relative, _overview_level(element))
            ElementTree.SubElement(copy, child.tag).text = resolve(source)
        else:
            copy.append(_rebuilt(child, encoding, resolve))
    return copy


def _serialized(root: Element) -> bytes:
    for element in root.iter():  # GDAL's parser knows no namespaces
        element.tag = _tag(element)
    return ElementTree.tostring(root, "unicode").encode()


def rebuild_vrt(content: bytes, resolve: Resolve) -> bytes:
    """The VRT with each source's name resolved. Raises `ValueError` for anything unknown."""
    root, encoding = _parse(content)
    if _tag(root) != "VRTDataset":
        raise ValueError("it is not a VRT")
    return _serialized(_rebuilt(root, encoding, resolve))


def add_overviews(content: bytes, names: list[str]) -> bytes:
    """A rebuilt VRT, with these rasters as its overviews."""
    root = ElementTree.fromstring(content)
    for band in root.iterfind("VRTRasterBand"):
        for name in names:
            overview = ElementTree.SubElement(band, "Overview")
            ElementTree.SubElement(overview, "SourceFilename").text = name
            ElementTree.SubElement(overview, "SourceBand").text = band.get("band")
    return _serialized(root)


def _descriptions(element: Element, tag: str) -> Element:
    """The element with only what describes a raster or a band."""
    copy = Element(tag, {k: v for k, v in element.items() if k.lower() in _ATTRIBUTES})
    copy.text = (element.text or "").strip()
    for child in element:
        name = _tag(child).lower()
        if name == "geodataxform":  # ArcGIS's georeferencing, which is only numbers and WKT
            copy.append(child)
        elif name == "metadata" and _attribute(child, "domain") == "xml:ESRI":
            esri = ElementTree.SubElement(copy, "Metadata", domain="xml:ESRI", format="xml")
            esri.extend(child.iterfind("{*}GeodataXform"))
        elif name in ("pamrasterband", "vrtrasterband"):
            copy.append(_descriptions(child, "PAMRasterBand"))
        elif name in _DESCRIPTIONS and _is_copied(child):
            copy.append(_descriptions(child, _tag(child)))
    return copy


def rebuild_aux_xml(content: bytes) -> bytes:
    """An `.aux.xml` with the georeferencing and band descriptions in another, or in a VRT."""
    return _serialized(_descriptions(_parse(content)[0], "PAMDataset"))
