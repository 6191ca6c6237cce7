"""The experiments of BenTaieb et al. (sections 4.2 to 4.4), scaled to a cohort's patients and levels."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ovlib.errors import Unavailable
from ovlib.models import Tuned
from ovlib.models.folds import rank_within_class
from ovlib.slides.pyramid import PAPER_LEVEL_NAMES
from ovlib.stats.intervals import TAIL_PROBABILITY
from ovlib.study import Evaluation, Split, Study
from ovlib.study.methods import make_model
from ovlib.study.splits import make_half_splits, select_class_ratio

TRAINING_SIZES = (20, 40, 60, 80)
IMBALANCE_RATIOS = (1, 2, 3, 4)
TEST_PATIENTS_PER_CLASS = 4


def list_level_sets(levels: Sequence[int]) -> dict[str, list[int]]:
    """List every contiguous range of pyramid levels (Table 4).

    Parameters
    ----------
    levels : sequence of int
        The available levels, ascending.

    Returns
    -------
    dict of str to list of int
        Longest first. The keys are the paper's magnifications, such as "10x 20x".
    """
    ranges = [levels[i : i + n] for n in range(len(levels), 0, -1) for i in range(len(levels) - n + 1)]
    return {" ".join(PAPER_LEVEL_NAMES[level] for level in subset): list(subset) for subset in ranges}


def get_table5_levels(levels: Sequence[int]) -> tuple[list[int], list[int]]:
    """Return the two-level and three-level sets of Table 5.

    Parameters
    ----------
    levels : sequence of int
        The available levels, ascending.

    Returns
    -------
    two_levels, three_levels : list of int
        The levels of (10x, 20x) and of (4x, 10x, 20x). They are shorter if the pyramid has too few levels.
    """
    return list(levels[:3][-2:]), list(levels[:3])


def make_flat_mil(study: Study, positive: str = "") -> Tuned:
    """Make the MILBoost baseline of Table 5.

    Parameters
    ----------
    study : Study
        With more than two classes, the model is one-vs-rest.
    positive : str, default=""
        With two classes, the positive one. By default, the cohort's.

    Returns
    -------
    Tuned

    Raises
    ------
    Unavailable
        If there are two classes and neither `positive` nor the cohort specifies the positive one.
    """
    if len(study.classes) > 2:
        return study.model("milboost")
    if not (positive_class := str(positive) or study.cohort.positive):
        raise Unavailable(
            "binary MILBoost requires `positive`: the class for which one positive patch makes a positive bag"
        )
    return make_model(
        "milboost", study.profile, study.cohort.binarize_labels(positive_class).positive, study.seed
    )


def make_instance_svm(study: Study) -> Tuned:
    """Make the baseline of Dundar et al.: an SVM on regions that inherit their patient's label.

    Parameters
    ----------
    study : Study
        On images, the model is eq. 1 with the 1-norm and the convex-hull SVM's values of C. On the hundreds
        of features of feature files that linear program is slow, so it has the 2-norm and a squared hinge.

    Returns
    -------
    Tuned
    """
    if "features" in study.kinds:
        return study.model("svm", aggregate="max", C=[0.001, 0.01])
    return study.model("svm", aggregate="max", penalty="l1", **(study.model("milsvm").grid or {}))


def make_training_size_splits(labels: pd.Series, seed: int = 0) -> list[Split]:
    """Make nested, stratified training sets that share one test set (Table 5).

    With fewer than 80 training patients, the sizes are scaled proportionally, to a minimum of one patient
    per class. If several sizes become equal, the last is kept.

    Parameters
    ----------
    labels : Series
        Class labels, indexed by patient.
    seed : int, default=0

    Returns
    -------
    list of Split
        Each `condition` is the paper's training size that the split corresponds to.
    """
    test, rank = _hold_out_test_set(labels, (seed, 5))
    quantile = (rank + 0.5) / rank.groupby(labels).transform("size")
    order = quantile.where(rank > 0, 0).sort_values(kind="stable").index
    scale = min(1, len(order) / TRAINING_SIZES[-1])
    paper_sizes = {max(labels.nunique(), round(scale * size)): size for size in TRAINING_SIZES}
    return [Split(sorted(order[:count]), test, condition=size) for count, size in paper_sizes.items()]


def make_imbalance_splits(labels: pd.Series, rounds: int, seed: int = 0) -> list[Split]:
    """Make training sets with majority-to-minority class ratios of 1 to 4 (section 4.4).

    The total size stays near that of the balanced set, and a ratio is omitted if the majority class is too
    small in any repeat. Each repeat subsamples the training half of a half split, and reuses its features.

    Parameters
    ----------
    labels : Series
        Class labels, indexed by patient.
    rounds : int
        Number of repeats. The splits of one repeat share their test set.
    seed : int, default=0

    Returns
    -------
    list of Split
        Each `condition` is the class ratio.
    """
    splits = []
    for half in make_half_splits(labels, rounds, seed):
        rank = rank_within_class(labels[half.train], (seed, 6, half.repeat))
        for ratio in IMBALANCE_RATIOS:
            if train := select_class_ratio(labels[half.train], rank, ratio):
                splits.append(half._replace(train=train, condition=ratio, feature_train=half.train))
    counts = Counter(split.condition for split in splits)
    return [split for split in splits if counts[split.condition] == rounds]


def _hold_out_test_set(labels: pd.Series, seed: Any) -> tuple[list[str], pd.Series]:
    """Return the test patients (at most half of each class), and the others' random within-class ranks."""
    test_count = (labels.map(labels.value_counts()).astype(int) // 2).clip(upper=TEST_PATIENTS_PER_CLASS)
    rank = (rank_within_class(labels, seed) - test_count).sort_index()
    return list(rank.index[rank < 0]), rank[rank >= 0]


def group_by_condition(evaluation: Evaluation) -> dict[int, Evaluation]:
    """Partition an evaluation by `Split.condition`.

    Parameters
    ----------
    evaluation : Evaluation
        Of the splits from `make_training_size_splits` or `make_imbalance_splits`.

    Returns
    -------
    dict of int to Evaluation
        In ascending order of condition. The "condition" column is dropped, so that the parts can be paired.
    """

    def select_rows(table: pd.DataFrame, condition: int) -> pd.DataFrame:
        return table[table["condition"] == condition].drop(columns="condition")

    predictions, fits = evaluation.predictions, evaluation.fits
    return {
        value: Evaluation(select_rows(predictions, value), select_rows(fits, value), evaluation.classes)
        for value in sorted(set(fits["condition"]))
    }


def compute_small_test_f1(predictions: pd.DataFrame) -> dict[str, Any]:
    """Compute the mean macro F1 over disjoint test sets of one patient per class (section 4.4).

    Parameters
    ----------
    predictions : DataFrame
        Has the columns "repeat", "label" and "predicted".

    Returns
    -------
    dict
        "f1", the number of test sets "tests", and the 95% t interval over them "f1_interval". The test sets
        share fitted models, so the interval tends to be too narrow.
    """
    test_index = predictions.groupby(["repeat", "label"]).cumcount()
    is_complete = test_index < predictions.groupby(["repeat", "label"]).size().min()
    rows = predictions.assign(test_index=test_index)[is_complete]
    # With one patient per class, F1 is 0 on a miss, and otherwise 2 / (1 + predictions of that class).
    predicted_count = rows.groupby(["repeat", "test_index", "predicted"])["label"].transform("size")
    class_f1 = 2 * (rows["label"] == rows["predicted"]) / (1 + predicted_count)
    f1 = class_f1.groupby([rows["repeat"], rows["test_index"]]).mean()
    margin = stdtrit(len(f1) - 1, 1 - TAIL_PROBABILITY) * f1.sem() if f1.nunique() > 1 else 1
    interval = np.clip([f1.mean() - margin, f1.mean() + margin], 0, 1)
    return {"f1": float(f1.mean()), "f1_interval": interval.tolist(), "tests": len(f1)}


def evaluate_majority_class(study: Study, splits: Sequence[Split]) -> Evaluation:
    """Evaluate the baseline that always predicts the training set's most frequent class.

    Parameters
    ----------
    study : Study
    splits : sequence of Split

    Returns
    -------
    Evaluation
    """
    fits, tables = [], []
    for split in splits:
        labels = study.labels[sorted(split.train, key=lambda name: study.patients[name].digests)]
        majority = labels[labels.isin(labels.mode())].iloc[0]  # ties are broken by content digest
        condition = {} if split.condition is None else {"condition": split.condition}
        fits.append({"repeat": split.repeat, "fold": split.fold, **condition, "predicted": majority})
        tables.append(study.labels[split.test].reset_index().assign(**fits[-1]))
    return Evaluation(pd.concat(tables, ignore_index=True), pd.DataFrame(fits), study.classes)


def select_by_test_score[Key: Hashable](results: Mapping[Key, Evaluation], metric: str = "accuracy") -> Key:
    """Select the candidate with the highest test score. The selection biases that score upward.

    Parameters
    ----------
    results : mapping of key to Evaluation
        The candidates.
    metric : str, default="accuracy"
        A key of `Evaluation.metrics`.

    Returns
    -------
    key
    """
    return max(results, key=lambda key: results[key].metrics[metric])


def select_by_inner_score[Key: Hashable](results: Mapping[Key, Evaluation]) -> Evaluation:
    """Select, in each split, the candidate with the highest inner cross-validation score.

    Parameters
    ----------
    results : mapping of key to Evaluation
        The candidates, all evaluated on the same splits.

    Returns
    -------
    Evaluation
        The selected candidates' predictions. ``fits["chosen"]`` has their keys.
    """
    keys, candidates = list(results), list(results.values())
    best_indices = np.nan_to_num([candidate.fits["inner_score"] for candidate in candidates]).argmax(axis=0)
    fits = pd.DataFrame([candidates[best].fits.iloc[row] for row, best in enumerate(best_indices)])
    split_columns = fits.columns.intersection(["repeat", "fold", "condition"]).tolist()
    tables = [
        candidates[best].predictions.merge(candidates[best].fits.iloc[[row]][split_columns], on=split_columns)
        for row, best in enumerate(best_indices)
    ]
    fits = fits.assign(chosen=[keys[best] for best in best_indices])
    return Evaluation(pd.concat(tables, ignore_index=True), fits, candidates[0].classes)
