"""Identification of image formats by their file signature."""

import re
from pathlib import Path

from ovlib.errors import InputError

SIGNATURES = {
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM",
    "webp": rb"RIFF....WEBP",
}
UNSUPPORTED_SIGNATURES = {
    "GIF": rb"GIF8",
    "JPEG 2000": rb"....jP  |\xff\x4f\xff\x51",
    "JPEG XL": rb"....JXL |\xff\x0a",
    "HEIF or AVIF": rb"....ftyp(hei|hev|mif|avi)",
    "Netpbm": rb"P[1-7]\s",
    "Photoshop": rb"8BPS",
    "PDF": rb"%PDF",
    "ZIP": rb"PK\x03\x04",
    "gzip": rb"\x1f\x8b",
}
UNSUPPORTED_SUFFIXES = {
    ".vsi": "Olympus VSI",  # a TIFF that holds only the overview; the scan is in other files
    ".isyntax": "Philips iSyntax",
    ".i2syntax": "Philips iSyntax",
    ".kfb": "KFBIO",
    ".sdpc": "Sqray SDPC",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".zvi": "Zeiss ZVI",
}


def detect_file_type(path: Path) -> str | None:
    """Return a key of `SIGNATURES`, or None. Raise InputError for a known format that is unsupported."""
    with path.open("rb") as file:
        header = file.read(16)

    def match_signature(signatures: dict[str, bytes]) -> str | None:
        return next((name for name, pattern in signatures.items() if re.match(pattern, header, re.S)), None)

    if name := UNSUPPORTED_SUFFIXES.get(path.suffix.lower()) or match_signature(UNSUPPORTED_SIGNATURES):
        raise InputError(f"{path} is in an unsupported format: {name}. Convert it to RGB TIFF or PNG.")
    return match_signature(SIGNATURES)
