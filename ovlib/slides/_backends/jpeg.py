"""Normalization of JPEG files whose irregularities cause libjpeg warnings but do not affect any pixel.

libjpeg reports corrupt image data as a warning too, and names only the first warning. A file is therefore
accepted only if it decodes without warnings, either unmodified or after normalization.
"""

import re

SOI, EOI, SOS, APP0 = b"\xff\xd8", b"\xff\xd9", b"\xff\xda", b"\xff\xe0"
SEQUENTIAL_FRAME_MARKERS = (b"\xff\xc0", b"\xff\xc1", b"\xff\xc9")
SEQUENTIAL_SCAN_PARAMETERS = b"\x00\x3f\x00"  # coefficients 0 to 63, no successive approximation
SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
RESTART_MARKER = re.compile(rb"(\xff[\xd0-\xd7])")


def normalize_jpeg(data: bytes, strip_padding: bool) -> bytes:
    """Remove bytes between header segments, and correct the JFIF version and sequential scan parameters.

    `strip_padding` also removes zero bytes from the end of each scan and restart interval. If they were
    image data, the result fails to decode.
    """
    parts, position, is_sequential = [SOI], len(SOI), False
    while match := SEGMENT_MARKER.search(data, position):
        marker = match[0]
        if marker == EOI:
            return b"".join([*parts, EOI])
        position = match.end() + int.from_bytes(data[match.end() : match.end() + 2])
        segment = data[match.start() : position]
        is_sequential |= marker in SEQUENTIAL_FRAME_MARKERS
        if marker == APP0 and segment[4:9] == b"JFIF\0":
            segment = segment[:9] + b"\x01" + segment[10:]
        elif marker == SOS and is_sequential:
            segment = segment[:-3] + SEQUENTIAL_SCAN_PARAMETERS
        parts.append(segment)
        if marker == SOS and (next_match := SEGMENT_MARKER.search(data, position)):
            scan = data[position : next_match.start()]
            parts += map(_strip_zero_padding, RESTART_MARKER.split(scan)) if strip_padding else [scan]
    raise ValueError(f"the JPEG data is truncated: no EOI marker in {len(data):,} bytes")


def _strip_zero_padding(data: bytes) -> bytes:
    stripped = data.rstrip(b"\0")
    return data[: len(stripped) + stripped.endswith(b"\xff")]  # a zero after 0xFF is byte stuffing
