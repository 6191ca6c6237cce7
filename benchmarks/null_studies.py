"""False positives of the paired tests, by simulation: `python benchmarks/null_studies.py [STUDY_COUNT]`.

Two nearest-mean classifiers see independent features of one distribution, so their expected scores are equal.
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from ovlib import stats

SIGNALS = (0.0, 0.7, 1.5)  # each class's mean in its own feature, in standard deviations; one per study
EBHI, HOLDOUT, BREAKHIS, LUNG = (24, 43, 11, 34), (65, 77, 15, 71), (16, 54), (19, 19)
# Each cohort of a design is: class sizes, repeats, folds, and how many of the folds are tested.
# With 0 folds, the repeats train on disjoint sets and test on all other patients.
DESIGNS = {
    "One given split": ("balanced_accuracy", [(EBHI, 1, 2, 1)]),
    "3 half splits": ("accuracy", [(EBHI, 3, 2, 1)]),
    "5 half splits": ("balanced_accuracy", [(EBHI, 5, 2, 1)]),
    "20 half splits": ("balanced_accuracy", [(EBHI, 20, 2, 1)]),
    "3 small test sets (imbalance)": ("f1", [(EBHI, 3, 7, 1)]),
    "2 x 5 folds": ("balanced_accuracy", [(EBHI, 2, 5, 5)]),
    "2 x 5 folds, AUC": ("auc", [(EBHI, 2, 5, 5)]),
    "5 folds, or sites": ("kappa", [(EBHI, 1, 5, 5)]),
    "Leave-one-out, 112 cases": ("auc", [((78, 34), 1, 112, 112)]),
    "Leave-one-out, 40 cases": ("auc", [((20, 20), 1, 40, 40)]),
    "Positive control, ovary": ("accuracy", [((98, 56, 46, 42, 24), 4, 0, 0)]),
    "Positive control, ducts": ("auc", [((200, 200), 10, 0, 0)]),
    "Audit": ("accuracy", [(HOLDOUT, 4, 2, 2), (BREAKHIS, 1, 5, 5), (LUNG, 1, 5, 5)]),
    "Audit, AUC": ("auc", [((157, 71), 4, 2, 2), (BREAKHIS, 1, 5, 5)]),
}


def simulate_cohort(
    rng: np.random.Generator, signal: float, sizes: tuple[int, ...], repeats: int, folds: int, tested: int
) -> list[pd.DataFrame]:
    """Return the two classifiers' tables of held-out predictions."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = rng.normal(size=(2, len(y), 10)) + signal * np.eye(10)[y]
    if folds:
        fold = np.array([np.lexsort((rng.random(len(y)), y)).argsort() % folds for _ in range(repeats)])
    else:
        fold, tested = 1 * (np.arange(len(y)) % repeats == np.arange(repeats)[:, None]), 1
    weights = (fold[:, None] != np.arange(tested)[:, None])[:, :, None] * np.eye(len(sizes))[y].T
    means = (weights / weights.sum(axis=-1, keepdims=True)) @ x[
        :, None, None
    ]  # classifier, repeat, fold, class
    repeat, patient = np.nonzero(fold < tested)
    scores = -((x[:, patient, None] - means[:, repeat, fold[repeat, patient]]) ** 2).sum(axis=-1)
    scores -= scores.mean(axis=-1, keepdims=True)
    keys = {"patient": patient, "repeat": repeat, "fold": fold[repeat, patient], "label": y[patient]}
    return [
        pd.DataFrame(
            {**keys, "predicted": table.argmax(axis=1), **{f"score_{k}": s for k, s in enumerate(table.T)}}
        )
        for table in scores
    ]


def count_false_positives(name: str, study_count: int) -> list[float]:
    """Return the percentage of studies with p < 0.05: over all, and for each of `SIGNALS`."""
    (metric, cohorts), rng, pvalues = DESIGNS[name], np.random.default_rng(0), []
    with threadpool_limits(1):
        for study in range(study_count):
            estimates = [
                stats.estimate_contrast(
                    simulate_cohort(rng, SIGNALS[study % len(SIGNALS)], *cohort),
                    [1, -1],
                    range(len(cohort[0])),
                    metric,
                )
                for cohort in cohorts
            ]
            pvalues.append(stats.combine_estimates(estimates)[0].to_effect().pvalue)
    is_false = np.array(pvalues) < 0.05
    return [100 * is_false.mean(), *(100 * is_false[i :: len(SIGNALS)].mean() for i in range(len(SIGNALS)))]


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1002
    print(f"| Design | Metric | All {count} studies | {' | '.join(f'Signal {s}' for s in SIGNALS)} |")
    with ProcessPoolExecutor() as pool:
        for name, rates in zip(
            DESIGNS, pool.map(count_false_positives, DESIGNS, [count] * len(DESIGNS)), strict=True
        ):
            print(
                f"| {name} | {DESIGNS[name][0]} | {' | '.join(f'{rate:.1f}' for rate in rates)} |", flush=True
            )
