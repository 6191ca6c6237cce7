import json
from unittest.mock import Mock

import numpy as np
import pytest

from ovlib import ConvexHullMILSVM
from ovlib.errors import InputError
from ovlib.models.tuning import Tuned
from ovlib.report import forecast
from ovlib.study.catalog import load_cohort
from ovlib.study.study import Study
from tests.cohort_files import (
    SMOKE,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_feature_file,
    write_region,
    write_sheet,
)


@pytest.mark.parametrize(
    "method", [[], ["--dictionary", "mix"], ["--features", "haralick", "--model", "milsvm"]]
)
def test_fitted_model_is_independent_of_test_patients(tmp_path, monkeypatch, method):
    rows = write_cohort(tmp_path, write_region, ".png", 12).assign(split=["train"] * 8 + ["test"] * 4)
    options = (*SMOKE, *method, "--positive", "tumour")

    def train_and_evaluate(name):
        monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / name / "cache"))
        sheet_path = write_sheet(rows, tmp_path / "labels.csv")
        assert run_ovlib("train", sheet_path, *options, "--out", tmp_path / name / "model") == 0
        assert run_ovlib("evaluate", sheet_path, *options, "--out", tmp_path / name) == 0
        return (tmp_path / name / "model").read_bytes(), read_result_table(
            tmp_path / name / "predictions.csv"
        )

    model, before = train_and_evaluate("before")
    write_region(tmp_path / "010.png", 99, True, (230, 150))
    rows.loc[11, "label"] = "benign"
    same_model, after = train_and_evaluate("after")
    assert model == same_model
    assert list(before["score_tumour"] == after["score_tumour"]) == [True, True, False, True]
    assert run_ovlib("predict", tmp_path / "after/model", *rows["path"][8:], "--out", tmp_path / "new") == 0
    assert np.allclose(
        read_result_table(tmp_path / "new/predictions.csv")["score_tumour"], after["score_tumour"]
    )


@pytest.mark.parametrize("write_file, suffix", [(write_region, ".png"), (write_feature_file, ".h5")])
def test_evaluate_scores_at_chance_on_permuted_labels(tmp_path, write_file, suffix):
    rows = write_cohort(tmp_path, write_file, suffix, 60)
    rows["label"] = np.random.default_rng(0).permutation(rows["label"])
    options = (*SMOKE, "--folds", 3, "--repeats", 1, "--out", tmp_path / "out")
    assert run_ovlib("evaluate", write_sheet(rows, tmp_path / "labels.csv"), *options) == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert abs(metrics["balanced_accuracy"] - 0.5) < 3 * 0.5 / np.sqrt(60)


def test_dundar_folds_uses_large_cohort_folds_above_patient_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("ovlib.study.study.MAX_LEAVE_ONE_OUT_PATIENTS", 7)
    rows = write_cohort(tmp_path, write_region, ".png", 8)
    few, many = write_sheet(rows[:7], tmp_path / "few.csv"), write_sheet(rows, tmp_path / "many.csv")
    studies = Study(few, "smoke"), Study(many, "smoke"), Study(many, "paper")
    assert [len(study.dundar_folds()) for study in studies] == [7, 2, 8]


def test_evaluate_output_is_independent_of_worker_count(tmp_path, monkeypatch):
    sheet_path = write_sheet(
        write_cohort(tmp_path, write_region, ".png", 12, size=(224, 224)), tmp_path / "labels.csv"
    )
    for worker_count in "12":
        monkeypatch.setenv("OVLIB_WORKERS", worker_count)
        monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / worker_count))
        assert run_ovlib("evaluate", sheet_path, *SMOKE, "--folds", 2, "--out", tmp_path / worker_count) == 0
    for name in ("predictions.csv", "metrics.json", "files.csv"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_forecast_matches_patch_count_and_feature_bytes(tmp_path):
    sheet_path = write_sheet(
        write_cohort(tmp_path, write_region, ".png", 4, size=(500, 224)), tmp_path / "labels.csv"
    )
    study = Study(sheet_path, "smoke")
    bags = study.bags(study.features("kmeans"), list(study.patients)).values()
    patch_count = sum(len(bag.level) for bag in bags)
    assert f"{patch_count} patches" in forecast.format_cohort_forecast(load_cohort(sheet_path), "smoke")
    expected_bytes = sum(bag.features.nbytes for bag in bags)
    assert forecast.compute_feature_bytes(patch_count, study.profile.n_words) == expected_bytes


def test_tuned_skips_setting_with_constant_scores(monkeypatch):
    y = np.arange(20) % 2
    bags = list(np.random.default_rng(0).normal(size=(20, 3, 2)) + 2 * y[:, None, None])
    monkeypatch.setattr("ovlib.models.tuning._compute_selection_score", Mock(side_effect=[0.9, 0.6]))
    assert not ConvexHullMILSVM(C=1e-4).fit(bags, y).coef_.any()
    tuned = Tuned(ConvexHullMILSVM(), {"C": [1e-4, 1.0]}).fit(bags, y)
    assert tuned.best_params_ == {"C": 1.0} and tuned.score(bags, y) > 0.8


@pytest.mark.parametrize(
    "method",
    [[], ["--faithful"], ["--model", "svm"], ["--model", "milsvm", "--features", "haralick"]],
    ids=" ".join,
)
@pytest.mark.parametrize("seed", range(2))
def test_evaluate_is_invariant_to_row_order_and_names(tmp_path, monkeypatch, method, seed):
    rng = np.random.default_rng(seed)
    rows = write_cohort(tmp_path, write_region, ".png", 36)
    patients = np.arange(36) // 2
    rows = rows.assign(patient=patients, label=patients % 3, split=np.where(patients < 12, "train", "test"))

    def compute_scores(directory, table, patient_names, class_names):
        monkeypatch.setenv("OVLIB_CACHE", str(directory / "cache"))
        table = table.assign(patient=patient_names[table["patient"]], label=class_names[table["label"]])
        assert (
            run_ovlib(
                "evaluate", write_sheet(table, tmp_path / "labels.csv"), *SMOKE, *method, "--out", directory
            )
            == 0
        )
        predictions = (
            read_result_table(directory / "predictions.csv").set_index("patient").loc[patient_names[12:]]
        )
        scores = predictions[[f"score_{name}" for name in class_names]].to_numpy()
        return scores, [list(class_names).index(name) for name in predictions["predicted"]]

    patient_names, class_names = np.array([f"p{index:02}" for index in range(18)]), np.array(list("abc"))
    expected_scores, expected_classes = compute_scores(tmp_path / "first", rows, patient_names, class_names)
    scores, classes = compute_scores(
        tmp_path / "second",
        rows.sample(frac=1, random_state=seed),
        rng.permutation(patient_names),
        np.roll(class_names, seed + 1),
    )
    assert classes == expected_classes and scores == pytest.approx(expected_scores, abs=1e-6)


@pytest.mark.parametrize("missing_split", ["train", "test"])
def test_half_splits_rejects_given_split_with_unreadable_side(tmp_path, missing_split):
    rows = write_cohort(tmp_path, write_region, ".png").assign(split=["train"] * 4 + ["test"] * 4)
    rows.loc[rows["split"] == missing_split, "path"] += ".missing.png"
    with pytest.raises(InputError, match="`test`"):
        Study(write_sheet(rows, tmp_path / "labels.csv"), "smoke").half_splits()
