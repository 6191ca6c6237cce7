from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t
from sklearn.metrics import f1_score

from ovlib import Bag
from ovlib.errors import Unavailable
from ovlib.notebook import protocols
from ovlib.notebook.published import load_published_table
from ovlib.study.study import Evaluation, Study
from tests import cohort_files

COUNTS = [(49, 28, 23, 21, 12), (24, 43, 11, 34), (6, 6, 6), (4, 4), (30, 2), (9, 5, 1), (300, 200)]


def make_labels(counts):
    classes = np.repeat(list("ABCDE")[: len(counts)], counts)
    return pd.Series(classes, [f"p{n:03}" for n in range(len(classes))], dtype=object)


def test_list_level_sets_returns_all_contiguous_ranges():
    sets = protocols.list_level_sets([0, 1, 2, 3])
    assert sorted(sets.values()) == sorted(list(range(a, b)) for a in range(4) for b in range(a + 1, 5))
    assert next(iter(sets)) == "4x 10x 20x 40x"
    assert set(load_published_table("bentaieb_table4")["magnifications"]) <= set(sets)


@pytest.mark.parametrize(
    ("depth", "two", "three"),
    [(4, [1, 2], [0, 1, 2]), (3, [1, 2], [0, 1, 2]), (2, [0, 1], [0, 1]), (1, [0], [0])],
)
def test_get_table5_levels_truncates_to_pyramid_depth(depth, two, three):
    assert protocols.get_table5_levels(list(range(depth))) == (two, three)


def test_training_size_splits_are_stratified_at_published_sizes():
    labels = make_labels(COUNTS[0])
    splits = protocols.make_training_size_splits(labels)
    assert [(len(s.train), s.condition) for s in splits] == [(n, n) for n in (20, 40, 60, 80)]
    assert labels[splits[0].test].value_counts().tolist() == [4] * 5
    shares = labels.drop(splits[0].test).value_counts(normalize=True)
    for split in splits:
        assert (labels[split.train].value_counts() - shares * len(split.train)).abs().max() < 1


@pytest.mark.parametrize("counts", COUNTS)
def test_training_size_splits_are_nested_and_share_test_set(counts):
    labels = make_labels(counts)
    splits = protocols.make_training_size_splits(labels, seed=3)
    assert splits == protocols.make_training_size_splits(labels[::-1], seed=3)
    assert all(set(a.train) < set(b.train) and a.test == b.test for a, b in pairwise(splits))
    assert set(labels[splits[0].train]) == set(labels)
    assert not set(splits[-1].train) & set(splits[-1].test)
    assert len(splits[-1].train) == min(80, len(labels) - len(splits[-1].test))


@pytest.mark.parametrize("counts", COUNTS)
def test_imbalance_splits_have_exact_class_ratio(counts):
    labels = make_labels(counts)
    splits = protocols.make_imbalance_splits(labels, rounds=2, seed=3)
    assert splits == protocols.make_imbalance_splits(labels[::-1], rounds=2, seed=3)
    for split in splits:
        sizes = labels[split.train].value_counts()
        assert len(sizes) == len(counts) and sizes.max() == split.condition * sizes.min()
        assert not set(split.train) & set(split.test)
        assert split.test == next(s.test for s in splits if s.repeat == split.repeat and s.condition == 1)


@pytest.mark.parametrize("counts", COUNTS[:2])
def test_imbalance_splits_have_similar_training_sizes(counts):
    splits = protocols.make_imbalance_splits(make_labels(counts), rounds=2)
    assert [split.condition for split in splits] == [1, 2, 3, 4] * 2
    for sizes in np.reshape([len(split.train) for split in splits], (2, 4)):  # the two halves may differ
        assert sizes == pytest.approx([sizes[0]] * 4, rel=0.2)
    assert splits[0].test != splits[-1].test


def test_imbalance_splits_omit_infeasible_ratios():
    assert [split.condition for split in protocols.make_imbalance_splits(make_labels((4, 4)), rounds=1)] == [
        1,
        2,
    ]


