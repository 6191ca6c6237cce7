"""The first pass over a cohort: validate each file, lay out its patches, and sample crops from them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ovlib._utils import cache
from ovlib._utils.files import compute_file_digest
from ovlib._utils.parallel import parallel_map
from ovlib._utils.serialization import compute_digest
from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.cohorts.file_status import FileStatus, format_failure, make_status_table
from ovlib.cohorts.validation import find_incompatible_feature_files, validate_file
from ovlib.errors import InputError
from ovlib.slides.pyramid import Geometry, Layout, plan
from ovlib.slides.reader import list_source_files, open_slide
from ovlib.slides.samples import Crops, group_by_level, sample_crops

KIND_NAMES = {"slide": "whole slides", "roi": "region images", "features": "feature files"}


type _PatientScan = tuple[list[FileStatus], dict[int, np.ndarray]]  # and the sample of each level


class _Settings(NamedTuple):
    geometry: Geometry
    n_roots: int | None
    seed: int
    model_kinds: list[str] | None


@dataclass(frozen=True)
class Patient:
    """The usable files of one bag, which is usually a patient's, sorted by content."""

    entries: list[Entry]
    digests: list[str]
    layouts: list[Layout]  # empty for feature files
    levels: list[int]
    key: str  # changes with the files' content and with the tiling
    scan_path: Path  # the scan's cache entry; the samples are stored beside it
    seed: int
    listed_file_count: int  # unusable files included: the sample is divided among them

    @property
    def label(self) -> str:
        return self.entries[0].label

    def load_sample(self, level: int) -> np.ndarray:
        """Return random crops of patches, uint8 (n, side, side, 3). A lost cache entry is resampled."""
        if (sample := cache.read_entry(_get_sample_path(self.scan_path, level))) is not None:
            return sample
        crops: Crops = []
        for entry, digest, layout in zip(self.entries, self.digests, self.layouts, strict=True):
            with open_slide(entry.path, entry.mpp) as slide:
                crops += sample_crops(slide, layout, _derive_seed(digest, self.seed), self.listed_file_count)
            check_digest(entry, digest)
        samples = group_by_level(crops, self.seed)
        _write_samples(self.scan_path, samples)
        return samples[level]


def compute_content_digest(entry: Entry) -> str:
    """Return the concatenated digests of the files that make up `entry`."""
    try:
        paths = [entry.path] if entry.kind == "features" else list_source_files(entry.path)
        return "".join(map(compute_file_digest, paths))
    except OSError as error:
        raise InputError(f"{entry.path} cannot be read: {error.strerror}") from error


def check_digest(entry: Entry, expected_digest: str) -> None:
    """Raise `InputError` if the file's content has changed since `expected_digest` was computed."""
    if compute_content_digest(entry) != expected_digest:
        raise InputError(f"{entry.path} changed during the run; run the command again")


def scan_cohort(
    cohort: Cohort, geometry: Geometry, n_roots: int | None, seed: int, model_kinds: list[str] | None = None
) -> tuple[dict[str, Patient], pd.DataFrame]:
    """Return the patients who have a usable file, and the table of every file's status.

    Each patch is read once, so that a corrupt slide is found before any split is drawn. For prediction,
    `model_kinds` lists the kinds of file that the model accepts: others fail, and no patch is read yet.
    """
    settings = _Settings(geometry, n_roots, seed, model_kinds)
    hashed = parallel_map(_hash_files, cohort.files.values(), "Hashing files")
    paths = [
        cache.get_cache_path("scans", [(s.digest, s.entry.kind, s.entry.mpp) for s in statuses], settings)
        for statuses in hashed
    ]
    scanned = _scan_patients(hashed, paths, settings)

    by_entry = {status.entry: status for status in chain(*scanned)}
    errors = {entry: status.error for entry, status in by_entry.items() if status.error}
    for entry, error in find_incompatible_feature_files(by_entry, errors, model_kinds is None).items():
        by_entry[entry] = replace(by_entry[entry], error=error)

    patients = {}
    for name, statuses, path in zip(cohort.files, scanned, paths, strict=True):
        if patient := _make_patient([by_entry[status.entry] for status in statuses], path, seed):
            patients[name] = patient
    return patients, make_status_table(by_entry[entry] for entry in cohort.entries)


def drop_unusable_files(cohort: Cohort, patients: dict[str, Patient]) -> Cohort:
    """Return `cohort` with only the files of `patients`, and the classes that remain."""
    entries = tuple(entry for patient in patients.values() for entry in patient.entries)
    labels = {entry.label for entry in entries}
    return replace(cohort, entries=entries, classes=tuple(name for name in cohort.classes if name in labels))


def _hash_files(entries: list[Entry]) -> list[FileStatus]:
    """Return one patient's files sorted by content, so that the order of the sheet's rows has no effect."""
    statuses = []
    for entry in entries:
        try:
            statuses.append(FileStatus(entry, compute_content_digest(entry)))
        except InputError:  # `_scan_file` reports the error
            statuses.append(FileStatus(entry))
    return sorted(statuses, key=lambda status: (status.digest, status.entry.mpp or 0))


