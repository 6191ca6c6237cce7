"""`predict` on labeled sheets, `--bag-by file`, and `agreement --predictions`."""

import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from skimage import data
from sklearn.metrics import cohen_kappa_score

from ovlib.cohorts import read_manifest
from ovlib.errors import InputError
from ovlib.models import AveragedLSVM
from ovlib.study import Split, Study
from tests.cohort_files import (
    SMOKE,
    draw_tissue,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_region,
    write_sheet,
)

TESTS = Path(__file__).parent.parent
SLIDE_LABELS = TESTS / "cases/slide-labels-within-patient/labels.csv"


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("regions"), write_region, ".png", 20)


@pytest.fixture(scope="module")
def model(regions, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    labels = write_sheet(regions[:12], directory / "labels.csv")
    assert run_ovlib("train", labels, *SMOKE, "--out", directory / "m.ovlib") == 0
    return directory / "m.ovlib"


def predict_sheet(model, rows, directory):
    assert (
        run_ovlib("predict", model, write_sheet(rows, directory / "new.csv"), "--out", directory / "out") == 0
    )
    return read_result_table(directory / "out/predictions.csv"), directory / "out"


def test_predict_scores_only_new_patients_and_lists_mistakes_first(model, regions, tmp_path, capsys):
    rows = regions[9:].copy()
    rows.loc[9, "patient"] = "renamed"  # a training file
    rows.loc[10, "path"] = str(shutil.copy(rows.loc[10, "path"], tmp_path / "copy.png"))
    rows.loc[11, ["path", "patient"]] = str(write_region(tmp_path / "other.png", 99, True)), "11"
    rows.loc[[17, 18, 19], "label"] = "BENIGN", "", "sarcoma"  # 017 is a tumour
    table, out = predict_sheet(model, rows, tmp_path)
    expected = ["trained the model"] * 3 + ["scored"] * 6 + ["", "unknown class"]
    assert table["validation"].fillna("").tolist() == expected
    assert "Refused to score 3 patients (trained the model)" in capsys.readouterr().err
    metrics, by_class = json.loads((out / "metrics.json").read_text()), pd.read_csv(out / "classes.csv")
    assert (metrics["patients"], metrics["accuracy"]) == (6, pytest.approx(5 / 6))
    assert by_class["sensitivity"].tolist() == [0.75, 1]
    assert "0.75 (" in (out / "classes.tex").read_text()
    assert all((out / name).read_bytes().startswith(b"%PDF") for name in ("roc.pdf", "confusion.pdf"))
    assert re.findall(r"<option>1 of 11: (\S+) \(mistake", (out / "index.html").read_text()) == ["017"]
    probabilities = table.filter(like="probability_")
    assert probabilities.idxmax(axis=1).tolist() == ("probability_" + table["predicted"]).tolist()


@pytest.mark.parametrize("reason", ["trained the model", "unknown patient"])
def test_predict_writes_no_metrics_if_no_patient_can_be_scored(reason, model, regions, tmp_path):
    rows = regions[:4] if reason == "trained the model" else regions[12:].drop(columns="patient")
    table, out = predict_sheet(model, rows, tmp_path)
    assert set(table["validation"]) == {reason} and not (out / "metrics.json").exists()


def test_predict_accumulates_metrics_and_archives_nothing_when_repeated(model, regions, tmp_path):
    for rows in (regions[12:16], regions[16:], regions[16:]):
        _, out = predict_sheet(model, rows, tmp_path)
    assert json.loads((out / "metrics.json").read_text())["patients"] == 8
    assert (out / "index.html").read_text().count("<img") == 8 and not (out / "earlier").exists()


def test_predict_maps_other_labels_to_rest(regions, tmp_path):
    rows = regions.assign(label=["a", "tumour", "b", "tumour"] * 5)
    options = *SMOKE, "--positive", "tumour", "--hold-out", 0.3, "--out", tmp_path / "m.ovlib"
    assert run_ovlib("train", write_sheet(rows, tmp_path / "labels.csv"), *options) == 0
    table, _ = predict_sheet(tmp_path / "m.ovlib", rows, tmp_path)
    assert table.query("validation == 'scored'")["label"].value_counts().to_dict() == {"rest": 3, "tumour": 3}


def test_predict_flags_photograph(model, regions, tmp_path, capsys):
    cv2.imwrite(tmp_path / "photo.png", data.astronaut()[::4, ::4, ::-1])
    assert (
        run_ovlib("predict", model, tmp_path / "photo.png", *regions["path"][12:], "--out", tmp_path / "out")
        == 0
    )
    is_flagged = read_result_table(tmp_path / "out/predictions.csv")["unfamiliar"]
    assert is_flagged[0] and is_flagged[1:].sum() <= 2
    assert re.search("Unlike the training tissue.*photo.png", capsys.readouterr().err)


def test_index_page_escapes_patient_names(model, regions, tmp_path):
    _, out = predict_sheet(model, regions[12:13].assign(patient="<script>x</script>"), tmp_path)
    assert "<script>x" not in (page := (out / "index.html").read_text()) and "&lt;script&gt;x" in page


def test_older_model_reports_that_it_has_no_calibration(tmp_path, capsys):
    stem = TESTS / "fixtures/models/format2-features-lsvm"
    assert run_ovlib("predict", stem.with_suffix(".ovlib"), stem.with_suffix(".h5"), "--out", tmp_path) == 0
    assert "holds no calibration" in capsys.readouterr().err
    assert read_result_table(tmp_path / "predictions.csv").filter(like="probability").empty


def test_two_labels_of_one_patient_need_bag_by_file(tmp_path, capsys):
    assert run_ovlib("check", SLIDE_LABELS) == 1
    assert "--bag-by file" in capsys.readouterr().out
    for name in ("lsvm", "svm"):
        options = *SMOKE, "--bag-by", "file", "--model", name, "--out", tmp_path / name
        assert run_ovlib("evaluate", SLIDE_LABELS, *options) == 0
    table, sheet = read_result_table(tmp_path / "lsvm/predictions.csv"), pd.read_csv(SLIDE_LABELS)
    assert (
        sorted(table.query("repeat == 0")[["patient", "bag", "label"]].values.tolist())
        == sheet.values.tolist()
    )
    assert table.groupby(["repeat", "patient"])["fold"].nunique().max() == 1
    assert run_ovlib("compare", tmp_path / "lsvm", tmp_path / "svm") == 0


def test_bag_by_file_keeps_patients_together_in_inner_folds(empty_cache, monkeypatch):
    study, fit, sizes = Study(read_manifest(SLIDE_LABELS, bag_by="file"), "smoke"), AveragedLSVM.fit, []
    names = [name for name in study.patients if name < "P05"]  # four patients with one slide of each class

    def record_fit(self, bags, y):
        sizes.append(np.unique_counts(y).counts.tolist())
        return fit(self, bags, y)

    monkeypatch.setattr(AveragedLSVM, "fit", record_fit)
    study.fit(None, study.model(improved=True), names)
    assert sorted(sizes) == [[2, 2], [3, 3], [3, 3], [4, 4]]
    with pytest.raises(InputError, match="patient P01 is in both"):
        study.evaluate(None, study.model(), [Split(names[1:], names[:1])])


def test_lunghist_table_needs_no_conversion(tmp_path):
    rows = [["aca", "bd", "40x", 901, 1], ["nor", "", "20x", 7, 1], ["scc", "pd", "20x", 7, 2]]
    paths = ["aca_bd/aca_bd_40x_901.jpg", "nor/nor_20x_7.jpg", "scc_pd/scc_pd_20x_7.jpg"]
    paths = [write_region(tmp_path / "images" / path, n, False) for n, path in enumerate(paths)]
    table = pd.DataFrame(rows, columns=["superclass", "subclass", "resolution", "image_id", "patient_id"])
    entries = read_manifest(write_sheet(table, tmp_path / "data.csv"), bag_by="file").entries
    assert [entry.path for entry in entries] == paths
    expected = [("1", "aca", 0.25), ("1", "nor", 0.5), ("2", "scc", 0.5)]
    assert [(entry.patient, entry.label, entry.mpp) for entry in entries] == expected


def test_agreement_adds_model_without_changing_raters(tmp_path, capsys):
    grades = np.random.default_rng(0).choice(["Low", "High"], (30, 3))
    ratings = pd.DataFrame({"case": [f"p{n}" for n in range(30)], "A": grades[:, 0], "B": grades[:, 1]})
    predictions = pd.DataFrame(
        {"patient": ratings["case"].str.upper(), "predicted": np.char.lower(grades[:, 2])}
    )
    write_sheet(predictions[::-1], tmp_path / "predictions.csv")
    assert (
        run_ovlib("agreement", write_sheet(ratings, tmp_path / "r.csv"), "--predictions", tmp_path, "--json")
        == 0
    )
    result = json.loads(capsys.readouterr().out)
    expected = [cohen_kappa_score(grades[:, a], grades[:, b]) for a, b in ((0, 1), (0, 2), (1, 2))]
    assert [pair["kappa"] for pair in result["pairs"]] == pytest.approx(expected)
    assert all(pair["low"] < pair["kappa"] < pair["high"] for pair in result["pairs"])
    means = [result["raters"][name]["kappa"] for name in ("A", "model")]
    assert means == pytest.approx([expected[0], np.mean(expected[1:])])


def test_bag_by_file_takes_no_recurring_directory_for_a_patient(tmp_path):
    for index, name in enumerate(["normal/g1", "normal/g2", "tumor/g1", "tumor/g2", "tumor/g3"]):
        (tmp_path / name).mkdir(parents=True)
        cv2.imwrite(tmp_path / name / f"{index}.png", draw_tissue(128, 128, index, False))
    cohort = read_manifest(tmp_path, bag_by="file")
    assert not cohort.has_patient_ids
    (pattern,) = re.findall(r"recur in several classes \(g1, g2\).*?'(.*?)'", " ".join(cohort.notes))
    cohort = read_manifest(tmp_path, bag_by="file", patient_pattern=pattern)
    assert [entry.patient for entry in cohort.entries] == ["g1", "g2", "g1", "g2", "g3"]
