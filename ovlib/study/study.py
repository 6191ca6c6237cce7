"""`Study`: the facade over scanning, splits, features and cross-validation."""

from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone

from ovlib._utils import cache
from ovlib._utils.parallel import limit_blas_threads
from ovlib.cohorts import Cohort
from ovlib.cohorts.scan import drop_unusable_files, scan_cohort
from ovlib.errors import InputError
from ovlib.features import PatchFeatures
from ovlib.features.dictionaries import INVARIANT_STRIDE_FACTOR
from ovlib.models import Bag, Tuned
from ovlib.slides import Geometry
from ovlib.study.catalog import load_cohort
from ovlib.study.cross_validation import BagLoader, Evaluation, cross_validate, fit_classifier
from ovlib.study.encoding import Encoder
from ovlib.study.estimators import Classifier, compute_cache_key, get_flag, is_hierarchical, require_methods
from ovlib.study.feature_store import FeatureStore, Levels
from ovlib.study.geometry import choose_geometry
from ovlib.study.methods import make_features, make_model
from ovlib.study.profiles import Profile, get_profile
from ovlib.study.splits import (
    Split,
    check_disjoint,
    get_given_split,
    make_folds,
    make_half_splits,
    share_feature_fits,
    split_by_patient,
)

MAX_LEAVE_ONE_OUT_PATIENTS = 150  # the cost of leave-one-out is quadratic in the patient count


