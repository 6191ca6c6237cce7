import pandas as pd
import pytest

from ovlib.errors import InputError
from ovlib.notebook.startup import load_two_class_study, start_two_class_notebook
from ovlib.study.catalog import load_cohort


def write_duct_manifest(directory, names):
    entries = load_cohort("ducts", "smoke").entries
    rows = [{"path": e.path, "patient": e.patient, "label": names[e.label == "DCIS"]} for e in entries]
    pd.DataFrame(rows).to_csv(directory / "mine.csv", index=False)
    return str(directory / "mine.csv")


def test_load_two_class_study_ignores_positive_for_built_in_cohorts():
    study = load_two_class_study("phantom", "smoke", 0, positive="tumour")
    assert (study.cohort.name, study.classes, study.cohort.positive) == ("ducts", ("UDH", "DCIS"), "DCIS")


def test_load_two_class_study_uses_carcinoma_vs_rest_for_ebhi(mirror):
    assert load_two_class_study("ebhi", "smoke", 0, positive="tumour").classes == ("rest", "carcinoma")


@pytest.mark.parametrize(
    ("names", "positive", "classes"),
    [
        (("usual", "in situ"), "In Situ", ("usual", "in situ")),
        ("01", "", ("0", "1")),
        ("01", "0", ("1", "0")),
    ],
)
def test_start_two_class_notebook_orders_positive_class_last(tmp_path, names, positive, classes):
    study, results = start_two_class_notebook(
        "10", write_duct_manifest(tmp_path, names), "smoke", 0, "", positive
    )
    assert (study.classes, study.cohort.positive, results.items) == (classes, classes[1], [])


def test_start_two_class_notebook_falls_back_to_ducts_without_positive(tmp_path):
    sheet = write_duct_manifest(tmp_path, ("usual", "in situ"))
    study, results = start_two_class_notebook("10", sheet, "smoke", 0, "")
    assert results.cohort == study.cohort.title == "ducts (synthetic)"
    assert "--positive" in results.items[0]["text"]
    with pytest.raises(InputError, match="no class 'DCIS'"):
        load_two_class_study(sheet, "smoke", 0, "DCIS")
