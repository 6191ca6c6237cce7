"""Choosing the single scale at which all of a cohort's images are tiled."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ovlib._utils.parallel import parallel_map
from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.errors import InputError
from ovlib.slides.pyramid import Geometry
from ovlib.slides.reader import open_slide
from ovlib.study.profiles import Profile

MIN_ROOT_PX = 16  # a smaller patch cannot hold the coarsest level's receptive field


def choose_geometry(
    cohort: Cohort,
    profile: Profile,
    levels: int | None = None,
    patch_px: int | None = None,
    root_microns: float | None = None,
) -> Geometry:
    """Return the profile's geometry with these overrides, and a root size that suits the cohort's regions.

    That size is the shorter side of the smallest region, ignoring those under half the median: in microns
    if any region has a scale, and otherwise in pixels. Only headers are read, and no `test` patient's.
    """
    overrides = {"levels": levels, "patch_px": patch_px, "root_microns": root_microns}
    settings: dict = {name: value for name, value in overrides.items() if value is not None}
    geometry = replace(profile.phantom_geometry if cohort.uses_phantom_geometry else Geometry(), **settings)
    if (patch_px or root_microns) and all(entry.kind == "features" for entry in cohort.entries):
        raise InputError(f"{cohort.name} consists of feature files; omit --patch-px and --root-microns")

    regions = [entry for entry in cohort.entries if entry.kind == "roi"]
    training = [entry for entry in regions if entry.split != "test"] or regions
    headers = [header for header in parallel_map(_read_header, training) if header]
    if not headers:
        return geometry
    mpp = max((mpp for _, mpp in headers if mpp), default=None)
    if mpp and len(regions) < len(cohort.entries):  # in a mixed cohort, regions take the slides' scale
        root_px = geometry.patch_px << (geometry.levels - 1)
        mpp = geometry.level_mpp[-1]
        return replace(geometry, region_patch_px=geometry.patch_px, region_root_px=root_px, region_mpp=mpp)
    if root_microns and not mpp and len(regions) == len(cohort.entries):
        raise InputError(f"--root-microns needs a scale, and no region of {cohort.name} has one. Give --mpp")

    if mpp:
        sides = np.array([side * region_mpp / mpp for side, region_mpp in headers if region_mpp])
    else:
        sides = np.array([side for side, _ in headers])
    side = root_microns / mpp if root_microns and mpp else sides[sides >= np.median(sides) / 2].min()
    root_px = max(MIN_ROOT_PX, round(side))
    if patch_px and patch_px > root_px:
        raise InputError(
            f"--patch-px {patch_px} would upsample the regions' roots, which are {root_px} pixels wide"
        )
    default_px = min(root_px, max(Geometry.region_patch_px, min(profile.region_patch_px, root_px // 4)))
    return replace(geometry, region_patch_px=patch_px or default_px, region_root_px=root_px, region_mpp=mpp)


def _read_header(entry: Entry) -> tuple[int, float | None] | None:
    """Return an image's shorter side and its scale, or None if it is unreadable, which the scan reports."""
    with suppress(InputError), open_slide(entry.path, entry.mpp) as image:
        return min(image.size), image.mpp
    return None
