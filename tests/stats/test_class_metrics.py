import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr
from scipy.stats import binomtest
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from ovlib import stats

CLASSES = ["0", "1", "2"]


def simulate_predictions(rng, sizes, separation=1.2):
    y = np.repeat(range(3), sizes)
    scores = rng.normal(size=(len(y), 3)) + separation * np.eye(3)[y]
    table = pd.DataFrame(scores).add_prefix("score_")
    return table.assign(patient=range(len(y)), label=y, predicted=scores.argmax(axis=1))


def test_summarize_classes_matches_sklearn_and_scipy():
    table = simulate_predictions(np.random.default_rng(0), (30, 20, 8))
    for k, (_, row) in enumerate(stats.summarize_classes(table, CLASSES).iterrows()):
        y_true, y_pred = table["label"] == k, table["predicted"] == k
        expected = [
            score(y_true, y_pred, pos_label=p) for score in (recall_score, precision_score) for p in (1, 0)
        ]
        assert row[["sensitivity", "specificity", "ppv", "npv"]].tolist() == pytest.approx(expected)
        assert row["auc"] == pytest.approx(roc_auc_score(y_true, table[f"score_{k}"]))
        interval = binomtest((y_true & y_pred).sum(), y_pred.sum()).proportion_ci()
        assert [row["ppv_low"], row["ppv_high"]] == pytest.approx(interval)


@pytest.mark.parametrize("column", ["repeat", "bag"])
def test_copies_of_patients_do_not_narrow_intervals(column):
    table = simulate_predictions(np.random.default_rng(0), (30, 20, 8))
    copies = pd.concat([table.assign(**{column: n}) for n in range(5)])
    pd.testing.assert_frame_equal(*(stats.summarize_classes(t, CLASSES) for t in (table, copies)))
    expected, actual = (stats.summarize_predictions(t, CLASSES) for t in (table, copies))
    for name in ("accuracy_interval", "auc_interval"):
        assert actual[name] == pytest.approx(expected[name])


def test_auc_interval_with_one_small_class_is_narrow_and_covers():
    rng = np.random.default_rng(0)
    tables = [simulate_predictions(rng, (19, 19, 4)) for _ in range(60)]
    low, high = np.transpose([stats.summarize_predictions(t, CLASSES)["auc_interval"] for t in tables])
    assert np.mean((low < ndtr(1.2 / 2**0.5)) & (high > ndtr(1.2 / 2**0.5))) > 0.9
    assert np.mean(high - low) < 0.27


def test_class_without_patients_has_undefined_sensitivity():
    row = stats.summarize_classes(simulate_predictions(np.random.default_rng(0), (9, 9, 0)), CLASSES).loc["2"]
    assert row[["sensitivity", "auc"]].isna().all() and row["specificity"] > 0 and row["patients"] == 0
