"""Estimating the patch count and the disk usage of `ovlib reproduce` from image sizes."""

import math
import shutil
from contextlib import suppress

from ovlib._utils.files import get_cache_directory
from ovlib.cohorts.cohort import Cohort
from ovlib.errors import InputError
from ovlib.slides.pyramid import get_region_root
from ovlib.slides.reader import open_slide
from ovlib.slides.samples import SAMPLE_PATCHES, SAMPLE_SIDE
from ovlib.study.geometry import choose_geometry
from ovlib.study.profiles import Profile, get_profile
from ovlib.study.splits import get_given_split

ROOTS_PER_SLIDE = 3  # as the notebooks sample them
PATCHES_PER_LEVEL = (1, 5, 20, 80)  # under one root
FEATURE_BYTES_PER_WORD = 4 * 4  # a float32 for each quadrant of a patch
ENCODINGS_PER_SPLIT = 2  # CSP at every level, and about as much again for MIX and MULTI
OTHER_ENCODINGS = 9  # the training sizes and class ratios of notebook 07, and notebook 15

type Root = tuple[int, int]  # level count, and patch side in pixels


def format_cohort_forecast(cohort: Cohort, profile_name: str) -> str:
    """Return a message with the patch count and disk usage of all notebooks on `cohort`."""
    if all(entry.kind == "features" for entry in cohort.entries):
        return f"{cohort.title} consists of feature files, so no patches are encoded."
    profile = get_profile(profile_name)
    geometry = choose_geometry(cohort, profile)
    roots = []
    for entry in cohort.entries:
        if entry.kind == "slide":
            roots += [(geometry.levels, geometry.patch_px)] * ROOTS_PER_SLIDE
            continue
        with suppress(InputError), open_slide(entry.path, entry.mpp) as image:  # the scan reports errors
            side, level_count = get_region_root(image, geometry)
            root_count = math.prod(math.ceil(length / side) for length in image.size)
            roots += [(level_count, geometry.region_patch_px)] * root_count
    split_count = len(get_given_split(cohort)) or profile.rounds
    return _format_forecast(cohort.title, roots, len(cohort.files), split_count, profile)


def format_phantom_forecast(profile_name: str) -> str:
    """Return the same message for the phantom, without generating its slides."""
    from ovlib.cohorts.phantom import TABLE_2_COUNTS

    profile, slide_count = get_profile(profile_name), sum(TABLE_2_COUNTS)
    geometry = profile.phantom_geometry
    roots = [(geometry.levels, geometry.patch_px)] * ROOTS_PER_SLIDE * slide_count
    message = _format_forecast("phantom (synthetic)", roots, slide_count, profile.rounds, profile)
    return f"{message}\n  Its {slide_count} slides are generated once, and need additional disk space."


def compute_feature_bytes(patch_count: int, word_count: int) -> int:
    """Return the size of the K-means features of `patch_count` patches under one dictionary."""
    return patch_count * word_count * FEATURE_BYTES_PER_WORD


def _format_forecast(
    title: str, roots: list[Root], patient_count: int, split_count: int, profile: Profile
) -> str:
    patch_count = sum(sum(PATCHES_PER_LEVEL[:level_count]) for level_count, _ in roots)
    encoding_count = ENCODINGS_PER_SPLIT * split_count + OTHER_ENCODINGS
    sample_pixels = max((level_count * min(side, SAMPLE_SIDE) ** 2 for level_count, side in roots), default=0)
    disk_bytes = encoding_count * compute_feature_bytes(patch_count, profile.n_words)
    disk_bytes += patient_count * SAMPLE_PATCHES * sample_pixels * 3
    cache_directory = get_cache_directory()
    return (
        f"A rough estimate for all notebooks on {title}, {profile.name} profile, from an empty cache:\n"
        f"  Up to {patch_count:,} patches, each encoded about {encoding_count} times.\n"
        f"  Disk: {disk_bytes / 1e9:,.1f} GB for K-means features, and as much again for the baselines. "
        f"{shutil.disk_usage(cache_directory).free / 1e9:,.0f} GB are free in {cache_directory}.\n"
        "  An interrupted run resumes from the cache."
    )
