"""The scale that a TIFF file records: in Aperio, OME or ImageJ metadata, or in its resolution tags."""

import re
import unicodedata
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage

METRIC_PREFIXES = {"p": 1e-6, "n": 1e-3, "u": 1.0, "m": 1e3, "c": 1e4, "": 1e6}
MICRONS_PER_UNIT = {f"{prefix}m": microns for prefix, microns in METRIC_PREFIXES.items()} | {
    "å": 1e-4,
    "nanometer": 1e-3,
    "micron": 1.0,
    "micrometer": 1.0,
    "millimeter": 1e3,
    "centimeter": 1e4,
    "meter": 1e6,
    "in": 25_400.0,
    "inch": 25_400.0,
}


def parse_unit(unit: object) -> float | None:
    """Return the microns per `unit`, in any usual spelling, or None if it is not a known unit of length."""
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit))  # ImageJ's escapes
    text = unicodedata.normalize("NFKC", text).strip().casefold()  # maps the micro sign to Greek mu
    text = text.replace("\N{GREEK SMALL LETTER MU}", "u").replace("metre", "meter")
    return MICRONS_PER_UNIT.get(re.sub(r"(?<=micron|.meter)s$", "", text))


def read_mpp(file: TiffFile, page: TiffPage) -> tuple[float, float] | None:
    """Return the (x, y) microns per pixel that `file` records for `page`, or None."""
    if file.is_svs and (match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+([eE][-+]?\d+)?)", page.description)):
        mpp = float(match[1].replace(",", "."))
        return mpp, mpp
    if (element := find_ome_pixels(file, page)) is not None and (x_size := element.get("PhysicalSizeX")):
        x_unit = element.get("PhysicalSizeXUnit", "um")
        x_microns, y_microns = parse_unit(x_unit), parse_unit(element.get("PhysicalSizeYUnit", x_unit))
        if x_microns and y_microns:
            return float(x_size) * x_microns, float(element.get("PhysicalSizeY", x_size)) * y_microns
    metadata = file.imagej_metadata or {}
    x_microns = parse_unit(metadata.get("unit")) or parse_unit(getattr(page.resolutionunit, "name", None))
    y_microns = parse_unit(metadata.get("yunit")) or x_microns
    x_resolution, y_resolution = page.resolution
    if x_microns and y_microns and x_resolution and y_resolution:
        return x_microns / x_resolution, y_microns / y_resolution
    return None


def find_ome_pixels(file: TiffFile, page: TiffPage) -> ElementTree.Element | None:
    """Return the OME `Pixels` element that has the size of `page`, or None."""
    if not file.is_ome:
        return None
    query = f".//{{*}}Pixels[@SizeX='{page.imagewidth}'][@SizeY='{page.imagelength}']"
    return ElementTree.fromstring(file.ome_metadata).find(query)
