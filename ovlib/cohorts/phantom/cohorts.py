"""The two phantom cohorts, rendered into the cache on first use."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from filelock import FileLock

from ovlib._utils.files import get_cache_directory, write_atomically
from ovlib._utils.parallel import parallel_map
from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.cohorts.phantom.ducts import render_case
from ovlib.cohorts.phantom.ovary import SUBTYPES
from ovlib.cohorts.phantom.tiff import CREDIT, check_geometry, write_slide
from ovlib.errors import InputError

VERSION = 9  # part of the cache key: increment it whenever the pixels change
TABLE_2_COUNTS = (49, 28, 23, 21, 12)
COHORT_OPTIONS: dict[str, Any] = {"synthetic": True, "credit": CREDIT, "uses_phantom_geometry": True}


def ovarian_phantom(
    counts: Sequence[int] = TABLE_2_COUNTS, root_microns: float = 320.0, mpp: float = 0.625, seed: int = 0
) -> Cohort:
    """Return a synthetic cohort of the five ovarian subtypes, with one slide of 3 x 2 roots per patient.

    A patient's pixels depend on `seed`, the class and the index within the class, but not on `counts`.

    Parameters
    ----------
    counts : sequence of 5 int, default=(49, 28, 23, 21, 12)
        Patients of HGSC, EN, MC, LGSC and CC. The default is Table 2 of BenTaieb et al. 2017.
    root_microns : float, default=320.0
        The side of a root patch, in microns.
    mpp : float, default=0.625
        Microns per pixel, from 0.1 to 2.5.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    Cohort
        Each entry's `mask_path` is the path of its tumor mask.
    """
    classes = tuple(SUBTYPES)
    if len(counts) != len(classes) or not all(map(_is_count, counts)) or not any(counts):
        raise InputError(f"counts must be {len(classes)} non-negative integers, not all 0, got {counts}")
    if not (0 < root_microns < np.inf and mpp > 0):
        raise InputError(f"root_microns and mpp must be positive, got {root_microns} and {mpp}")
    root_px = int(np.ceil(root_microns / mpp))
    size_px = (3 * root_px, 2 * root_px)
    check_geometry(size_px, mpp)
    directory = _get_phantom_directory(f"ovary-{root_px}px-{float(mpp)}mpp", seed)

    entries, seeds = [], {}
    for class_index, (label, count) in enumerate(zip(classes, counts, strict=True)):
        for index in range(count):
            patient = f"{label}-{index + 1:03}"
            seeds[patient] = (seed, class_index, index)
            mask_path = directory / f"{patient}-truth.png"
            entries.append(Entry(directory / f"{patient}.tiff", patient, label, "slide", mask_path=mask_path))

    def render_patient(entries: list[Entry]) -> None:
        (entry,) = entries
        assert entry.mask_path is not None
        with write_atomically(entry.path) as temporary_path:
            mask = write_slide(temporary_path, entry.label, size_px, mpp, seeds[entry.patient])
            _write_png(entry.mask_path, mask)

    return _render_missing_files(Cohort("phantom", tuple(entries), classes, **COHORT_OPTIONS), render_patient)


def duct_phantom(n_cases: int = 40, seed: int = 0) -> Cohort:
    """Return a synthetic cohort of breast ducts with the structure of the study by Dundar et al. 2010.

    Parameters
    ----------
    n_cases : int, default=40
        The number of cases, which alternate between UDH and DCIS. 40 cases have 195 regions.
    seed : int, default=0
        Seed of the random number generator.

    Returns
    -------
    Cohort
        A DCIS case has regions of both classes; each entry's `roi_label` is its region's.
    """
    if not _is_count(n_cases) or n_cases < 2:
        raise InputError(f"n_cases must be an integer of at least 2, got {n_cases}")
    classes, directory = ("UDH", "DCIS"), _get_phantom_directory("ducts", seed)
    entries, seeds = [], {}
    for case in range(n_cases):
        index, class_index = divmod(case, 2)
        label = classes[class_index]
        patient = f"{label}-{index + 1:03}"
        seeds[patient] = (seed, len(SUBTYPES) + class_index, index)
        # Both classes have the same region counts, except for one region that brings 40 cases to 195.
        region_count = (5, 3, 6, 4, 7, 5, 4, 6, 3, 5)[index % 10] + (index == 10) + (case == 39)
        rng = np.random.default_rng((*seeds[patient], 1))
        malignancy = rng.permutation(region_count) < class_index * rng.integers(1, region_count)
        for k, is_malignant in enumerate(malignancy.tolist(), 1):
            path = directory / f"{patient}-{k}.png"
            entries.append(Entry(path, patient, label, "roi", roi_label=classes[is_malignant]))

    def render_patient(entries: list[Entry]) -> None:
        rng = np.random.default_rng(seeds[entries[0].patient])
        for entry, image in zip(entries, render_case([str(e.roi_label) for e in entries], rng), strict=True):
            _write_png(entry.path, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))

    cohort = Cohort("ducts", tuple(entries), classes, "DCIS", **COHORT_OPTIONS)
    return _render_missing_files(cohort, render_patient)


def salient_share(entry: Entry, boxes: np.ndarray, slide_size: tuple[int, int] | None = None) -> np.ndarray:
    """Return the fraction of each box that is tumor. The area outside the slide counts as non-tumor.

    Parameters
    ----------
    entry : Entry
        A slide of `ovarian_phantom`.
    boxes : array-like of shape (n_boxes, 4)
        (x, y, width, height) in level-0 pixels.
    slide_size : tuple of int, optional
        The slide's (width, height). By default it is read from the file.

    Returns
    -------
    ndarray of shape (n_boxes,)
        Fractions in [0, 1].
    """
    import tifffile
    from scipy.ndimage import map_coordinates

    if entry.mask_path is None:
        raise InputError(f"{entry.path.name} has no mask of salient tissue: entry.mask_path is None")
    if slide_size is None:
        with tifffile.TiffFile(entry.path) as tiff:
            slide_size = tiff.pages.first.imagewidth, tiff.pages.first.imagelength
    mask = cv2.imdecode(np.fromfile(entry.mask_path, np.uint8), cv2.IMREAD_GRAYSCALE) / 255
    scale = np.array(mask.shape[::-1]) / slide_size
    x, y, width, height = (np.reshape(boxes, (-1, 4)) * np.tile(scale, 2)).T
    corners = [[y + height, y, y + height, y], [x + width, x, x, x + width]]
    # Interpolating the summed-area table is exact for boxes that cut through the mask's pixels.
    area = np.array([1, 1, -1, -1]) @ map_coordinates(cv2.integral(mask), corners, order=1, mode="nearest")
    return (area / np.maximum(width * height, 1e-12)).clip(0, 1)


def _is_count(value: object) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= 0)


def _get_phantom_directory(name: str, seed: int) -> Path:
    if not _is_count(seed):
        raise InputError(f"seed must be a non-negative integer, got {seed}")
    return get_cache_directory(f"phantom/{name}-seed{seed}-v{VERSION}")


def _write_png(path: Path, image: np.ndarray) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def _render_missing_files(cohort: Cohort, render_patient: Callable[[list[Entry]], None]) -> Cohort:
    """Render the patients with missing files, each under a lock so that concurrent runs render it once."""

    def has_missing_files(entries: list[Entry]) -> bool:
        return not all(path.exists() for entry in entries for path in (entry.path, entry.mask_path) if path)

    def render_with_lock(entries: list[Entry]) -> None:
        with FileLock(entries[0].path.with_suffix(".lock")):
            if has_missing_files(entries):
                render_patient(entries)

    if missing := list(filter(has_missing_files, cohort.files.values())):
        parallel_map(render_with_lock, missing, f"Drawing {cohort.title}")
    return cohort
