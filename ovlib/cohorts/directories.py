"""Finding a cohort's files: by the paths in a label sheet, or by the layout of a directory."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath

from ovlib._utils.outputs import is_unmodified_output
from ovlib._utils.text import format_count, format_truncated_list, normalize_text
from ovlib.cohorts.manifest_report import SPLITS, DraftEntry, ManifestReport
from ovlib.cohorts.tables import MAX_ROWS
from ovlib.errors import InputError
from ovlib.slides.reader import FLAT_SUFFIXES, IMAGE_SUFFIXES, SCANNER_SUFFIXES, list_source_files

FEATURE_SUFFIXES = frozenset({".h5", ".hdf5"})
SUFFIXES = IMAGE_SUFFIXES | FEATURE_SUFFIXES
PICKLE_SUFFIXES = frozenset({".pt", ".pth", ".pkl"})  # recognized only to be rejected, never opened
HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
MAX_SEARCHED_FILES = 5 * MAX_ROWS
# Directories in which CLAM, TRIDENT and public cohorts store images and patch lists under the slides' names.
AUXILIARY_DIRECTORY = re.compile(r"(?i)(.*_)?(masks|thumbnails)|stitches|contours|patches|visualization")
# Directory names that denote a magnification, file type, stain, batch or slide, and therefore no patient.
NON_PATIENT_DIRECTORY = re.compile(
    r"(.*[ _-])?(\d{1,3}(\.\d+)? ?x|x ?(4|5|10|20|40|60|100|200|400)|\d+ ?px)([ _-].*)?"
    r"|((image|img|slide|scan|wsi|roi|region|tile|patch|crop|feature|feat|file|photo|picture|tma)(e?s)?"
    r"|data|raw|original|processed|normali[sz]ed|augmented|png|jpe?g|tiff?|svs|ndpi|h5|h&?e|ihc|ffpe|frozen"
    r"|train(ing)?|val(id(ation)?)?|test(ing)?|[ _-])+"
    r"|(batch|fold|part|set|run|site|cent(er|re)|hospital|scanner|cohort|level|mag(nification)?|features"
    r"|slide|block|section)([ _-].+|\d*)"
)

PathParts = tuple[str, ...]  # the directories of a relative path


def get_slide_name(path: Path) -> str:
    """Return the name that identifies the slide at `path`, without its suffix."""
    if path.suffix.lower() == ".dcm":  # scanners give the files of every slide the same names
        return f"{path.parent.name}/{path.stem}"
    return _remove_suffix(path)


def _remove_suffix(path: Path) -> str:
    """Return `path.name` without a known suffix. Other dots may be part of an ID."""
    return path.stem if path.suffix.lower() in SUFFIXES | PICKLE_SUFFIXES else path.name


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() in FEATURE_SUFFIXES | PICKLE_SUFFIXES


def is_ignored(path: Path) -> bool:
    """Return whether `path` is hidden or an output of ovlib, which may be stored among the slides."""
    is_hidden = path.name.startswith(HIDDEN_PREFIXES)
    return is_hidden or (path.suffix in (".png", ".jpg", ".csv") and is_unmodified_output(path))


def iterate_files(directory: Path, suffixes: frozenset[str] = SUFFIXES) -> Iterator[Path]:
    """Yield the files under `directory` with one of `suffixes`, sorted, and a multi-file slide only once."""
    visited_count = 0
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        visited_count += len(subdirectories) + len(names)
        if visited_count > MAX_SEARCHED_FILES:
            raise InputError(f"{directory} contains over {MAX_SEARCHED_FILES:,} files. Give a subdirectory")
        visible = sorted(name for name in subdirectories if not name.startswith(HIDDEN_PREFIXES))
        subdirectories[:] = [name for name in visible if not _is_link_cycle(Path(parent, name))]
        files = [Path(parent, name) for name in sorted(names)]
        files = [file for file in files if file.suffix.lower() in suffixes and not is_ignored(file)]
        parts: set[Path] = set()
        for file in files:
            if file.suffix.lower() in (".dcm", ".vms", ".vmu") and file not in parts:
                with suppress(InputError):
                    parts.update(set(list_source_files(file)) - {file})
        yield from (file for file in files if file not in parts)


def _is_link_cycle(directory: Path) -> bool:
    return directory.is_symlink() and any(map(directory.samefile, directory.parents))


def _is_auxiliary_file(file: Path, directory: Path) -> bool:
    return any(map(AUXILIARY_DIRECTORY.fullmatch, file.relative_to(directory).parts[:-1]))


class PathResolver:
    """Resolves the paths and IDs in a label sheet, and records the directories where a search found one."""

    def __init__(self, directory: Path, is_explicit: bool) -> None:
        self.directory = directory
        self.is_explicit = is_explicit  # the user gave `directory`, so absolute paths may be stale
        self.search_directories: set[Path] = set()
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def resolve_path(self, text: str, is_id: bool) -> Path:
        """Return the file that `text` denotes, or its expected path. Only IDs are searched recursively."""
        if len(text) > 4000 or any(len(os.fsencode(part)) > 255 for part in re.split(r"[/\\]", text)):
            raise InputError(f"the path exceeds 4,000 characters, or 255 bytes per name: {text[:20]!r}...")
        literal_path = self.directory / os.path.expanduser(text.replace("\\", "/"))
        if os.path.isfile(literal_path):
            return literal_path
        windows_path = PureWindowsPath(text)
        parts = windows_path.parts[1:] if windows_path.anchor else windows_path.parts
        if windows_path.drive or (windows_path.anchor and self.is_explicit):
            candidates = (self.directory.joinpath(*parts[start:]) for start in range(len(parts)))
            matches = next(([candidate] for candidate in candidates if os.path.exists(candidate)), [])
        else:
            matches = [] if windows_path.anchor else self._match_components(parts)
            if not matches and is_id and len(windows_path.parts) == 1:
                matches = self._files_by_name.get(normalize_text(text), [])
        if not matches and (is_id or self.is_explicit):  # a slide's file name also denotes its feature file
            name = normalize_text(_remove_suffix(Path(windows_path.name)))
            matches = list(filter(is_feature_file, self._files_by_name.get(name, [])))
        for suffixes in (PICKLE_SUFFIXES, FLAT_SUFFIXES):
            matches = [path for path in matches if path.suffix.lower() not in suffixes] or matches
        if len(matches) > 1:
            raise InputError(f"{text!r} matches {format_truncated_list(matches)}. Give --slides or its path")
        if matches and (windows_path.anchor or matches[0].parent != literal_path.parent):
            self.search_directories.add(matches[0].parent)
        return matches[0] if matches else Path(text) if windows_path.drive else literal_path

    def _match_components(self, parts: tuple[str, ...]) -> list[Path]:
        """Return the slides at the path `parts`, with or without a suffix and, as on Windows, in any case."""
        paths = [self.directory]
        for part in parts:
            paths = [child for path in paths for child in self._find_children(path, part)]
        return [path for path in paths if path.is_file() or any(path.glob("*.[dD][cC][mM]"))]

    def _find_children(self, parent: Path, name: str) -> list[Path]:
        if parent not in self._listings:
            self._listings[parent] = _index_by_name(parent.iterdir() if os.path.isdir(parent) else ())
        return self._listings[parent].get(normalize_text(name), [])

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        with suppress(InputError):  # too many files to search, so --slides is required
            files = iterate_files(self.directory, SUFFIXES | PICKLE_SUFFIXES)
            return _index_by_name(file for file in files if not _is_auxiliary_file(file, self.directory))
        return {}


def _index_by_name(paths: Iterable[Path]) -> dict[str, list[Path]]:
    index: dict[str, list[Path]] = {}
    for path in paths:
        for name in {path.name, _remove_suffix(path)}:
            index.setdefault(normalize_text(name), []).append(path)
    return index


def list_directory(directory: Path, by_patient: bool, bags_are_files: bool = False) -> ManifestReport:
    """List the files of `[split/]class/[patient/]file`. Patients are assigned only if `by_patient`."""
    report = ManifestReport(directory, base_directory=directory, bags_are_files=bags_are_files)
    files = _drop_auxiliary_files(list(iterate_files(directory)), report)
    if not files and (pickle := next(iterate_files(directory, PICKLE_SUFFIXES), None)):
        raise InputError(f"{directory} contains only pickles ({pickle.suffix}). Use .h5 files")
    if not files:
        raise InputError(f"{directory} contains no label sheet, images or feature files")
    if len(files) > MAX_ROWS:
        raise InputError(f"{directory} exceeds the limit of {MAX_ROWS:,} images per cohort")
    splits, directories = _remove_split_level([file.relative_to(directory).parts[:-1] for file in files])
    patients = _find_patient_directories(directories, report) if by_patient else [""] * len(files)
    for file, patient, split, names in zip(files, patients, splits, directories, strict=True):
        report.entries.append(DraftEntry(None, file, patient, names[0] if names else "", split=split))
    return report


def _drop_auxiliary_files(files: list[Path], report: ManifestReport) -> list[Path]:
    """Return `files` without the thumbnails and masks that are named after another of them."""
    auxiliary = {file for file in files if _is_auxiliary_file(file, report.source)}
    source_names = {file.stem for file in files if file not in auxiliary}
    slide_suffixes = FEATURE_SUFFIXES | SCANNER_SUFFIXES | {".svs"}
    slides = {file.with_suffix("") for file in files if file.suffix.lower() in slide_suffixes}
    skipped = {file for file in auxiliary if file.stem.removesuffix("_patches") in source_names}
    skipped |= {f for f in files if f.suffix.lower() in FLAT_SUFFIXES and f.with_suffix("") in slides}
    if skipped:
        names = format_truncated_list((file.relative_to(report.source) for file in sorted(skipped)), 3)
        report.notes.append(f"Skipped {format_count(len(skipped), 'thumbnail or mask file')}: {names}.")
    return [file for file in files if file not in skipped]


def _remove_split_level(directories: list[PathParts]) -> tuple[list[str | None], list[PathParts]]:
    """Return each file's split, and its directory names from the class level down."""
    levels = enumerate(zip(*directories, strict=False))
    level = next((index for index, names in levels if set(map(normalize_text, names)) <= SPLITS.keys()), None)
    if level is None:
        return [None] * len(directories), directories
    # In class/split/patient/file the parents of the split level differ and its children do not recur.
    children = [child for _, *child in {names[level : level + 2] for names in directories} if child]
    is_class_first = len({names[:level] for names in directories}) > 1
    is_class_first &= len(set(map(tuple, children))) == len(children)
    splits: list[str | None] = [SPLITS[normalize_text(names[level])] for names in directories]
    return splits, [(names[:level] if is_class_first else ()) + names[level + 1 :] for names in directories]


def _find_patient_directories(directories: list[PathParts], report: ManifestReport) -> list[str]:
    """Return for each file the first directory below its class that can be a patient's, or ""."""
    candidates = [
        next((name for name in names[1:] if not NON_PATIENT_DIRECTORY.fullmatch(normalize_text(name))), "")
        for names in directories
    ]
    pairs = zip(candidates, directories, strict=True)
    class_counts = Counter(name for name, _ in {(normalize_text(c), names[0]) for c, names in pairs if c})
    recurring = sorted(name for name, count in class_counts.items() if count > 1)
    if report.bags_are_files and recurring:
        report.notes.append(
            f"Directories that recur in several classes ({format_truncated_list(recurring, 3)}) may be "
            "patients or groups of them, so none is used. If they are patients, give "
            "--patient-pattern '([^/]+)/[^/]+$'."
        )
        return [""] * len(candidates)
    # A patient has one label, so directories that all recur in several classes are not patients.
    return candidates if 1 in class_counts.values() else [""] * len(candidates)
