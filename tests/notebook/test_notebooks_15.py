import json

import pandas as pd
import pytest

from ovlib.cohorts.manifest import read_manifest
from ovlib.report import runner
from tests.cohort_files import SMOKE, draw_tissue, run_ovlib, write_sheet
from tests.slide_files import write_slide

# Fictitious file names in the Transcanadian format, for synthetic slides.
NAMES = {
    "1_OOU1_EC-SC_.svs": "high_grade",
    "2_OOU2_SC_1000001.svs": "high_grade",
    "3_VOA3_SC-CC_rescan.svs": "clear_cell",
    "4_OOu4_CC.svs": "clear_cell",
    "1_test_OOU5_HG-SC features.svs": "high_grade",
    "2_test_VS6.svs": "clear_cell",
}


TABLE = pd.DataFrame({"case_id": range(1, 7), "slide_id": list(NAMES), "label": list(NAMES.values())})


@pytest.fixture
def download(tmp_path):
    for number, (name, label) in enumerate(NAMES.items()):
        path = tmp_path / "download" / ("test set" if "_test_" in name else "training set") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        description = "Aperio Image Library\nsynthetic|AppMag = 20|MPP = 0.5"
        write_slide(
            path, draw_tissue(640, 512, number, label == "clear_cell"), None, (1,), description=description
        )
    return tmp_path / "download"


@pytest.mark.parametrize("cohort", ["phantom", "ebhi"])
def test_15_saved_model_predicts_held_out_patients(run_notebook, cohort):
    run = run_notebook("15", cohort)
    split, y_pred = run.numbers["split"], run.read_table("own_predictions", dtype={"patient": str})
    assert run.numbers["problems"] == [0, 2] and not set(split["train"]) & set(split["test"])
    assert len(y_pred) == 3 and set(y_pred["patient"]) <= set(split["test"])
    for row in y_pred.to_dict("records"):
        scores = [value for name, value in row.items() if name.startswith("score_")]
        assert row["status"] == "ok" and row[f"score_{row['predicted']}"] == max(scores)
    assert run.numbers["objects"]["tile"] >= 16 and run.numbers["objects"]["annotation"] >= 3


def test_reproduce_names_missing_transcanadian_label_file(download, tmp_path, capsys):
    assert run_ovlib("reproduce", "--cohort", download, "--out", tmp_path / "out") == 2
    assert "ExternalData.csv" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_reproduce_uses_transcanadian_split(download, tmp_path, capsys):
    write_sheet(TABLE, download / "ExternalData.csv")
    options = (*SMOKE, "--only", "01", "--only", "15", "--out", tmp_path / "out")
    assert run_ovlib("reproduce", "--cohort", download, *options) == 0
    stdout = capsys.readouterr().out
    assert stdout.index("A rough estimate") < stdout.index("GB") < stdout.index("[1/2]")
    cohort = read_manifest(download)
    assert cohort.classes == ("HGSC", "CC")
    assert [entry.patient for entry in cohort.entries if entry.split == "test"] == ["5", "6"]
    y_pred = pd.read_csv(tmp_path / "out/download/tables/own_predictions.csv")
    assert sorted(y_pred["label"]) == ["CC", "HGSC"] and set(y_pred["status"]) == {"ok"}


def test_reproduce_accepts_manifest_options(download, tmp_path, monkeypatch):
    monkeypatch.setattr(runner.NotebookScheduler, "run", lambda pool: None)
    labels = write_sheet(TABLE.rename(columns={"label": "subtype"}), tmp_path / "labels.csv")
    options = ("--slides", download, "--label-column", "subtype", "--mpp", 0.25, "--out", tmp_path / "out")
    run_ovlib("reproduce", "--cohort", labels, *SMOKE, *options)
    source = json.loads((tmp_path / "out/run.json").read_text())["cohorts"]["labels"]["source"]
    given, expected = read_manifest(source), read_manifest(labels, download, None, "subtype", 0.25)
    assert (given.entries, given.classes) == (expected.entries, expected.classes)
    assert run_ovlib("reproduce", "--cohort", "phantom", *options) == 2
