"""The output files of each slide: its tissue mask, saliency map, top patches and GeoJSON."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from ovlib._utils.outputs import write_output, write_text
from ovlib._utils.serialization import compute_digest
from ovlib.cohorts import Entry
from ovlib.cohorts.directories import get_slide_name
from ovlib.plots.maps import render_map
from ovlib.plots.overlays import render_mask
from ovlib.plots.tissue import make_mosaic
from ovlib.slides import Layout, open_slide
from ovlib.slides.qupath import geojson

SUFFIXES = (".mask.png", ".saliency.png", ".patches.jpg", ".geojson")
JPEG_OPTIONS = [
    cv2.IMWRITE_JPEG_QUALITY,
    95,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
    cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
]


def assign_output_names(paths: Sequence[Path], assigned: Mapping[Path, str] = {}) -> dict[Path, str]:
    """Return a unique output file stem for each input file.

    Parameters
    ----------
    paths : sequence of Path
        The input files.
    assigned : mapping of Path to str, default={}
        Stems assigned by earlier runs, which are preserved.

    Returns
    -------
    dict of Path to str
        The sanitized slide name, suffixed with a hash of the path if it collides case-insensitively.
    """
    new_paths = [path for path in paths if path not in assigned]
    stems = {path: re.sub(r"[^\w.-]+", "_", get_slide_name(path)).lstrip(".")[:60] for path in new_paths}
    counts = Counter(stem.casefold() for stem in [*stems.values(), *assigned.values()])
    for path, stem in stems.items():
        if counts[stem.casefold()] > 1:
            stems[path] = f"{stem}-{compute_digest(path)[:8]}"
    return {path: assigned[path] if path in assigned else stems[path] for path in paths}


def write_mask(entry: Entry, layout: Layout, stem: Path) -> None:
    """Write the image from `render_mask` to `<stem>.mask.png`."""
    with open_slide(entry.path, entry.mpp) as slide:
        _write_image(render_mask(slide, layout), Path(f"{stem}.mask.png"))


def write_saliency(
    entry: Entry, patches: pd.DataFrame, label: str, limits: Sequence[float] | None, stem: Path
) -> None:
    """Write the results of `render_map` to `<stem>.saliency.png` and, side by side, `<stem>.patches.jpg`."""
    image, crops = render_map(entry, patches, label, limits)
    _write_image(image, Path(f"{stem}.saliency.png"))
    if crops:
        _write_image(make_mosaic(crops, len(crops), gap=8), Path(f"{stem}.patches.jpg"), JPEG_OPTIONS)


def write_geojson(entry: Entry, patches: pd.DataFrame, label: str, color: Sequence[int], stem: Path) -> None:
    """Write `<stem>.geojson` in QuPath's coordinates for `entry`, or uncropped if it is a feature file."""
    offset, size = (0, 0), None
    if entry.kind != "features":
        with open_slide(entry.path, entry.mpp) as slide:
            offset, size = slide.offset, slide.size
    shapes = geojson(patches, label, color, offset, size)
    write_text(json.dumps(shapes, allow_nan=False), Path(f"{stem}.geojson"))


def _write_image(image: np.ndarray, path: Path, options: Sequence[int] = ()) -> None:
    with write_output(path) as temporary_path:
        temporary_path.write_bytes(
            cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()
        )
