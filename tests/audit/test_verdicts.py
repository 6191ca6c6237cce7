import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from ovlib import audit
from ovlib.audit import mixtures, protocol
from ovlib.notebook import load_published_table


def judge_effects(*effects, error=1.0, skill=20.0, published=10.0):
    """Return the table of claims of one family, each with one cohort."""
    claims = {str(n): audit.Claim("", {}, {}, published) for n in range(len(effects))}
    columns = {
        "method": 60,
        "baseline": 50,
        "effect": effects,
        "standard_error": error,
        "dof": 1e6,
        "patients": 100,
    }
    index = pd.MultiIndex.from_product([claims, ["cohort"]], names=["claim", "cohort"])
    estimates = pd.DataFrame(columns | {"skill": skill, "skill_error": 5, "skill_dof": 1e6}, index)
    return audit.judge_claims(estimates, claims)


@pytest.mark.parametrize(
    ("effect", "error", "verdict"),
    [
        (9, 1, "supported"),
        (15, 1, "supported"),
        (6, 1, "smaller than published"),
        (0, 3, "smaller than published"),
        (0.5, 1, "no practical difference"),
        (-1.5, 0.5, "no practical difference"),
        (-5, 2, "reversed"),
        (5, 4, "undecided"),
    ],
)
def test_verdict_follows_the_documented_rules(effect, error, verdict):
    assert judge_effects(effect, error=error)["verdict"].item() == verdict


def test_baseline_at_chance_supports_no_claim():
    assert judge_effects(10, skill=4)["verdict"].item() == "undecided"


def test_verdicts_apply_holm_correction():
    assert judge_effects(8.8, error=4)["verdict"].item() == "supported"
    assert judge_effects(8.8, 5, 5, error=4)["verdict"].tolist() == ["undecided"] * 3


@pytest.mark.parametrize(("effect", "distance"), [(3, 7), (8, 8)])
def test_undecided_claim_states_patient_count_with_80_percent_power(effect, distance):
    count = judge_effects(effect, error=6)["patients_needed"].item()
    power_below, power = norm.sf(
        norm.isf(0.025), loc=distance / (6 * np.sqrt(100 / np.array([count - 1, count])))
    )
    assert power_below < 0.8 <= power


def test_published_effects_equal_the_papers_tables():
    table3, table4, table5 = (load_published_table(f"bentaieb_table{n}") for n in (3, 4, 5))
    at_60, f1 = (
        table5.query("training_patients == 60")["test"],
        100 * load_published_table("bentaieb_imbalance"),
    )
    auc = 100 * load_published_table("dundar_auc")["auc"]
    rows = {"latent": "Latent SVM", "voting": "Linear SVM"}
    scores = {f"{name} {model}": table3.loc[row, name] for name in table3 for model, row in rows.items()}
    scores |= {f"{model} {n}:1": f1.loc[n, row] for n in (1, 2) for model, row in rows.items()}
    scores |= {"latent 2L": at_60["2 levels"], "milboost 2L": at_60["MIL"], "voting 2L": at_60["SVM"]}
    scores |= {"hull": auc["MILSVM"], "instance": auc["SVM"], "treeless 3L": table4.loc[1, "CSP"]}
    for name, claim in audit.CLAIMS.items():
        scores["latent 3L"] = at_60["3 levels"] if name.startswith("headline") else table4.loc[3, "CSP"]
        method, baseline = (
            sum(w * scores[arm] for arm, w in side.items()) for side in (claim.method, claim.baseline)
        )
        assert claim.published == pytest.approx(method - baseline, abs=0.05), name


def test_recorded_claims_follow_from_recorded_predictions():
    predictions = audit.load_reference("predictions")
    estimates = audit.estimate_claims(predictions)
    expected = audit.load_reference("claims").set_index("claim")
    actual = audit.judge_claims(estimates)
    assert actual["verdict"].to_dict() == expected["verdict"].to_dict()
    np.testing.assert_allclose(
        actual[["effect", "low", "high"]], expected[["effect", "low", "high"]], atol=1e-3
    )
    hull = predictions.query("cohort == 'breakhis' and arm == 'hull'").groupby("repeat")
    aucs = [roc_auc_score(rows["label"] == "malignant", rows["score"]) for _, rows in hull]
    assert estimates.loc[("loss", "breakhis"), "method"] == pytest.approx(100 * np.mean(aucs))


def test_recorded_predictions_test_every_patient_once_per_repeat():
    predictions = audit.load_reference("predictions")
    for design, patient_count in zip(protocol.DESIGNS, (228, 70, 38), strict=True):
        counts = predictions[predictions["cohort"] == design.cohort].groupby(["patient", "arm"]).size()
        assert len(counts.index.unique("patient")) == patient_count
        assert (counts == design.repeats).all()


def test_recorded_positive_controls_show_gains_in_accuracy():
    estimates = audit.estimate_claims(audit.load_reference("controls"), audit.CONTROLS)
    assert len(estimates) == len(audit.CONTROLS)
    assert (estimates.loc[["voting", "accuracy"], "low"] > 0).all()


@pytest.mark.parametrize("count", mixtures.LESION_COUNTS)
def test_semi_synthetic_bags_have_the_stated_lesion_count(count):
    lesions, backgrounds = ([np.full((n, 1), sign * n) for n in (1, 3, 7, 12)] for sign in (1, -1))
    bags, is_lesion = mixtures.draw_bags(lesions, backgrounds, count, 6, np.random.default_rng(0))
    np.testing.assert_array_equal(np.array(bags)[..., 0] > 0, is_lesion)
    assert is_lesion.sum(axis=1).tolist() == [0, count] * 3
