"""DICOM metadata that OpenSlide does not expose: a file's series, and a wrong color space label.

Both need only a few fixed-format data elements, which are found by a byte search.
"""

from pathlib import Path

import cv2
import numpy as np

HEADER_BYTES = 1 << 25  # enough for a color profile and the position of every frame
SERIES_TAG = b"\x20\x00\x0e\x00UI"
RGB_PHOTOMETRIC_TAG = b"\x28\x00\x04\x00CS\x04\x00RGB"
WIDTH_TAG = b"\x48\x00\x06\x00UL\x04\x00"
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00OB"


def is_in_series(file: Path, series_uid: str) -> bool:
    value = series_uid.encode() + b"\0" * (len(series_uid) % 2)
    return SERIES_TAG + len(value).to_bytes(2, "little") + value in _read_prefix(file, 1 << 18)


def read_mislabeled_frame(file: Path, width: int) -> np.ndarray | None:
    """Return the first frame as RGB if `file` is the level of `width` and labels YCbCr JPEGs as RGB.

    Some converters write such files. OpenSlide follows the label and returns unconverted YCbCr samples.
    """
    data = _read_prefix(file, HEADER_BYTES)
    if RGB_PHOTOMETRIC_TAG not in data or WIDTH_TAG + width.to_bytes(4, "little") not in data:
        return None
    frame = data[data.find(b"\xff\xd8\xff", data.find(PIXEL_DATA_TAG)) :]
    if frame[6:10] != b"JFIF":  # JFIF implies YCbCr
        return None
    return cv2.imdecode(np.frombuffer(frame, np.uint8), cv2.IMREAD_COLOR_RGB)


def _read_prefix(file: Path, byte_count: int) -> bytes:
    with file.open("rb") as stream:
        return stream.read(byte_count)
