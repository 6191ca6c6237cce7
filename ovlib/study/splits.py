"""Partitions of patients, never of images, into training and test sets."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ovlib._utils.labels import stratify_patients
from ovlib.cohorts import Cohort
from ovlib.errors import InputError
from ovlib.models.folds import assign_stratified_folds, count_by_class, rank_within_class

MIN_SHARED_FIT_PATIENTS = 38  # their 32 sampled patches each fill a level's training sample of 1,200


class Split(NamedTuple):
    """One training set and one test set.

    Attributes
    ----------
    train, test : list of str
        The names of the bags, which are those of the patients unless `bag_by="file"`.
    repeat, fold : int, default=0
        The index of the repetition, and of the fold within it.
    condition : int, default=None
        The value that an experiment varies between splits, such as a training size or a class ratio.
    feature_train : list of str, default=None
        The patients on whom features are fitted, if not all of `train`. None of them may be in `test`.
    """

    train: list[str]
    test: list[str]
    repeat: int = 0
    fold: int = 0
    condition: int | None = None
    feature_train: list[str] | None = None

    def __repr__(self) -> str:
        return f"Split({len(self.train)} training and {len(self.test)} test patients)"

    @property
    def feature_patients(self) -> list[str]:
        """The patients on whom features are fitted."""
        return self.feature_train or self.train

    @property
    def identifiers(self) -> dict[str, int]:
        """The columns that identify this split in a table: `repeat`, `fold` and, if set, `condition`."""
        condition = {} if self.condition is None else {"condition": self.condition}
        return {"repeat": self.repeat, "fold": self.fold, **condition}


def check_disjoint(splits: Sequence[Split], groups: pd.Series | None = None) -> None:
    """Raise `InputError` if a split has a patient in both sets. `groups` maps bags to patients."""
    for split in splits:
        sets = [*split.train, *split.feature_patients], split.test
        train, test = (set(names if groups is None else groups[names]) for names in sets)
        if overlap := train & test:
            raise InputError(f"patient {min(overlap)} is in both the training and the test set")


def split_by_patient(cohort: Cohort, make_splits: Callable[[pd.Series], list[Split]]) -> list[Split]:
    """Return `make_splits(labels of patients)`, with each patient replaced by their bags."""
    if (groups := cohort.groups) is None:
        return make_splits(cohort.labels)
    splits = make_splits(stratify_patients(cohort.labels, groups))
    return [_make_split(groups.isin(split.test), split.repeat, split.fold) for split in splits]


def make_folds(labels: pd.Series, n_folds: int | None, repeats: int = 1, seed: int = 0) -> list[Split]:
    """Return the splits of repeated stratified k-fold cross-validation.

    Parameters
    ----------
    labels : Series of str
        Each patient's class, indexed by patient.
    n_folds : int or None
        From 2 to the number of patients. None is leave-one-patient-out.
    repeats : int, default=1
    seed : int, default=0

    Returns
    -------
    list of Split, of length `repeats * n_folds`
    """
    n_folds = len(labels) if n_folds is None else n_folds
    if not 2 <= n_folds <= len(labels) or repeats < 1:
        raise InputError(
            f"{len(labels)} patients allow 2 to {len(labels)} folds and 1 or more repeats, "
            f"got n_folds={n_folds} and repeats={repeats}"
        )
    assignments = [assign_stratified_folds(labels, n_folds, (seed, repeat)) for repeat in range(repeats)]
    return [
        _make_split(fold_indices == fold, repeat, fold)
        for repeat, fold_indices in enumerate(assignments)
        for fold in range(n_folds)
    ]


def share_feature_fits(
    splits: Sequence[Split], labels: pd.Series, min_patients: int = MIN_SHARED_FIT_PATIENTS
) -> list[Split]:
    """Return folds that need two sets of learned features per repeat, instead of one per fold.

    The even folds share features fitted on the patients that they all train on, as do the odd folds. That is
    done only if those are `min_patients` or more, with a third or more of each class's training patients.
    """
    halves = defaultdict(list)
    for split in splits:
        halves[split.repeat, split.fold % 2].append(split)
    shared = {}
    for key, half in halves.items():
        common = sorted(set.intersection(*(set(split.train) for split in half)))
        tripled_counts = Counter(labels[common].tolist() * 3)
        if len(common) >= min_patients and all(
            tripled_counts >= Counter(labels[split.train]) for split in half
        ):
            shared[key] = common
    return [split._replace(feature_train=shared.get((split.repeat, split.fold % 2))) for split in splits]


def make_half_splits(labels: pd.Series, rounds: int, seed: int = 0) -> list[Split]:
    """Return BenTaieb's splits, each of which tests on half of every class.

    They come in complementary pairs, so that patients are tested equally often. A class's only patient is
    never tested.
    """
    class_size, splits = labels.map(labels.value_counts()).astype(int), []
    for n in range(rounds):
        is_test = rank_within_class(labels, (seed, n // 2)) >= class_size / 2
        splits.append(_make_split(~is_test & (class_size > 1) if n % 2 else is_test, n))
    return splits


def make_holdout_split(labels: pd.Series, fraction: float, seed: int = 0) -> list[Split]:
    """Return one split that tests about `fraction` of each class, but never all of a class."""
    class_size = labels.map(labels.value_counts()).astype(int)
    test_count = np.floor(fraction * class_size + 0.5).clip(upper=class_size - 1)
    return [_make_split(rank_within_class(labels, seed) < test_count)]


def select_class_ratio(labels: pd.Series, rank: pd.Series, ratio: int) -> list[str]:
    """Return the patients of lowest `rank` within each class, with a majority-to-minority ratio of `ratio`.

    The classes keep their order of prevalence. The total stays near that of the balanced set, so that
    imbalance is not confounded with sample size. The list is empty if the majority class is too small.
    """
    available = count_by_class(labels).sort_values(kind="stable")
    min_count = min(max(1, round(2 * available.min() / (1 + ratio))), available.max() // ratio)
    counts = pd.Series(np.linspace(1, ratio, len(available)) * min_count, available.index).round()
    return sorted(rank.index[rank < labels.map(counts)])


def get_given_split(cohort: Cohort) -> list[Split]:
    """Return the label sheet's split, or an empty list if it marks no patient as `test`."""
    is_test = pd.Series({name: any(e.split == "test" for e in files) for name, files in cohort.files.items()})
    if len(is_test) and is_test.all():
        raise InputError(
            f"{cohort.name} has no training patients: every usable patient has `split` set to `test`"
        )
    return [_make_split(is_test)] if is_test.any() else []


def make_site_splits(cohort: Cohort) -> list[Split]:
    """Return the leave-one-site-out splits."""
    sites, patient_sites = {}, defaultdict(set)
    for entry in cohort.entries:
        patient_sites[entry.patient].add(entry.site)
    for name, (entry, *_) in cohort.files.items():
        (sites[name], *other_sites) = patient_sites[entry.patient]
        if other_sites or not sites[name]:
            raise InputError(
                f"leave-one-site-out needs exactly one `site` per patient, but patient {entry.patient} has "
                f"{[sites[name], *other_sites]}"
            )
    if len(site_names := sorted(set(sites.values()), key=str)) < 2:
        raise InputError(f"leave-one-site-out needs two or more values of `site`, got {site_names}")
    return [_make_split(pd.Series(sites) == site, fold=fold) for fold, site in enumerate(site_names)]


def _make_split(is_test: pd.Series, repeat: int = 0, fold: int = 0) -> Split:
    return Split(sorted(is_test.index[~is_test]), sorted(is_test.index[is_test]), repeat, fold)
