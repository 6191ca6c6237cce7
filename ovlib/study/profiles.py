"""Experiment sizes. A profile sets sizes and never selects which code runs."""

from dataclasses import dataclass, field
from typing import Any

from ovlib.errors import InputError
from ovlib.slides.pyramid import Geometry


@dataclass(frozen=True)
class Profile:
    """The sizes that `--profile` selects."""

    name: str
    n_words: int  # per level
    n_descriptors: int  # per level
    slide_stride: int  # between descriptors, in the 500 px patches of real slides
    stride: int  # in smaller patches, for the paper's features; the commands' default features start from 1
    region_patch_px: int  # upper bound; reduced until region images have three levels
    phantom_geometry: Geometry
    rounds: int  # of half splits
    inner_folds: int | None  # for tuning; None is leave-one-patient-out
    large_cohort_folds: int | None  # for Dundar's comparison on feature files or many patients
    grid_size: int  # values per tuned hyperparameter
    patients_per_class: int | None = None  # of the built-in cohorts; None is all of them
    sizes: dict[str, dict[str, Any]] = field(default_factory=dict)  # overrides of the baselines' defaults


PROFILES = {
    "smoke": Profile(
        "smoke",
        n_words=20,
        n_descriptors=2_000,
        slide_stride=4,
        stride=1,
        region_patch_px=56,
        phantom_geometry=Geometry(root_microns=160, patch_px=32),
        rounds=2,
        inner_folds=2,
        large_cohort_folds=2,
        grid_size=1,
        patients_per_class=6,
        sizes={
            "handcrafted": {"n_words": 10, "n_descriptors": 300},
            "csc": {"n_filters": 8, "n_words": 10, "n_batches": 3, "n_descriptors": 500},
            "dn": {"n_filters": (6, 6, 6), "n_components": 2, "n_batches": 3, "n_descriptors": 300},
            "cnn": {"size": 32, "n_patches": 40, "n_epochs": 1},
            "dinov2": {"size": 56},
            "milboost": {"n_rounds": 10},
            "attention": {"epochs": 2},
            "transformer": {"epochs": 2},
        },
    ),
    "quick": Profile(
        "quick",
        n_words=200,
        n_descriptors=60_000,
        slide_stride=2,
        stride=2,
        region_patch_px=56,
        phantom_geometry=Geometry(root_microns=320, patch_px=64),
        rounds=2,
        inner_folds=3,
        large_cohort_folds=5,
        grid_size=2,
    ),
    "paper": Profile(
        "paper",
        n_words=1_000,
        n_descriptors=100_000,
        slide_stride=1,
        stride=1,
        region_patch_px=500,
        phantom_geometry=Geometry(),
        rounds=5,
        inner_folds=None,
        large_cohort_folds=None,
        grid_size=3,
        sizes={
            "handcrafted": {"n_words": 500, "n_descriptors": 60_000},
            "csc": {
                "n_filters": 48,
                "n_words": 1_000,
                "n_steps": 15,
                "n_batches": 100,
                "n_descriptors": 100_000,
            },
            "dn": {"n_filters": (32, 48, 64), "n_steps": 15, "n_batches": 100, "n_descriptors": 50_000},
            "cnn": {
                "size": 224,
                "n_stages": 5,
                "n_patches": 4_000,
                "n_epochs": 5,
                "augment": True,
                "learning_rate": 0.003,
            },
            "dinov2": {"size": 448},
        },
    ),
}


def get_profile(profile: str | Profile) -> Profile:
    """Return the profile with this name, or `profile` itself if it is one."""
    if isinstance(profile, Profile):
        return profile
    if profile not in PROFILES:
        raise InputError(f"profile must be one of {', '.join(PROFILES)}, got {profile!r}")
    return PROFILES[profile]
