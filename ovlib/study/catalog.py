"""Loading a cohort by built-in name or by path."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ovlib import cohorts
from ovlib.cohorts import Cohort, large, public
from ovlib.errors import InputError
from ovlib.study.profiles import Profile, get_profile

PUBLIC_COHORTS: dict[str, Callable[[], Cohort]] = {
    **{name: partial(public.ebhi, name) for name in public.EBHI_REMAINDERS},
    "breakhis": large.breakhis,
    "lunghist": large.lunghist,
    **{name: partial(public.feature_bags, name) for name in public.FEATURE_BAGS},
}
BUILT_IN_COHORTS = ("phantom", "ducts", *PUBLIC_COHORTS)


def load_cohort(name: str | Path, profile: str | Profile = "quick", **sheet: Any) -> Cohort:
    """Return a built-in cohort, or read a label sheet or directory with `read_manifest(**sheet)`."""
    profile = get_profile(profile)
    limit = profile.patients_per_class
    if name in BUILT_IN_COHORTS and any(value is not None for value in sheet.values()):
        raise InputError(
            f"--slides, --clinical, --label-column, --mpp and --bag-by are for user files, not for {name}"
        )
    if name == "phantom":
        return load_phantom(profile)
    if name == "ducts":
        return cohorts.phantom.duct_phantom(2 * limit) if limit else cohorts.phantom.duct_phantom()
    if name in BUILT_IN_COHORTS:
        cohort = PUBLIC_COHORTS[str(name)]()
        return _limit_class_sizes(cohort, limit) if limit else cohort
    if not Path(name).exists():
        raise InputError(
            f"{name} is not a file, a directory or one of the cohorts {', '.join(BUILT_IN_COHORTS)}"
        )
    return cohorts.read_manifest(Path(name), **sheet)


def load_phantom(profile: Profile, seed: int = 0, scale: int = 1) -> Cohort:
    """Return the ovarian phantom at the sizes of `profile`, with `scale` times its patients."""
    geometry, limit = profile.phantom_geometry, profile.patients_per_class
    counts = [scale * min(count, limit or count) for count in cohorts.phantom.TABLE_2_COUNTS]
    return cohorts.phantom.ovarian_phantom(counts, geometry.root_microns, geometry.level_mpp[-1], seed)


def _limit_class_sizes(cohort: Cohort, max_patients: int) -> Cohort:
    patients = cohort.labels.groupby(cohort.labels).head(max_patients).index
    return replace(cohort, entries=tuple(entry for entry in cohort.entries if entry.patient in patients))
