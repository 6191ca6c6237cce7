import re

from ovlib.report.forecast import compute_feature_bytes, format_cohort_forecast
from ovlib.study.catalog import load_cohort
from ovlib.study.study import Study
from tests.cohort_files import write_cohort, write_region, write_sheet


def test_forecast_matches_patch_count_and_feature_bytes_of_study(tmp_path):
    labels = write_sheet(
        write_cohort(tmp_path, write_region, ".png", 4, size=(500, 224)), tmp_path / "labels.csv"
    )
    study = Study(labels, "smoke")
    bags = study.bags(study.features("kmeans"), list(study.patients)).values()
    patch_count = sum(len(bag.level) for bag in bags)
    message = format_cohort_forecast(load_cohort(labels), "smoke")
    assert re.findall(r"([\d,]+) patches", message) == [f"{patch_count:,}"]
    expected_bytes = sum(bag.features.nbytes for bag in bags)
    assert compute_feature_bytes(patch_count, study.profile.n_words) == expected_bytes
