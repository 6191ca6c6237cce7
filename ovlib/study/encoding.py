"""Encoding one patient's patches. Each root is read once, for any number of encoders."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from time import perf_counter
from typing import Any

import numpy as np

from ovlib._utils.parallel import get_worker_count, parallel_map
from ovlib.cohorts import Entry
from ovlib.cohorts.scan import Patient, check_digest
from ovlib.errors import InputError
from ovlib.features import PatchFeatures
from ovlib.slides.pyramid import Layout, read_masked, read_root
from ovlib.slides.reader import SCALE_TOLERANCE, Slide, open_slide
from ovlib.study.estimators import compute_cache_key, get_flag

MAX_BATCH_PIXELS = 2_000_000  # of the roots that are encoded together
MAX_BATCH_ROOTS = 32  # bounds the open files of a thread
MAX_SINGLE_PASS_PX = 512  # a transformer encodes a root up to this side whole, and a larger one by patch

type Encoding = tuple[np.ndarray, float]  # one level's features, and the seconds that computing them took


@dataclass(frozen=True)
class Encoder:
    """A fitted feature extractor, the level that it encodes, and the seconds that fitting took."""

    features: PatchFeatures
    level: int
    seconds: float = 0.0

    @cached_property
    def key(self) -> str:
        """The cache key. The entries of a user's extractor are deleted with this encoder."""
        return compute_cache_key((self.features, self.level))


def encode_patient(patient: Patient, encoders: Sequence[Encoder]) -> list[Encoding]:
    """Return the patient's features under each encoder. Batches of roots run in parallel."""

    def encode_batch(batch: list[tuple[Entry, Layout, int]]) -> list[tuple[list[np.ndarray], float]]:
        with ExitStack() as stack:  # the roots of one image share its decoded pixels
            slides = {
                e: stack.enter_context(open_slide(e.path, e.mpp)) for e in {entry for entry, *_ in batch}
            }
            roots = [_Root(slides[entry], layout, index) for entry, layout, index in batch]
            return [_encode_roots(roots, encoder.features, encoder.level) for encoder in encoders]

    batches = parallel_map(encode_batch, _batch_roots(patient), "Roots" if get_worker_count() > 1 else None)
    for entry, digest in zip(patient.entries, patient.digests, strict=True):
        check_digest(entry, digest)
    encodings = []
    for results in zip(*batches, strict=True):
        arrays = [array for root_arrays, _ in results for array in root_arrays]
        features = np.concatenate(arrays) if arrays else np.empty((0, 0), np.float32)
        encodings.append((features, sum(seconds for _, seconds in results)))
    return encodings