def test_compute_small_test_f1_matches_sklearn():
    classes = list("ABCDE")
    y_pred = np.random.default_rng(0).choice(classes, (3, 4, 5), p=[0.4, 0.3, 0.1, 0.1, 0.1])
    rows = {"repeat": np.repeat(range(3), 20), "label": classes * 12, "predicted": y_pred.ravel()}
    expected = [f1_score(classes, test, average="macro") for test in y_pred.reshape(12, 5)]
    actual = protocols.compute_small_test_f1(pd.DataFrame(rows))
    assert (actual["f1"], actual["tests"]) == pytest.approx((np.mean(expected), 12))
    assert actual["f1_interval"] == pytest.approx(
        t.interval(0.95, 11, np.mean(expected), np.std(expected) / 11**0.5)
    )


def test_compute_small_test_f1_matches_published_value_for_one_error():
    actual = protocols.compute_small_test_f1(
        pd.DataFrame({"repeat": 0, "label": [*"ABCDE"], "predicted": [*"ABCDA"]})
    )
    assert round(actual["f1"], 2) == load_published_table("bentaieb_imbalance").loc[1, "Latent SVM"]
    assert actual["f1_interval"] == [0, 1]


def test_select_by_inner_score_ignores_test_predictions():
    def make_evaluation(y_pred, inner_scores):
        rows = {"patient": [*"pqpq"], "repeat": [0, 0, 1, 1], "fold": 0, "label": [*"ABAB"]}
        fits = pd.DataFrame({"repeat": [0, 1], "fold": 0, "inner_score": inner_scores})
        return Evaluation(pd.DataFrame(rows).assign(predicted=[*y_pred]), fits, ("A", "B"))

    candidates = {
        "best_on_test": make_evaluation("ABAB", [0.5, 0.9]),
        "worst_on_test": make_evaluation("BABB", [0.8, np.nan]),
    }
    selected = protocols.select_by_inner_score(candidates)
    assert selected.fits["chosen"].tolist() == ["worst_on_test", "best_on_test"]
    assert "".join(selected.predictions["predicted"]) == "BAAB"
    assert protocols.select_by_test_score(candidates) == "best_on_test"


def test_pool_levels_pools_each_level_separately():
    bag = Bag(np.array([[1.0, 2], [3, 4], [5, 8]]), level=[0, 1, 1], parent=[-1, 0, 0])
    assert bag.pool_levels().features.tolist() == [[1, 2, 4, 6]]


def test_make_flat_mil_requires_positive_for_two_classes(tmp_path):
    rows = cohort_files.write_cohort(tmp_path, cohort_files.write_region, ".png", size=(80, 80))
    study = Study(cohort_files.write_sheet(rows, tmp_path / "sheet.csv"), "smoke")
    assert protocols.make_flat_mil(study, "Tumour").model.positive == "tumour"
    with pytest.raises(Unavailable, match="positive"):
        protocols.make_flat_mil(study)


def test_group_by_condition_returns_pairable_evaluations():
    fits = pd.DataFrame({"repeat": 0, "fold": 0, "condition": [40, 20]})
    predictions = fits.assign(patient="p", label="A", predicted=["A", "B"])
    parts = protocols.group_by_condition(Evaluation(predictions, fits, ("A", "B")))
    assert [(size, part.predictions["predicted"].item()) for size, part in parts.items()] == [
        (20, "B"),
        (40, "A"),
    ]
    assert all(part.fits.to_dict("records") == [{"repeat": 0, "fold": 0}] for part in parts.values())


def test_select_by_inner_score_distinguishes_conditions():
    def make_evaluation(predicted, inner_scores):
        fits = pd.DataFrame({"repeat": 0, "fold": 0, "condition": [20, 40]})
        predictions = fits.assign(patient="p", label="A", predicted=predicted)
        return Evaluation(predictions, fits.assign(inner_score=inner_scores), ("A", "B"))

    candidates = {"a": make_evaluation("A", [1, 0]), "b": make_evaluation("B", [0, 1])}
    assert protocols.select_by_inner_score(candidates).predictions["predicted"].tolist() == ["A", "B"]


def test_imbalance_splits_have_the_same_ratios_in_both_halves():
    labels = pd.Series(list("aaaaaaabbbb"), list("ABCDEFGHIJK"))  # the halves train on four and three of "a"
    splits = protocols.make_imbalance_splits(labels, 2)
    assert [split.condition for split in splits] == [1, 2, 3] * 2
