"""Notebooks 08 to 12."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from skimage.feature import graycomatrix
from sklearn.dummy import DummyClassifier
from sklearn.metrics import cohen_kappa_score, roc_auc_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from ovlib.notebook.published import load_published_table
from ovlib.study.catalog import load_cohort

CLASSIFIERS = ["MILSVM", "MILRVM", "MILFLD", "RVM", "SVM"]


def list_figures(run):
    return {path.stem for path in run.directory.glob("figures/*.png")}


def test_08_kappas_match_sklearn(run_notebook):
    run = run_notebook("08")
    assert run.numbers["toy_kappa"] == pytest.approx(
        cohen_kappa_score(list("BBBBBBBMMM"), list("BBBBBBMMMB"))
    )
    rounds = pd.DataFrame(run.numbers["predictions"]).groupby("repeat")
    kappas = [cohen_kappa_score(rows["label"], rows["predicted"]) for _, rows in rounds]
    assert run.numbers["kappa"] == pytest.approx(np.mean(kappas))
    raters = pd.DataFrame(run.numbers["raters"])
    for name, kappa in run.numbers["simulated"].items():
        others = raters.columns.difference([name, "Model"])
        assert kappa == pytest.approx(np.mean([cohen_kappa_score(raters[name], raters[o]) for o in others]))
    table = run.read_table("bentaieb_table6")
    assert (
        table["Published, with clinicians"].tolist()
        == load_published_table("bentaieb_table6")["kappa"].tolist()
    )
    assert table["cohort"].str.contains("simulated").all()


def test_08_reproduces_holmquist_kappas(run_notebook, mirror):
    kappas = run_notebook("08").read_table("bentaieb_table6_group", index_col=0).iloc[:, 0]
    assert kappas[["Fleiss", "Mean Cohen"]].str[:4].tolist() == ["0.35", "0.37"]


def test_08_adds_model_to_user_ratings(run_notebook, tmp_path):
    baseline = run_notebook("08")
    y_pred = pd.Series(baseline.numbers["raters"]["Model"]).str.lower()
    table = pd.DataFrame({"Ann": y_pred, "Bo": y_pred, "Cy": y_pred.iloc[1:]})
    table.loc["a stranger"] = ["cc", "en", "mc"]
    table.iloc[::-1].to_csv(tmp_path / "ours.csv", index_label="case")
    run = run_notebook("08", ratings=str(tmp_path / "ours.csv"))
    joined = run.read_table("bentaieb_table6_own_model", index_col=0)["Kappa (95% interval)"]
    assert joined.index.tolist() == ["Ann", "Bo", "Cy", "Model"] and joined.str.startswith("1.00").all()
    assert not run.read_table("bentaieb_table6_own")["Kappa (95% interval)"].str.startswith("1.00").any()


@pytest.mark.parametrize("cohort", ["phantom", "ebhi"])
def test_09_plots_every_class_and_misclassifications(run_notebook, cohort):
    run = run_notebook("09", cohort)
    numbers = run.numbers
    assert {"bentaieb_figure5", "bentaieb_figure6"} <= list_figures(run)
    assert set(numbers["shown"]) == set(numbers["tested"])
    assert (numbers["shown"] != numbers["y_pred"]) == (numbers["error_count"] > 0)
    top = np.array(numbers["top_words"])
    assert top.shape == (len(set(numbers["tested"])), 3, 5) and top.max() < numbers["n_words"] == 20
    predicted, true = numbers["saliency"].values()
    assert predicted["patients"] >= 2 and predicted["random"] == true["random"]
    assert 0 < predicted["random"] < 1
    assert (
        predicted["gain_interval"][0]
        <= predicted["chosen"] - predicted["random"]
        <= predicted["gain_interval"][1]
    )


def test_10_reference_features_match_library(run_notebook):
    run = run_notebook("10")
    toy = np.array([[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]], np.uint8)
    counts = graycomatrix(toy, [1], np.arange(4) * np.pi / 4, 4, symmetric=True).sum(axis=(2, 3))
    assert run.numbers["counts"] == counts.tolist()
    assert "dundar_figure1" in list_figures(run) and not run.not_run


def test_11_convex_combinations_approach_max_instance_score(run_cells):
    hull = SimpleNamespace(coef_=np.array([[2.0, -1.0]]), intercept_=[5.0])
    toy = np.array([np.zeros((3, 2)), [[1, 0], [0, 1], [2, 1]]])  # the second bag scores 2, -1 and 3
    namespace = run_cells("11", "mixtures =", hull=hull, toy=toy, rng=np.random.default_rng(0))
    assert 2.95 < (namespace["mixtures"] @ hull.coef_[0]).max() < 3


def test_11_alternation_descends_and_defaults_collapse_less(run_notebook):
    run = run_notebook("11")
    numbers = run.numbers
    assert len(numbers["path"]) > 2 and (np.diff(numbers["path"]) < 0).all()
    inherited, hull = run.read_table("hull_toy")["AUC"]
    assert hull > inherited
    collapses = run.read_table("hull_collapse", index_col=0).filter(like="C =")
    assert (collapses["C = 0.01"] == 5).all() and (collapses.iloc[2] <= collapses.iloc[1]).all()
    ducts = pd.DataFrame(load_cohort("ducts", "smoke").entries).query("label == 'DCIS'")
    shares = (ducts["roi_label"] == "DCIS").groupby(ducts["patient"]).mean()
    assert numbers["witnesses"]["random"] == pytest.approx(shares.mean())


@pytest.mark.parametrize(("cohort", "folds"), [("phantom", 12), ("musk1", 2)])
def test_12_compares_five_classifiers(run_notebook, cohort, folds):
    run = run_notebook("12", cohort)
    numbers, table = run.numbers, run.read_table("dundar_auc", index_col=0)
    assert table.index.tolist() == CLASSIFIERS and numbers["folds"] == folds
    for name, text in table["AUC (95% interval)"].items():
        assert float(text[:4]) == pytest.approx(
            roc_auc_score(numbers["y_true"], numbers["scores"][name]), abs=0.0051
        )
    assert table["Published AUC"].tolist() == ["0.97", *["not given"] * 3, "0.94"]
    assert 0.03 < numbers["null_share"] < 0.25
    assert "dundar_figure2" in list_figures(run)


def test_12_non_nested_auc_equals_best_fixed_c(run_cells):
    y_true = pd.Series([False, False, True, True])
    scores_by_c = {1: [0, 2, 1, 3], 10: [0, 1, 2, 3], 100: [3, 2, 1, 0]}  # AUCs of 0.75, 1 and 0
    study = SimpleNamespace(model=lambda name, C: C, evaluate=lambda features, C, splits: scores_by_c[C])
    variables = {"models": {"MILSVM": SimpleNamespace(grid={"C": [1, 10, 100]})}, "areas": {"MILSVM": 0.6}}
    variables |= {
        "study": study,
        "features": None,
        "splits": None,
        "y_true": y_true,
        "get_held_out_scores": np.array,
    }
    namespace = run_cells("12", "fixed_aucs = pd.Series", "dundar_auc_tuning", **variables)
    assert namespace["table"].tolist() == [0.75, 1, 0, 1, 0.6]


def test_12_prior_scores_match_dummy_classifier(run_cells):
    y_true = np.arange(7) < 3
    expected = cross_val_predict(
        DummyClassifier(), np.zeros((7, 1)), y_true, cv=LeaveOneOut(), method="predict_proba"
    )
    namespace = run_cells("12", "prior_auc =", y_true=y_true)
    assert namespace["share_among_others"] == pytest.approx(expected[:, 1])
    assert namespace["prior_auc"] == roc_auc_score(y_true, expected[:, 1])


def test_12_table_includes_published_accuracy(run_notebook):
    run = run_notebook("12", "musk1")
    combined = run.read_table("dundar_auc_published_accuracy", index_col=0)["Accuracy, percent"]
    actual = run.read_table("dundar_auc_accuracy", index_col=0)["Accuracy (95% interval)"]
    assert combined.to_dict() == {**actual, "MI-SVM (kernel)": "77.9", "Attention MIL": "89.2"}
