from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ovlib.cohorts.cohort import Entry
from ovlib.errors import Unavailable
from ovlib.notebook.localization import compare_with_chance, compute_target_shares


def test_compute_target_shares_compares_roi_label_with_patient_label():
    entries = [
        Entry(Path("x"), "p", "DCIS", "roi", roi_label=roi_label) for roi_label in ("UDH", "DCIS", None)
    ]
    target = compute_target_shares(entries, pd.DataFrame({"file": [1, 0, 1, 2]}))
    np.testing.assert_array_equal(target, [1, 0, 1, np.nan])


def test_compare_with_chance_weights_informative_patients_equally():
    targets = [[1, 0], [0] * 9 + [1], [1, 1], [1, 0, np.nan]]
    score = compare_with_chance([(np.array(t), np.arange(len(t)) == 0) for t in targets])
    assert [score[key] for key in ("patients", "chosen", "random", "gain")] == pytest.approx(
        [2, 0.5, 0.3, 0.2]
    )
    assert score["gain_interval"] == pytest.approx([-0.1, 0.5])
    with pytest.raises(Unavailable, match="two test patients"):
        compare_with_chance([])