def _scan_patients(
    hashed: list[list[FileStatus]], paths: list[Path], settings: _Settings
) -> list[list[FileStatus]]:
    """Return each patient's statuses with layouts and errors, from its cache entry in `paths` if possible."""
    scanned, uncached = list(hashed), []
    for index, path in enumerate(paths):
        if (layouts := cache.read_entry(path)) is None:
            uncached.append(index)
        else:
            pairs = zip(hashed[index], layouts, strict=True)
            scanned[index] = [replace(status, layout=layout) for status, layout in pairs]

    def store_result(job_index: int, result: _PatientScan) -> None:
        index, (statuses, samples) = uncached[job_index], result
        scanned[index] = statuses
        _write_samples(paths[index], samples)
        if not any(status.error for status in statuses):  # an error may be transient, so it is not cached
            cache.write_entry(paths[index], [status.layout for status in statuses])

    jobs = [hashed[index] for index in uncached]
    parallel_map(partial(_scan_patient, settings=settings), jobs, "Finding tissue", store_result, remote=True)
    return scanned


def _scan_patient(statuses: list[FileStatus], settings: _Settings) -> _PatientScan:
    """Return the statuses with layouts and errors, and the patient's sample of each level."""
    results, crops = [], []
    for status in statuses:
        try:
            layout, file_crops = _scan_file(status.entry, status.digest, len(statuses), settings)
        except InputError as error:  # stored without its traceback, which would keep pixels in memory
            results.append(replace(status, error=InputError(str(error))))
        else:
            results.append(replace(status, layout=layout))
            crops += file_crops
    return results, group_by_level(crops, settings.seed)


def _scan_file(entry: Entry, digest: str, n_files: int, settings: _Settings) -> tuple[Layout | None, Crops]:
    """Return an image's layout and sampled crops. Raise `InputError` if the file is unusable."""
    if digest and settings.model_kinds:  # an unreadable file has no digest, and its kind is a guess
        _check_kind(entry, settings.model_kinds)
    validate_file(entry)
    check_digest(entry, digest)
    if entry.kind == "features":
        return None, []
    seed = _derive_seed(digest, settings.seed)
    with open_slide(entry.path, entry.mpp) as slide:
        layout = plan(slide, entry.kind, settings.geometry, settings.n_roots, seed)
        return layout, sample_crops(slide, layout, seed, n_files) if settings.model_kinds is None else []


def _check_kind(entry: Entry, model_kinds: list[str]) -> None:
    if entry.kind not in model_kinds:
        kind_names = " and ".join(KIND_NAMES[kind] for kind in model_kinds)
        message = f"the model was trained on {kind_names}, so it cannot predict {KIND_NAMES[entry.kind]}"
        if entry.kind == "slide" and model_kinds == ["roi"]:
            message += ". If this file is a region image, list it in a label sheet with the `kind` roi"
        raise InputError(message)


def _make_patient(statuses: list[FileStatus], scan_path: Path, seed: int) -> Patient | None:
    """Return the patient with the usable files among `statuses`, or None if there is none."""
    if not (usable := [status for status in statuses if not status.error]):
        return None
    entries, digests = [status.entry for status in usable], [status.digest for status in usable]
    layouts = [status.layout for status in usable if status.layout is not None]
    levels = sorted({int(level) for layout in layouts for level in np.unique(layout.level)})
    # File names matter only where a shared stem marks feature files as magnifications of one slide.
    stems = [entry.path.stem for entry in entries if entry.kind == "features"]
    is_usable = [not status.error for status in statuses]
    key = compute_digest((scan_path.name, is_usable, stems if len(set(stems)) < len(stems) else []))
    return Patient(entries, digests, layouts, levels, key, scan_path, seed, len(statuses))


def _derive_seed(digest: str, seed: int) -> int:
    """Return a file's seed, so that its roots and its sample depend on nothing else in the cohort."""
    return int(compute_digest((digest, seed))[:15], 16)


def _get_sample_path(scan_path: Path, level: int) -> Path:
    return scan_path.with_suffix(f".{level}.zip")


def _write_samples(scan_path: Path, samples: dict[int, np.ndarray]) -> None:
    for level, crops in samples.items():
        cache.write_entry(_get_sample_path(scan_path, level), crops)


def fail_files_without_levels(
    files: pd.DataFrame, patients: Mapping[str, Patient], levels: list[int] | None
) -> pd.DataFrame:
    """Return `files` with each region that has none of `levels`, and so adds nothing to its bag, failed."""
    min_level = min(levels or [0])
    paths = [
        str(entry.path)
        for patient in patients.values()
        for entry, layout in zip(patient.entries, patient.layouts, strict=False)
        if layout.level.max() < min_level
    ]
    status = format_failure(f"the image is too small, or too blank, for the model's level {min_level}")
    return files.assign(status=files["status"].mask(files["path"].isin(paths), status))
