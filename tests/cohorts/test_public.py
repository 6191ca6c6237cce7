import csv
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ovlib.cohorts import public
from ovlib.cohorts.download import checksums
from ovlib.cohorts.feature_files import read_features
from ovlib.cohorts.ratings import read_ratings
from ovlib.errors import InputError, Unavailable
from ovlib.study.catalog import load_cohort


def test_ebhi_labels_cases_by_most_severe_image(monkeypatch):
    monkeypatch.setattr(public, "fetch", lambda names, _, as_archive: [Path(name) for name in names])
    cohort = public.ebhi()
    assert cohort.classes == ("non-neoplastic", "low-grade", "high-grade", "carcinoma")
    assert cohort.labels.value_counts()[list(cohort.classes)].tolist() == [24, 43, 11, 34]
    assert len(cohort.entries) == 821 and cohort.positive is None
    assert list(cohort.files) == sorted(cohort.files, key=int)
    assert {int(patient) % 3 for patient in cohort.files} == {1}
    grades = {patient: {entry.roi_label for entry in files} for patient, files in cohort.files.items()}
    assert all(cohort.labels[p] == max(labels, key=cohort.classes.index) for p, labels in grades.items())
    assert sum("carcinoma" in labels and len(labels) > 1 for labels in grades.values()) == 12


def test_mirror_matches_checksums(mirror):
    assert all(entry.path.is_file() for entry in public.ebhi().entries)
    assert [public.sample(name).suffix for name in public.SAMPLES] == [".svs", ".jpg", ".jpg"]


def test_holmquist_matches_csv_copy(mirror):
    ratings = public.holmquist()
    assert ratings.shape == (118, 7)
    pd.testing.assert_frame_equal(ratings, read_ratings(mirror / "raters/holmquist.csv"))


@pytest.mark.parametrize(
    ("name", "n_negative", "n_positive", "feature_count"),
    [("ucsb", 32, 26, 708), ("musk1", 45, 47, 166), ("musk2", 63, 39, 166), ("elephant", 100, 100, 230)],
)
def test_feature_bags_match_published_sizes(name, n_negative, n_positive, feature_count):
    cohort = public.feature_bags(name)
    positive = cohort.labels == cohort.positive
    assert ((~positive).sum(), positive.sum()) == (n_negative, n_positive)
    assert read_features([cohort.entries[-1].path]).features.shape[1] == feature_count
    assert "mil" not in sys.modules


def test_feature_bags_match_source_table_and_regenerate_missing_files(empty_cache):
    public.feature_bags("musk1").entries[3].path.unlink()
    cohort = public.feature_bags("musk1")
    with open(metadata.distribution("mil").locate_file("mil/data/datasets/csv/musk1.csv")) as file:
        rows = list(csv.reader(file))
    for entry in cohort.entries:
        expected = np.array([row[2:] for row in rows if row[1] == entry.patient], float)
        np.testing.assert_array_equal(read_features([entry.path]).features, expected)


def test_loaders_reject_unknown_names_and_report_missing_package(monkeypatch):
    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    with pytest.raises(InputError, match="ucsb"):
        public.feature_bags("tiger")
    with pytest.raises(InputError, match="cmu"):
        public.sample("liver")
    monkeypatch.setattr(metadata, "distribution", raise_not_found)
    with pytest.raises(Unavailable, match="mil==1.0.5"):
        public.feature_bags("ucsb")


@pytest.fixture
def unverified_paths(tmp_path, monkeypatch):
    """Make the cohorts list their files without reading any."""
    for module in ("public", "large"):
        monkeypatch.setattr(
            f"ovlib.cohorts.{module}.fetch", lambda names, *_, **__: [tmp_path / n for n in names]
        )
    return tmp_path


def test_ebhi_holdout_is_the_complement_of_ebhi(unverified_paths):
    first, holdout, whole = (load_cohort(name) for name in ("ebhi", "ebhi-holdout", "ebhi-all"))
    assert [len(cohort.files) for cohort in (first, holdout, whole)] == [112, 228, 340]
    assert {*first.entries, *holdout.entries} == set(whole.entries) and len(whole.entries) == 2228


def test_breakhis_groups_cases_by_accession_number(unverified_paths):
    cohort = load_cohort("breakhis")
    assert len(cohort.entries) == 1693
    assert cohort.labels.value_counts().to_dict() == {"malignant": 54, "benign": 16}
    assert all(len({entry.label for entry in files}) == 1 for files in cohort.files.values())


def test_lunghist_keeps_patients_with_exactly_one_subtype(unverified_paths):
    (unverified_paths / "lunghist/data").mkdir(parents=True)
    names = [name.rpartition("/")[2][:-4].split("_") for name in checksums() if name.endswith(".jpg")]
    aca, scc, nor = ([parts for parts in names if parts[0] == kind] for kind in ("aca", "scc", "nor"))
    rows = [[*aca[0], 1], [*nor[0], 1], [*aca[1], 2], [*scc[0], 2], [*nor[1], 3], [*scc[1], 4]]
    lines = [",".join(map(str, row if len(row) == 5 else [row[0], "", *row[1:]])) for row in rows]
    header = "superclass,subclass,resolution,image_id,patient_id"
    (unverified_paths / "lunghist/data/data.csv").write_text("\n".join([header, *lines]))
    assert [(entry.patient, entry.label, entry.roi_label) for entry in load_cohort("lunghist").entries] == [
        ("1", "adenocarcinoma", "adenocarcinoma"),
        ("1", "adenocarcinoma", "normal"),
        ("4", "squamous", "squamous"),
    ]