def _batch_roots(patient: Patient) -> list[list[tuple[Entry, Layout, int]]]:
    """Group consecutive roots of one patch size up to `MAX_BATCH_PIXELS`. A larger root is its own batch."""
    batches: list[list[tuple[Entry, Layout, int]]] = []
    remaining_pixels = batch_patch_px = 0
    for entry, layout in zip(patient.entries, patient.layouts, strict=True):
        root_pixels = (layout.patch_px << int(layout.level.max())) ** 2
        for root_index in range(layout.n_roots):
            # A batch keeps its images open, so a large one starts a new batch.
            is_large_image = root_index == 0 and math.prod(layout.size) > MAX_BATCH_PIXELS
            if root_pixels > remaining_pixels or layout.patch_px != batch_patch_px or is_large_image:
                batches.append([])
                remaining_pixels, batch_patch_px = MAX_BATCH_PIXELS, layout.patch_px
            batches[-1].append((entry, layout, root_index))
            remaining_pixels -= max(root_pixels, MAX_BATCH_PIXELS // MAX_BATCH_ROOTS)
    return batches


class _Root:
    """One root, whose pixels are read on first use and then shared by all encoders."""

    def __init__(self, slide: Slide, layout: Layout, index: int) -> None:
        self.slide, self.layout, self.index = slide, layout, index
        self.level, self.box = layout.level[layout.root == index], layout.box[layout.root == index]
        self.side_px = layout.patch_px << int(self.level.max())
        self.pixels: tuple[np.ndarray, np.ndarray] | None = None
        self.single_pass_features: dict[str, np.ndarray] = {}

    def read_patches(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the distinct patches of `level`, and each node's index into them."""
        if self.pixels is None:
            self.pixels = read_root(self.slide, self.layout, self.index)
        patches, patch_indices = self.pixels
        indices = patch_indices[self.level == level]
        return patches[indices.min() : indices.max() + 1], indices - indices.min()

    def encode_regions(self, features: PatchFeatures) -> np.ndarray:
        """Return the features of `Layout.instance_boxes`: this root's leaves, or all of a region image."""
        if not self.layout.is_region:
            patches, indices = self.read_patches(self.level.max())
            return _transform_patches(features, patches, 0)[indices]
        image, arrays = self.slide, []
        if (downsample := self.layout.region_downsample) * SCALE_TOLERANCE < 1:
            raise InputError(
                f"{image.path} has {image.mpp:g} microns per pixel, too coarse for features that were "
                f"trained at {(image.mpp or 0) * downsample:g}; images are never upsampled"
            )
        for box in self.layout.instance_boxes:
            width, height = np.rint(box[2:] / downsample).clip(min=1)
            region = read_masked(image, self.layout, box, (width, height))
            arrays.append(_transform_patches(features, region[None], 0))
        return np.concatenate(arrays)

    def encode_single_pass(self, features: Any, level: int) -> np.ndarray:
        """Return the features of `level` from one forward pass that all levels share."""
        if (key := repr(features)) not in self.single_pass_features:
            relative_boxes = (self.box - [*self.box[0, :2], 0, 0]) / self.box[0, 2]
            side_px = self.side_px
            if self.layout.is_region and (max_px := getattr(features, "max_root_px", None)):
                side_px = min(max_px, round(self.box[0, 2] / max(1, self.layout.region_downsample)))
            image = read_masked(self.slide, self.layout, self.box[0], side_px)
            self.single_pass_features[key] = features.transform_root(image, relative_boxes)
        return self.single_pass_features[key][self.level == level]


def _encode_roots(roots: list[_Root], features: PatchFeatures, level: int) -> tuple[list[np.ndarray], float]:
    """Return the features of the roots' nodes at `level`, and the seconds that computing them took."""
    roots, start_time = [root for root in roots if level in root.level], perf_counter()
    if not roots:
        return [], 0.0
    if get_flag(features, "whole_regions"):  # a region image is encoded once, with its first root
        roots = [root for root in roots if root.index == 0 or not root.layout.is_region]
        arrays = [root.encode_regions(features) for root in roots]
    elif hasattr(features, "transform_root") and max(root.side_px for root in roots) <= MAX_SINGLE_PASS_PX:
        arrays = [root.encode_single_pass(features, level) for root in roots]
    else:
        patches, indices = zip(*(root.read_patches(level) for root in roots), strict=True)
        start_time = perf_counter()  # exclude the time of reading
        batch = np.concatenate(patches) if len(roots) > 1 else patches[0]
        vectors = _transform_patches(features, batch, level)
        offsets = np.cumsum([0, *map(len, patches[:-1])])
        arrays = [vectors[offset + index] for offset, index in zip(offsets, indices, strict=True)]
    return arrays, perf_counter() - start_time


def _transform_patches(features: PatchFeatures, patches: np.ndarray, level: int) -> np.ndarray:
    vectors = np.asarray(features.transform(patches, level), np.float32)
    if vectors.ndim != 2 or len(vectors) != len(patches):
        raise InputError(
            f"{type(features).__name__}.transform must return shape ({len(patches)}, n_features), "
            f"got {vectors.shape}"
        )
    return vectors
