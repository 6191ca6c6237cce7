"""Resolving the arguments of `ovlib predict` to cohort entries."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.cohorts.directories import FEATURE_SUFFIXES, get_slide_name, iterate_files
from ovlib.cohorts.label_sheet import find_sheet
from ovlib.cohorts.manifest import get_fallback_mpp, read_manifest
from ovlib.cohorts.source_slides import find_source_slides
from ovlib.cohorts.tables import TABLE_SUFFIXES
from ovlib.cohorts.validation import detect_entry_kind
from ovlib.errors import InputError


def read_inputs(
    inputs: Sequence[str | Path], model_kinds: list[str], options: dict[str, Any]
) -> tuple[Cohort, dict[Path, Entry]]:
    """Return the cohort of `inputs`, and each feature file's source slide under `options["slides"]`."""
    if model_kinds != ["features"] or not options.get("slides"):
        return _collect_entries(inputs, model_kinds, options), {}
    if not (directory := Path(options["slides"]).expanduser().absolute()).is_dir():
        raise InputError(f"--slides must be a directory, got {directory}")
    paths = list(iterate_files(directory))
    if not any(path.suffix.lower() in FEATURE_SUFFIXES for path in paths):
        options = options | {"slides": None}  # it holds the source slides, not the files that a sheet lists
    cohort = _collect_entries(inputs, model_kinds, options)
    slides = find_source_slides(cohort.entries, paths, options.get("mpp"))
    return replace(
        cohort, entries=tuple(replace(e, mpp=slides.get(e.path, e).mpp) for e in cohort.entries)
    ), slides


def _collect_entries(inputs: Sequence[str | Path], model_kinds: list[str], options: dict[str, Any]) -> Cohort:
    """Return each input's files. A file that is given directly is its own patient, named after it.

    Only a label sheet gives labels. The cohort has patient IDs if every labeled sheet does.
    """
    paths = [Path(os.path.abspath(name)) for name in inputs]
    direct_files = {path for path in paths if not path.is_dir() and path.suffix.lower() not in TABLE_SUFFIXES}
    name_counts = Counter(get_slide_name(path) for path in direct_files)
    entries: dict[Path, Entry] = {}
    has_patient_ids = True
    for path in dict.fromkeys(paths):
        if path in direct_files:
            name = get_slide_name(path) if name_counts[get_slide_name(path)] == 1 else str(path)
            kind = detect_entry_kind(path) or model_kinds[0]  # the scan reports an unreadable file
            new_entries = [Entry(path, name, "", kind, get_fallback_mpp(path, options.get("mpp")))]
        else:
            cohort = read_manifest(path, need_labels=False, **options)
            for note in cohort.notes:
                print(note, file=sys.stderr)
            has_sheet = not path.is_dir() or find_sheet(path, None)
            new_entries = [entry if has_sheet else replace(entry, label="") for entry in cohort.entries]
            has_patient_ids &= cohort.has_patient_ids or not any(entry.label for entry in new_entries)
        new_entries = [entry for entry in new_entries if entry.path not in entries]
        if duplicates := {e.bag_name for e in new_entries} & {e.bag_name for e in entries.values()}:
            raise InputError(
                f"two inputs have a patient called {min(duplicates)}; list their files in one sheet"
            )
        entries |= {entry.path: entry for entry in new_entries}
    # A model of slides treats every image as a slide, which then needs a scale.
    as_slides = model_kinds == ["slide"]
    files = tuple(replace(e, kind="slide") if as_slides and e.kind == "roi" else e for e in entries.values())
    return Cohort("inputs", files, (), has_patient_ids=has_patient_ids)
