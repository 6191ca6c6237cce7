"""File validation, shared by `ovlib check` and the scan that starts a run so that they agree."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ovlib.cohorts.cohort import Entry
from ovlib.cohorts.directories import is_feature_file
from ovlib.cohorts.feature_files import FeatureFile, describe_features, read_features
from ovlib.cohorts.feature_shapes import Shape, find_majority_shape, find_mismatch, get_slide_shapes
from ovlib.errors import InputError
from ovlib.slides.reader import detect_kind, open_slide


def detect_entry_kind(path: Path) -> str | None:
    """Return the `Entry.kind` that a file's format implies.

    Parameters
    ----------
    path : Path
        An image, a DICOM directory or a feature file.

    Returns
    -------
    {"slide", "roi", "features"} or None
        None if the suffix does not determine the kind and the file is unreadable.
    """
    if is_feature_file(path):
        return "features"
    with suppress(InputError, OSError):
        return detect_kind(path)
    return None


def read_recorded_mpp(path: Path) -> float | None:
    """Return the scale in an image's header, or None if there is none or the file is not a readable image."""
    if not is_feature_file(path):
        with suppress(InputError), open_slide(path) as slide:
            return slide.mpp
    return None


def validate_file(entry: Entry) -> None:
    """Validate an image's header, or all the values of a feature file.

    Parameters
    ----------
    entry : Entry
        The file to validate.

    Raises
    ------
    InputError
        If the file is missing or unreadable, is a slide without a scale, or has invalid features.
    """
    if not os.path.exists(entry.path):
        raise InputError(f"a file is missing: {entry.path} does not exist. Check the path or --slides")
    if entry.kind == "features":
        read_features([entry.path], [entry.mpp])
        return
    with open_slide(entry.path, entry.mpp) as slide:
        if entry.kind == "slide" and slide.mpp is None:
            raise InputError(
                f"{entry.path} records no plausible scale. Give its microns per pixel in an `mpp` column or "
                "with --mpp (about 0.25 at 40x, 0.5 at 20x), or set its `kind` to roi if it is a region"
            )


def find_incompatible_feature_files(
    entries: Iterable[Entry], errors: Mapping[Entry, InputError] | None = None, compare_slides: bool = True
) -> dict[Entry, InputError]:
    """Find the feature files that are incompatible with the rest of their slide, or with most slides.

    A slide's files share a patient and a stem. Levels are counted from its coarsest file, so a missing
    file would shift them: if one file of a slide is invalid, all are rejected.

    Parameters
    ----------
    entries : iterable of Entry
        A cohort's entries, invalid ones included. Images are ignored.
    errors : mapping of Entry to InputError, optional
        The errors that `validate_file` raised.
    compare_slides : bool, default=True
        Whether slides must match `find_majority_shape`. Prediction compares them with the model instead.

    Returns
    -------
    dict of Entry to InputError
        The error of each rejected feature file that is not already in `errors`.
    """
    errors = errors or {}
    slides: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.kind == "features":
            slides[entry.patient, entry.path.stem].append(entry)
    shapes, slide_errors = {}, {}
    for key, slide in slides.items():
        try:
            if invalid_paths := [entry.path for entry in slide if entry in errors]:
                raise InputError(f"{min(invalid_paths)}, another file of this slide, is invalid")
            unique_entries = {entry.path: entry for entry in slide}.values()
            shapes[key] = _get_common_shape([describe_features(e.path, e.mpp) for e in unique_entries])
        except InputError as error:
            slide_errors[key] = error
    if compare_slides and shapes:
        majority = find_majority_shape(shapes.values())
        for key, shape in shapes.items():
            if mismatch := find_mismatch(shape, majority):
                slide_errors[key] = InputError("its slide has {}, but most have {}".format(*mismatch))
    return {entry: e for key, e in slide_errors.items() for entry in slides[key] if entry not in errors}


def _get_common_shape(files: list[FeatureFile]) -> Shape:
    """Return the shape of `files`, which share a stem. Raise `InputError` if they do not have one shape."""
    shapes = get_slide_shapes(files).values()
    majority = find_majority_shape(shapes)
    for shape in shapes:
        if mismatch := find_mismatch(shape, majority):
            raise InputError("one file of this name has {}, but another has {}".format(*mismatch))
    return majority
