"""Matching feature files to the slides that they were extracted from."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ovlib._utils.text import format_truncated_list
from ovlib.cohorts.cohort import Entry
from ovlib.cohorts.directories import AUXILIARY_DIRECTORY, FEATURE_SUFFIXES, get_slide_name
from ovlib.errors import InputError
from ovlib.slides.reader import FLAT_SUFFIXES, open_slide


def find_source_slides(
    entries: Iterable[Entry], paths: Iterable[Path], fallback_mpp: float | None
) -> dict[Path, Entry]:
    """Return, by the path of each feature file, the one slide among `paths` that has its name.

    Flat images are ignored, since thumbnails have the slide's name too. The slide's own scale takes
    precedence over `fallback_mpp`, and any other `mpp` of the entry over both.
    """
    candidates: dict[str, list[Path]] = {}
    for path in paths:
        is_slide = path.suffix.lower() not in {*FLAT_SUFFIXES, *FEATURE_SUFFIXES}
        if is_slide and not AUXILIARY_DIRECTORY.fullmatch(path.parent.name):
            candidates.setdefault(get_slide_name(path), []).append(path)
    slides = {}
    for entry in entries:
        if entry.kind != "features" or not (matches := candidates.get(get_slide_name(entry.path))):
            continue
        try:
            if len(matches) > 1:
                raise InputError(f"its name matches {format_truncated_list(matches)}")
            with open_slide(matches[0], None if entry.mpp == fallback_mpp else entry.mpp) as slide:
                slides[entry.path] = replace(entry, path=matches[0], kind="slide", mpp=slide.mpp or entry.mpp)
        except InputError as error:
            print(f"No slide is used for {entry.path}: {error}", file=sys.stderr)
    return slides
