"""The sizes of roots and patches, and their conversion to the pixels of one image."""

import math
from dataclasses import dataclass

from ovlib.errors import InputError
from ovlib.slides._regions import MAX_REGION_SIDE
from ovlib.slides.reader import SCALE_TOLERANCE, Slide

MAX_LEVELS = 4
MAX_ROOT_PX = 16_000  # a root's side at the finest level
MAX_PATCHES = 2_000_000  # in a grid over the whole image


@dataclass(frozen=True)
class Geometry:
    """The sizes of roots and patches, and the depth of the tree.

    Parameters
    ----------
    root_microns : float, default=2500.0
        Side of a slide's roots. The paper's 10,000 pixels at 40x are 2,500 microns.
    patch_px, region_patch_px : int, default=500 (as in the paper) and 56
        Side in pixels to which the patches of a slide and of a region are resized.
    levels : int in [1, 4], default=4
        Depth of the tree. A region has fewer levels if its leaves would otherwise be upsampled.
    region_root_px : int or None, default=None
        Side of a region's roots, in pixels of `region_mpp`. None uses the region's shorter side.
    region_mpp : float or None, default=None
        Microns per pixel of `region_root_px`. None means each region's own pixels.
    padded : bool, default=False
        Use the layout of model formats 1 and 2: white padding, and one root per region.
    """

    root_microns: float = 2500.0
    patch_px: int = 500
    region_patch_px: int = 56
    levels: int = 4
    region_root_px: int | None = None
    region_mpp: float | None = None
    padded: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.levels <= MAX_LEVELS:
            raise InputError(f"levels must be from 1 to {MAX_LEVELS}, got {self.levels}.")
        if not 0 < self.root_microns <= 100_000:
            raise InputError(f"root_microns must be above 0 and at most 100,000, got {self.root_microns}.")
        max_px = MAX_ROOT_PX >> (self.levels - 1)
        for name in ("patch_px", "region_patch_px"):
            if not 8 <= (px := getattr(self, name)) <= max_px:
                raise InputError(f"{name} must be from 8 to {max_px:,} with {self.levels} levels, got {px}.")

    @property
    def level_mpp(self) -> list[float]:
        """Microns per pixel of a slide's patches at each level."""
        return [self.root_microns / self.patch_px / 2**level for level in range(self.levels)]


def get_slide_root(slide: Slide, geometry: Geometry) -> tuple[int, int]:
    """Return the side of a slide's roots in its own pixels, and the number of levels."""
    if slide.mpp is None:
        raise InputError(
            f"{slide.path} records no plausible scale. Set its microns per pixel in the sheet's "
            "`mpp` column or with --mpp (about 0.25 for a 40x scan, 0.5 for 20x). To train on it as a "
            "region instead of a whole slide, set its `kind` to roi."
        )
    _check_resolution(slide, geometry.level_mpp)
    return _round_side(geometry.root_microns / slide.mpp, geometry.levels, round_up=True), geometry.levels


def get_region_root(slide: Slide, geometry: Geometry) -> tuple[int, int]:
    """Return the side of a region's roots in its own pixels, and the number of levels."""
    image_side = max(slide.size) if geometry.padded else min(slide.size)
    side: float = geometry.region_root_px or max(image_side, geometry.region_patch_px)
    levels = max(1, min(geometry.levels, (int(side) // geometry.region_patch_px).bit_length()))
    if geometry.region_mpp:
        if slide.mpp is None:
            raise InputError(
                f"{slide.path} records no plausible scale, but the training images are tiled at mpp="
                f"{geometry.region_mpp:g}. Set its scale in the sheet's `mpp` column or with --mpp."
            )
        microns = side * geometry.region_mpp
        _check_resolution(slide, [microns / (geometry.region_patch_px << level) for level in range(levels)])
        side = microns / slide.mpp
    return _round_side(side, levels, round_up=geometry.padded), levels


def get_region_downsample(slide: Slide, geometry: Geometry) -> float:
    """Return the downsampling factor at which a whole region is read."""
    if geometry.padded:
        return max(1.0, max(slide.size) / MAX_REGION_SIDE)
    return geometry.region_mpp / slide.mpp if geometry.region_mpp and slide.mpp else 1.0


def check_patch_count(slide: Slide, root_side: int, patches_per_root: int) -> None:
    """Raise InputError if a grid of roots over the whole image has more than MAX_PATCHES patches."""
    if math.prod(-(-length // root_side) for length in slide.size) * patches_per_root > MAX_PATCHES:
        raise InputError(
            f"{slide.path} would have over {MAX_PATCHES:,} patches with roots of {root_side:,} pixels. "
            "Check its mpp, or increase --root-microns."
        )


def _check_resolution(slide: Slide, level_mpp: list[float]) -> None:
    """Raise InputError if the finest level of `level_mpp` would upsample the image."""
    max_levels = sum((slide.mpp or 0) <= mpp * SCALE_TOLERANCE for mpp in level_mpp)
    if max_levels < len(level_mpp):
        advice = f"Train or evaluate with --levels {max_levels}, use" if max_levels else "Use"
        raise InputError(
            f"{slide.path} has mpp={slide.mpp:g}, too coarse for the finest level, which requires "
            f"{level_mpp[-1]:.3g}; images are never upsampled. {advice} a higher-resolution scan, or correct "
            "the sheet's `mpp` column."
        )


def _round_side(side: float, levels: int, round_up: bool) -> int:
    """Round a root's side to a value at which every patch has integer coordinates."""
    step = (1, 4, 4, 8)[levels - 1]
    return max(1, (math.ceil if round_up else math.floor)(round(side) / step)) * step
