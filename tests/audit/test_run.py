import json

import pandas as pd
import pytest

from ovlib.audit import CLAIMS, protocol, run
from ovlib.study import cross_validation


def test_audit_resumes_after_interruption_and_writes_nothing_before(tmp_path, monkeypatch):
    for name in ("CSC", "DN", "CNN"):
        monkeypatch.setitem(protocol.BASELINE_FEATURES, name, "handcrafted")
    monkeypatch.setattr(protocol, "OVARY_TRAINING_SETS", 2)
    monkeypatch.setattr(protocol, "DUCT_TRAINING_SETS", 2)
    monkeypatch.setattr("ovlib.audit.mixtures.TEST_BAGS", 6)
    monkeypatch.setattr("ovlib.audit.mixtures.TRAINING_BAGS", 6)
    designs = [protocol.Design("ducts", 1, 2, positive="DCIS", max_images=7)]
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run, "run_mixtures", lambda *_: exec("raise KeyboardInterrupt"))
        run.run_audit(tmp_path / "out", "smoke", designs)
    assert not (tmp_path / "out").exists()

    monkeypatch.setattr(cross_validation, "fit_classifier", lambda *_: pytest.fail("a fit was repeated"))
    run.run_audit(tmp_path / "out", "smoke", designs)
    assert pd.read_csv(tmp_path / "out" / "claims.csv")["claim"].tolist() == list(CLAIMS)
    assert json.loads((tmp_path / "out" / "provenance.json").read_text())["profile"] == "smoke"
    predictions = pd.read_csv(tmp_path / "out" / "predictions.csv")
    assert (predictions.groupby(["arm", "patient"]).size() == 1).all()
    assert len(pd.read_csv(tmp_path / "out" / "mixtures.csv")) == 2 * 5 * 4


def test_features_of_a_feature_cohort_see_no_audited_patient():
    study, splits = run.open_design(protocol.Design("ducts", 2, 2, feature_cohort="phantom"), "smoke")
    for split in splits:
        assert set(study.labels[split.train + split.test]) == {"UDH", "DCIS"}
        assert set(study.labels[split.feature_patients]).isdisjoint({"UDH", "DCIS"})


def test_all_models_tune_equally_many_candidates():
    from sklearn.model_selection import ParameterGrid

    grids = [
        {k: v for k, v in settings.items() if isinstance(v, list)} for _, settings in protocol.MODELS.values()
    ]
    assert len({len(ParameterGrid(grid)) for grid in grids}) == 1
