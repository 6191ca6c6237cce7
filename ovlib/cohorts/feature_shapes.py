"""The shape of a slide's feature files, and the comparison of shapes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ovlib._utils.text import format_count
from ovlib.cohorts.feature_files import Extraction, FeatureFile, check_feature_counts, group_slides

SETTING_FORMATS = {
    "encoder": "encoder {}",
    "magnification": "magnification {:.3g}x",
    "tile_px": "tiles of {:g} pixels",
    "tile_microns": "tiles of {:.4g} microns",
    "tile_level0_px": "tiles of {:g} level-0 pixels",
}
# Relative. Scanners differ by up to a tenth in their microns per pixel at one nominal magnification.
TOLERANCES = {"tile_microns": 0.11}
DEFAULT_TOLERANCE = 0.02


class Shape(NamedTuple):
    """The properties that must match between the slides of a cohort, and between a slide and a model."""

    n_features: int
    n_magnifications: int
    extractions: tuple[Extraction, ...] = ()  # one per magnification, coarsest first; empty if unknown

    def __str__(self) -> str:
        return (
            f"{self.n_features} features per patch at {format_count(self.n_magnifications, 'magnification')}"
        )


def find_mismatch(actual: Shape, expected: Shape) -> tuple[str, str] | None:
    """Describe both shapes in the settings that both record and that differ; return None if none does."""
    if actual[:2] != expected[:2]:
        return str(actual), str(expected)
    for first, second in zip(actual.extractions, expected.extractions, strict=False):
        if names := list(_compare_extractions(first, second)):
            actual_text, expected_text = (
                ", ".join(SETTING_FORMATS[name].format(getattr(extraction, name)) for name in names)
                for extraction in (first, second)
            )
            advice = " (if the scans differ in scale, give their `mpp`)" if "tile_level0_px" in names else ""
            return actual_text, expected_text + advice
    return None


def find_majority_shape(shapes: Iterable[Shape]) -> Shape:
    """Return the shape that most `shapes` match, with each setting that any of the matching ones records.

    Ties resolve to the larger shape, so the result does not depend on the order.
    """
    counts = Counter(shapes)

    def rank_shape(shape: Shape) -> tuple:
        support = sum(n for other, n in counts.items() if not find_mismatch(other, shape))
        return support, counts[shape], shape[:2], repr(shape)

    majority, *others = sorted(counts, key=rank_shape, reverse=True)
    for shape in others:
        if not find_mismatch(shape, majority):
            pairs = zip(majority.extractions, shape.extractions, strict=True)
            merged = (Extraction._make(a or b for a, b in zip(*pair, strict=True)) for pair in pairs)
            majority = majority._replace(extractions=tuple(merged))
    return majority


def get_slide_shapes(files: list[FeatureFile]) -> dict[Path, Shape]:
    """Return the shape of each slide among one patient's `files`, by the path of its coarsest file."""
    check_feature_counts(files)
    slides = [[files[index] for index in slide] for slide in group_slides(files)]
    return {
        slide[0].path: Shape(slide[0].shape[1], len(slide), tuple(file.extraction for file in slide))
        for slide in slides
    }


def _compare_extractions(first: Extraction, second: Extraction) -> Iterator[str]:
    """Yield the name of each setting that both record and that differs."""
    pairs = zip(Extraction._fields, first, second, strict=True)
    shared = {name: (a, b) for name, a, b in pairs if a and b}
    if "tile_microns" in shared:  # 512 pixels of a 40x scan cover the same tissue as 256 of a 20x scan
        shared.pop("tile_level0_px", None)
        if "magnification" not in shared:
            shared.pop("tile_px", None)
    for name, (a, b) in shared.items():
        tolerance = TOLERANCES.get(name, DEFAULT_TOLERANCE)
        if not (a == b if name == "encoder" else math.isclose(float(a), float(b), rel_tol=tolerance)):
            yield name
