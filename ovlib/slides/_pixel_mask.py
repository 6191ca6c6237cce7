"""The mask of pixels that feature extractors may use, and filling of the others by reflection.

A constant fill would add edges and shift the patch's color statistics, so every feature extractor would
encode the outline of the padding or the ink.
"""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from ovlib._utils.jit import njit
from ovlib.slides._backends.pixels import Box

MAX_REFLECTIONS = 64  # of one pixel, after which it takes the nearest source pixel


@dataclass(frozen=True, eq=False)
class PixelMask:
    """A boolean grid over `extent`, stored as bits. Pixels outside `extent` are excluded too."""

    extent: Box
    bits: np.ndarray | None  # None excludes no pixel, even outside `extent`
    column_count: int = 0

    @classmethod
    def pack_grid(cls, extent: Box, valid: np.ndarray | None) -> Self:
        """Return the mask of the boolean grid `valid`, which spans `extent`."""
        return cls(extent, None) if valid is None else cls(extent, np.packbits(valid, axis=1), valid.shape[1])

    def fill_excluded(self, patches: np.ndarray, boxes: np.ndarray) -> None:
        """Replace in place the excluded pixels of `patches` (n, h, w, 3), read from level-0 `boxes`."""
        if self.bits is None:
            return
        columns = self._get_cell_indices(boxes, 0, patches.shape[2], self.column_count)
        rows = self._get_cell_indices(boxes, 1, patches.shape[1], len(self.bits))
        top, left = (indices[indices >= 0].min() for indices in (rows, columns))
        window = np.unpackbits(self.bits[top : rows.max() + 1], axis=1)[:, left : columns.max() + 1]
        if window.all() and min(rows.min(), columns.min()) >= 0:
            return
        window = np.pad(window.view(bool), (1, 0))  # index 0 represents a pixel outside `extent`
        rows, columns = (rows - top + 1).clip(min=0), (columns - left + 1).clip(min=0)
        for patch, patch_rows, patch_columns in zip(patches, rows, columns, strict=True):
            valid = window[patch_rows].take(patch_columns, axis=1)
            if valid.any() and not valid.all():
                fill_by_reflection(patch, valid)

    def _get_cell_indices(
        self, boxes: np.ndarray, axis: int, pixel_count: int, cell_count: int
    ) -> np.ndarray:
        """Return (boxes, pixel_count) cell indices along `axis`; -1 for a pixel partly outside `extent`."""
        start, length = self.extent[axis::2]
        step = boxes[:, [axis + 2]] / pixel_count
        ends = boxes[:, [axis]] - start + step * np.arange(1, pixel_count + 1)
        is_inside = (ends - step > -1e-6) & (ends < length + 1e-6)
        return np.where(is_inside, (ends - step / 2) * cell_count // length, -1).astype(int)


def fill_by_reflection(patch: np.ndarray, valid: np.ndarray) -> None:
    """Overwrite, in place, each pixel of `patch` (h, w, 3) where `valid` (h, w) is False.

    The pixel's position is reflected about the nearest source pixel until it is a source itself; beside a
    straight edge this equals `np.pad(mode="reflect")`. The sources are the valid areas at least half as
    thick as the thickest, since a small component would be repeated into a high-frequency pattern.
    """
    depth = cv2.distanceTransform(valid.view(np.uint8), cv2.DIST_C, 3)
    radius = depth.max() // 2
    is_source = cv2.distanceTransform((depth <= radius).view(np.uint8), cv2.DIST_C, 3) <= radius
    _, labels = cv2.distanceTransformWithLabels(
        (~is_source).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5, labelType=cv2.DIST_LABEL_PIXEL
    )
    _copy_reflections(patch, valid, is_source, labels)


@njit(cache=True, nogil=True)
def _copy_reflections(
    patch: np.ndarray, valid: np.ndarray, is_source: np.ndarray, labels: np.ndarray
) -> None:
    """Fill `patch`. `labels` holds the 1-based row-major rank of each pixel's nearest source pixel."""
    height, width = valid.shape
    source_rows, source_columns = np.nonzero(is_source)
    for y in range(height):
        for x in range(width):
            if valid[y, x]:
                continue
            row, column, reflection_count = y, x, 0
            while not is_source[row, column]:
                nearest = labels[row, column] - 1
                if reflection_count == MAX_REFLECTIONS:
                    row, column = source_rows[nearest], source_columns[nearest]
                else:  # a position beyond the patch is reflected back about the patch's border
                    row = abs(2 * source_rows[nearest] - row)
                    column = abs(2 * source_columns[nearest] - column)
                    row, column = min(row, 2 * height - 2 - row), min(column, 2 * width - 2 - column)
                reflection_count += 1
            for channel in range(3):
                patch[y, x, channel] = patch[row, column, channel]