class Study:
    """Experiments on one cohort. Scans, features, models and results are cached on disk.

    Parameters
    ----------
    cohort : str, Path or Cohort
        A built-in cohort's name, a label sheet or a directory.
    profile : {"smoke", "quick", "paper"} or Profile, default="quick"
    seed : int, default=0
    n_roots : int or None, default=3
        Randomly placed roots per slide: three as in the paper, or None to cover all the tissue.
    positive : str, default=None
        Study this class against the rest.
    levels : int, default=None
        The depth of the pyramid, for scans too coarse for four levels.
    patch_px : int, default=None
        The side of every patch, in pixels.
    root_microns : float, default=None
        The side of every root. Region images then need a scale.

    Attributes
    ----------
    files : DataFrame
        Each file's status, scale and coverage. Unreadable files are excluded from `cohort`.
    patients : dict of str to Patient
    labels : Series of str, indexed by patient
    classes : tuple of str
    """

    def __init__(
        self,
        cohort: str | Path | Cohort,
        profile: str | Profile = "quick",
        seed: int = 0,
        n_roots: int | None = 3,
        positive: str | None = None,
        levels: int | None = None,
        patch_px: int | None = None,
        root_microns: float | None = None,
    ) -> None:
        self.profile, self.seed = get_profile(profile), seed
        cohort = cohort if isinstance(cohort, Cohort) else load_cohort(cohort, self.profile)
        cohort = cohort.binarize_labels(positive) if positive else cohort
        self.geometry = choose_geometry(cohort, self.profile, levels, patch_px, root_microns)
        self.kinds = {entry.kind for entry in cohort.entries}
        n_roots = n_roots if "slide" in self.kinds else None
        self.patients, self.files = scan_cohort(cohort, self.geometry, n_roots, seed)
        self.cohort = drop_unusable_files(cohort, self.patients)
        self.labels, self.classes = self.cohort.labels, self.cohort.classes
        self._store = FeatureStore(self.patients, seed)
        self._has_given_split = any(entry.split == "test" for entry in cohort.entries)
        if self._has_given_split and all(entry.split == "test" for entry in self.cohort.entries):
            raise self._make_file_error("has no usable training file, only files with `split` set to `test`")
        if len(self.classes) < 2:
            raise self._make_file_error(f"needs usable files of two classes or more, got {self.classes}")

    def __repr__(self) -> str:
        return (
            f"Study({self.cohort.title}, {self.profile.name} profile, {self.cohort.patient_count} patients)"
        )

    @cached_property
    def levels(self) -> list[int]:
        """The pyramid levels that every patient has."""
        if "features" in self.kinds:
            depth = min(self._store.load_bags([name], [])[name].level.max() for name in self.patients)
            return list(range(depth + 1))
        return min((patient.levels for patient in self.patients.values()), key=len)

    @property
    def middle_level(self) -> int:
        """The level that corresponds to the paper's 10x in single-level experiments."""
        return min(1, self.levels[-1])

    def get_given_split(self) -> list[Split]:
        """Return the label sheet's split, or an empty list if it marks no patient as `test`."""
        splits = get_given_split(self.cohort)
        if self._has_given_split and not splits:
            raise self._make_file_error("has no usable file with `split` set to `test`")
        return splits

    def half_splits(self) -> list[Split]:
        """Return the label sheet's split if it has one, and otherwise `profile.rounds` half splits."""
        return self.get_given_split() or split_by_patient(
            self.cohort, lambda labels: make_half_splits(labels, self.profile.rounds, self.seed)
        )

    def folds(self, n_folds: int | None = 5, repeats: int = 1) -> list[Split]:
        """Return `repeats` x `n_folds` stratified folds, at most one per patient. None is leave-one-out."""
        n_folds = n_folds and min(n_folds, self.cohort.patient_count)
        splits = split_by_patient(self.cohort, lambda labels: make_folds(labels, n_folds, repeats, self.seed))
        return share_feature_fits(splits, self.labels)

    def dundar_folds(self) -> list[Split]:
        """Return leave-one-out splits for a small image cohort, else `profile.large_cohort_folds` folds."""
        is_small = "features" not in self.kinds and len(self.labels) <= MAX_LEAVE_ONE_OUT_PATIENTS
        return self.folds(None if is_small else self.profile.large_cohort_folds)

    def features(self, name: str = "kmeans", **settings: Any) -> PatchFeatures | None:
        """Return an unfitted feature extractor at the profile's sizes, or None for feature files.

        Parameters
        ----------
        name : str, default="kmeans"
            A value of `--features`, or a Hugging Face vision encoder's `owner/name` or directory.
        **settings
            Constructor parameters. `improved=True` selects the commands' default variant.
        """
        if "features" in self.kinds:
            return None
        has_large_patches = "slide" in self.kinds and self.geometry.patch_px >= Geometry.patch_px
        if name == "kmeans":
            is_improved = settings.get("improved", False)
            stride = (
                self.profile.slide_stride if has_large_patches else 1 if is_improved else self.profile.stride
            )
            is_invariant = settings.get("invariant", is_improved)
            settings.setdefault("stride", stride * INVARIANT_STRIDE_FACTOR if is_invariant else stride)
        if name == "kmeans" and settings.get("dictionary") == "mix":  # as many words as MULTI has in all
            settings.setdefault("n_words", self.profile.n_words * len(self.levels))
        return make_features(name, self.profile, self.seed, **settings)

    def model(self, name: str = "lsvm", **settings: Any) -> Tuned:
        """Return an unfitted classifier with scaling, tuning and the cohort's positive class.

        Parameters
        ----------
        name : str, default="lsvm"
            A value of `--model`.
        **settings
            Constructor parameters; a list is tuned. `improved=True` selects the commands' default variant.
        """
        return make_model(name, self.profile, self.cohort.positive, self.seed, **settings)

    def get_default_levels(self, features: PatchFeatures | None, model: Classifier) -> list[int] | None:
        """Return None (all levels) for a latent SVM or whole regions, else `[middle_level]` (Table 3)."""
        return None if get_flag(features, "whole_regions") or is_hierarchical(model) else [self.middle_level]

    def fit_encoders(
        self, features: PatchFeatures | None, train: Sequence[str], levels: Levels = None
    ) -> list[Encoder]:
        """Return `features` fitted on the patients in `train`, as one encoder for each of `levels`."""
        return self._store.fit_encoders(features, [train], levels)[0]

    def bags(
        self,
        features: PatchFeatures | None,
        train: Sequence[str],
        levels: Levels = None,
        patients: Iterable[str] | None = None,
    ) -> dict[str, Bag]:
        """Return bags by patient.

        Parameters
        ----------
        features : feature extractor or None
            Has `fit(samples)` and `transform(patches, level)`, as `PatchFeatures`. None for feature files.
        train : sequence of str
            The patients on whom `features` is fitted.
        levels : iterable of int, default=None
            The pyramid levels to include. None includes all.
        patients : iterable of str, default=None
            The patients to encode. None encodes all.
        """
        levels = None if levels is None else list(levels)
        names = self.patients if patients is None else patients
        return self._store.load_bags(names, self.fit_encoders(features, train, levels), levels)

    def fit(
        self, features: PatchFeatures | None, model: Classifier, train: Sequence[str], levels: Levels = None
    ) -> Any:
        """Return a copy of `model` fitted on the patients in `train`.

        `features`, `model` and `levels` are as in `evaluate`. The result predicts the bags that
        `bags(features, train, levels)` returns.
        """
        require_methods("model", model, "fit", "predict")
        levels = self.get_default_levels(features, model) if levels is None else list(levels)
        key = compute_cache_key((features, model, levels, self._store.identify_patients(train), self.seed))

        def fit_model() -> Any:
            bags = self.bags(features, train, levels, patients=train)
            return fit_classifier(model, bags, self._sort_labels(), train, self.cohort.groups)

        with limit_blas_threads():
            return cache.get_or_compute(cache.get_cache_path("models", key), fit_model)

    def evaluate(
        self,
        features: Any,
        model: Classifier,
        splits: Sequence[Split],
        levels: Levels = None,
        probabilities: bool = False,
    ) -> Evaluation:
        """Fit `features` and `model` on each split's training patients, and predict its test patients.

        Parameters
        ----------
        features : feature extractor, callable or None
            As in `bags`, or a function from a split to its bags by patient.
        model : classifier
            Any scikit-learn-style classifier or `Pipeline` whose samples are bags. Results that depend on
            a class from outside ovlib are never reused from the cache.
        splits : sequence of Split
        levels : iterable of int, default=None
            The pyramid levels to use. None is `get_default_levels`. Ignored if `features` is a function.
        probabilities : bool, default=False
            Add the calibrated `probability_<class>` of a `Tuned` model. That needs inner cross-validation.

        Returns
        -------
        Evaluation
        """
        self.cohort.require_patient_ids()
        require_methods("model", model, "fit", "predict")
        check_disjoint(splits, self.cohort.groups)
        if isinstance(model, Tuned):
            model = clone(model).set_params(calibrate=probabilities)
        is_function = callable(features) and not hasattr(features, "transform")
        levels = self.get_default_levels(features, model) if levels is None else list(levels)
        experiment_key = compute_cache_key(model if is_function else (features, model, levels, self.seed))

        def get_cache_path(split: Split) -> Path:
            # A function has no digest, so its results are identified by the bags that it returns.
            bags = [load_bags(split)[name] for name in split.train + split.test] if is_function else []
            groups = split.train, split.test, split.feature_patients
            patient_keys = [self._store.identify_patients(names) for names in groups]
            return cache.get_cache_path("results", experiment_key, compute_cache_key(bags), patient_keys)

        with limit_blas_threads():
            if is_function:
                load_bags = _memoize_last_split(features, splits)
            else:
                uncached_splits = [split for split in splits if not get_cache_path(split).exists()]
                load_bags = self._store.make_bag_loader(features, uncached_splits, levels)
            labels, groups = self._sort_labels(), self.cohort.groups
            return cross_validate(model, load_bags, labels, splits, self.classes, get_cache_path, groups)

    def time_features(
        self, features: PatchFeatures, split: Split, levels: Levels = None
    ) -> tuple[float, float]:
        """Return the single-core seconds to fit `features` on `split.train` and to encode `split.test`."""
        encoders = self.fit_encoders(features, split.feature_patients, levels)
        fits = encoders if get_flag(features, "per_level") else encoders[:1]
        encodings = self._store.iterate_encodings(split.test, encoders)
        encoding_seconds = sum(seconds for by_encoder in encodings for _, seconds in by_encoder.values())
        return sum(encoder.seconds for encoder in fits), encoding_seconds

    def _sort_labels(self) -> pd.Series:
        return self.labels[self._store.sort_by_content(self.labels.index)]

    def _make_file_error(self, message: str) -> InputError:
        """Return an error about the cohort, followed by the first ten failed files."""
        failures = [status for status in self.files["status"] if status != "ok"]
        return InputError("\n  ".join([f"{self.cohort.name} {message}", *failures[:10]]))


def _memoize_last_split(load_bags: BagLoader, splits: Sequence[Split]) -> BagLoader:
    load_by_index = lru_cache(1)(lambda index: load_bags(splits[index]))
    return lambda split: load_by_index(splits.index(split))
