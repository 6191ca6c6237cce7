"""The audit's notebooks: 13 and 16 to 18."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import balanced_accuracy_score

from ovlib import audit
from ovlib.study.profiles import PROFILES
from ovlib.study.study import Study


def test_13_reports_the_recorded_verdicts(run_notebook):
    table, recorded = run_notebook("13").read_table("claims"), audit.load_reference("claims")
    assert table["Claim"].tolist() == recorded["statement"].tolist()
    assert table["Verdict"].tolist() == recorded["verdict"].tolist()
    assert table["Patients needed"].notna().tolist() == (recorded["verdict"] == "undecided").tolist()


def test_16_labels_synthetic_and_semi_synthetic_results(run_notebook):
    labels = {item["name"]: item["cohort"] for item in run_notebook("16").items}
    assert all("synthetic" in label for label in labels.values())
    assert labels["mixtures_plot"].startswith("semi-synthetic")


def test_17_reports_exploratory_effects(run_notebook):
    run = run_notebook("17")
    claims = pd.DataFrame(run.numbers["claims"]).T
    assert len(claims) == 11 - ("K-means beats CNN" in run.not_run)
    assert claims["value"].between(claims["low"], claims["high"]).all()
    # The test sets are balanced, so balanced accuracy is accuracy.
    gain = run_notebook("05").numbers["gain"]
    assert claims["value"]["Selecting patches beats voting"] == pytest.approx(100 * gain)


def test_17_compares_test_set_selection_with_nested_tuning(run_cells):
    study = Study("phantom", replace(PROFILES["smoke"], grid_size=2))
    namespace = run_cells(
        "17", "def evaluate_method(", "def select_best(", "by_setting =", study=study, optimism={}
    )

    def score_model(**settings):
        model = study.model("lsvm", **settings)
        table = study.evaluate(study.features(), model, study.half_splits(), [1]).predictions
        return balanced_accuracy_score(table["label"], table["predicted"])

    scores = [score_model(C=C, n_salient=V) for C in (0.1, 0.03) for V in (3, 10)]
    assert min(scores) < max(scores)
    (added,) = namespace["optimism"].values()
    assert added.effect == pytest.approx(max(scores) - score_model())


def test_17_negative_controls_score_near_chance(run_notebook):
    numbers = run_notebook("17").numbers
    assert numbers["controls"]["Majority class"] == pytest.approx(1 / 5)
    assert numbers["controls"]["Bag size alone"] == pytest.approx(1 / 5, abs=0.1)
    assert numbers["controls"]["Shuffled labels"] < 0.45
    assert numbers["shortcut_count"] == 4


def test_18_approximations_are_bounded_by_optimum(run_notebook):
    numbers = run_notebook("18").numbers
    assert min(numbers["missed"]) > -1e-6 and max(numbers["missed"]) > 0
    attained, optimum = (np.array(numbers["objectives"][name]) for name in ("alternation", "optimum"))
    assert (optimum > 0).all() and (optimum < attained * 1.001).all()
    assert np.isclose(optimum, attained, rtol=1e-3).any()


def test_18_recomputes_published_statistics(run_notebook):
    run = run_notebook("18")
    given = " | ".join(run.read_table("arithmetic")["Its numbers give"])
    for fact in ("18 of 20, interval 68% to 99%", "80.0%", "12%", "7.7 points", "0.93", "36.9%"):
        assert fact in given
    z = norm.isf(0.16 / 2) * np.sqrt((run.numbers["patients_needed"] - np.array([1, 0])) / 40)
    power_below, power_at_required = norm.sf(norm.isf(0.025), loc=z)
    assert power_below < 0.8 <= power_at_required


def test_18_lists_impossible_training_accuracies(run_notebook):
    table = run_notebook("18").read_table("arithmetic_table5")
    pairs = set(zip(table["Training patients"], table["Accuracy (%)"], strict=True))
    assert pairs >= {(20, 91.6), (20, 86.3), (40, 98.5)}
    assert pairs.isdisjoint({(60, 86.7), (60, 78.3), (40, 92.5), (20, 100)})
