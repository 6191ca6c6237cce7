import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from ovlib import stats
from ovlib.stats import intervals

CLASSES = ["a", "b", "c"]


def make_predictions(patients, labels, scores, repeat=0, fold=0):
    names = np.array(CLASSES)
    columns = {"patient": patients, "repeat": repeat, "fold": fold, "label": names[labels]}
    columns["predicted"] = names[scores.argmax(axis=1)]
    return pd.DataFrame(columns | {f"score_{name}": scores[:, k] for k, name in enumerate(CLASSES)})


def test_summary_matches_sklearn_within_each_repeat():
    rng = np.random.default_rng(6)
    labels, parts = rng.integers(3, size=50), []
    for repeat in range(3):
        tested = rng.permutation(50)[:30]
        scores = np.round(rng.normal(size=(30, 3)) + np.eye(3)[labels[tested]])
        parts.append(make_predictions(tested, labels[tested], scores, repeat))
    oracles = {
        "accuracy": lambda p: metrics.accuracy_score(p.label, p.predicted),
        "balanced_accuracy": lambda p: metrics.balanced_accuracy_score(p.label, p.predicted),
        "kappa": lambda p: metrics.cohen_kappa_score(p.label, p.predicted),
        "f1": lambda p: metrics.f1_score(p.label, p.predicted, average="macro"),
        "auc": lambda p: np.mean([metrics.roc_auc_score(p.label == c, p[f"score_{c}"]) for c in CLASSES]),
    }
    result = stats.summarize_predictions(pd.concat(parts), CLASSES)
    for name, oracle in oracles.items():
        assert result[name] == pytest.approx(np.mean([oracle(part) for part in parts]))
        assert result[f"{name}_interval"][0] < result[name] < result[f"{name}_interval"][1]
    assert result == stats.summarize_predictions(pd.concat(parts).sample(frac=1, random_state=0), CLASSES)


def test_summary_interval_is_invariant_to_duplicated_repeats():
    labels = np.arange(30) % 3
    single_repeat = make_predictions(range(30), labels, np.random.default_rng(7).normal(size=(30, 3)))
    five_repeats = pd.concat([single_repeat.assign(repeat=repeat) for repeat in range(5)])
    expected = stats.summarize_predictions(single_repeat, CLASSES)["accuracy_interval"]
    assert stats.summarize_predictions(five_repeats, CLASSES)["accuracy_interval"] == pytest.approx(expected)


def test_summary_widens_interval_at_accuracy_1_and_skips_absent_class():
    labels = np.arange(20) % 2
    result = stats.summarize_predictions(make_predictions(range(20), labels, np.eye(3)[labels]), CLASSES)
    assert [result[name] for name in stats.METRICS] == [1] * 5
    assert result["accuracy_interval"] == pytest.approx([0.8316, 1], abs=1e-4)


def test_summary_intervals_have_nominal_coverage(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)
    rng = np.random.default_rng(8)
    labels, covered = np.repeat([0, 1, 2], [30, 15, 8]), []
    for _ in range(100):
        result = stats.summarize_predictions(
            make_predictions(range(53), labels, rng.normal(size=(53, 3)) + np.eye(3)[labels]), CLASSES
        )
        expected_values = {"balanced_accuracy": 0.6337, "auc": 0.7602}  # integrals of the normal distribution
        covered += [
            result[f"{k}_interval"][0] < v < result[f"{k}_interval"][1] for k, v in expected_values.items()
        ]
    assert 0.89 < np.mean(covered) < 0.995


@pytest.mark.parametrize("sizes", [[2, 2, 2], [20, 3, 2]])
def test_summary_intervals_keep_coverage_with_small_classes(monkeypatch, sizes):
    monkeypatch.setattr(intervals, "RESAMPLE_COUNT", 200)
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], sizes)
    scores = rng.normal(size=(100, len(labels), 3)) + np.eye(3)[labels]
    result = [
        stats.summarize_predictions(make_predictions(range(len(labels)), labels, item), CLASSES)
        for item in scores
    ]
    for name, expected in {"accuracy": 0.6337, "balanced_accuracy": 0.6337, "auc": 0.7602}.items():
        low, high = np.transpose([item[f"{name}_interval"] for item in result])
        assert np.mean((low < expected) & (expected < high)) > 0.92


def test_summary_uses_exact_interval_when_bootstrap_variance_is_zero():
    table = pd.DataFrame({"patient": list("abcd"), "label": list("xxyy"), "predicted": list("xxxx")})
    assert stats.summarize_predictions(table, ["x", "y"])["accuracy_interval"] == pytest.approx(
        [0.0676, 0.9324], abs=1e-4
    )
