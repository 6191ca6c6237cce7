"""From held-out predictions to verdicts: each cohort's effect, their fixed-effect mean, and three tests."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import ndtri
from statsmodels.stats.multitest import multipletests

from ovlib import stats
from ovlib.audit.protocol import ALPHA, CLAIMS, Claim

POWER = 0.8
SCORE_COLUMNS = ["method", "baseline", "effect", "standard_error", "low", "high"]


def estimate_claims(predictions: pd.DataFrame, claims: Mapping[str, Claim] = CLAIMS) -> pd.DataFrame:
    """Estimate each claim's effect on each cohort that has its arms.

    Parameters
    ----------
    predictions : DataFrame
        Columns `cohort`, `arm`, `patient`, `repeat`, `fold`, `label`, `predicted` and, for an AUC, `score`.
    claims : mapping of str to Claim, default=CLAIMS

    Returns
    -------
    DataFrame
        Indexed by claim and cohort. In percentage points: the scores of `method` and `baseline`, their
        difference `effect` with its `standard_error` and 95% interval, and the baseline's lead over chance.
    """
    rows = {}
    for cohort, table in predictions.groupby("cohort", sort=False):
        arms = dict(iter(table.groupby("arm")))
        for name, claim in claims.items():
            if arms.keys() >= {*claim.method, *claim.baseline}:
                rows[name, cohort] = _estimate_claim(claim, arms)
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["claim", "cohort"]))
    return table.loc[[name for name in claims if name in table.index]]


def _estimate_claim(claim: Claim, arms: Mapping[str, pd.DataFrame]) -> dict[str, float]:
    example = arms[next(iter(claim.method))]
    classes = sorted(set(example["label"]))

    def estimate_sum(weights: Mapping[str, float], metric: str = claim.metric) -> stats.Estimate:
        # `score` is that of the last class.
        tables = [arms[arm].rename(columns={"score": f"score_{classes[-1]}"}) for arm in weights]
        value, error, dof = stats.estimate_contrast(tables, list(weights.values()), classes, metric)
        return stats.Estimate(100 * value, 100 * error, dof)

    effect = estimate_sum(claim.method | {arm: -weight for arm, weight in claim.baseline.items()})
    baseline = estimate_sum(claim.baseline).value
    chance_metric, chance = (
        ("auc", 50) if claim.metric == "auc" else ("balanced_accuracy", 100 / len(classes))
    )
    skill = estimate_sum(dict.fromkeys(claim.baseline, 1 / len(claim.baseline)), chance_metric)
    _, low, high, _ = effect.to_effect()
    scores = baseline + effect.value, baseline, effect.value, effect.standard_error, low, high
    return dict(zip(SCORE_COLUMNS, scores, strict=True)) | {
        "dof": effect.dof,
        "patients": example["patient"].nunique(),
        **dict(
            zip(
                ["skill", "skill_error", "skill_dof"], skill._replace(value=skill.value - chance), strict=True
            )
        ),
    }


def judge_claims(estimates: pd.DataFrame, claims: Mapping[str, Claim] = CLAIMS) -> pd.DataFrame:
    """Combine each claim's cohorts, and give its verdict.

    Parameters
    ----------
    estimates : DataFrame
        The result of `estimate_claims`.
    claims : mapping of str to Claim, default=CLAIMS

    Returns
    -------
    DataFrame
        One row per claim, as docs/audit.md describes for `claims.csv`.
    """
    names = estimates.index.unique("claim")
    table = pd.DataFrame([_combine_cohorts(claims[name], estimates.loc[name]) for name in names], names)
    families = table.groupby("family")
    for column in ("p_zero", "p_published", "p_equivalence"):
        table[column] = families[column].transform(lambda p: multipletests(p, method="holm")[1])
    table["verdict"] = [_choose_verdict(row) for row in table.itertuples()]
    # The count that would separate the observed effect from zero or from the published one, whichever is
    # farther, at Holm's strictest threshold.
    distance = np.maximum(table["effect"].abs(), table["published"] - table["effect"])
    z = ndtri(1 - ALPHA / 2 / families["family"].transform("size")) + ndtri(POWER)
    required = np.ceil(table["patients"] * (z * table["standard_error"] / distance) ** 2)
    return table.assign(patients_needed=required.where(table["verdict"] == "undecided").astype("Int64"))


def _combine_cohorts(claim: Claim, cohorts: pd.DataFrame) -> dict[str, object]:
    def combine_columns(*columns: str) -> tuple[stats.Estimate, float]:
        return stats.combine_estimates([stats.Estimate(*row) for row in cohorts[list(columns)].to_numpy()])

    effect, heterogeneity = combine_columns("effect", "standard_error", "dof")
    skill, _ = combine_columns("skill", "skill_error", "skill_dof")
    _, low, high, pvalue = effect.to_effect()
    means = np.average(cohorts[["method", "baseline"]], axis=0, weights=1 / cohorts["standard_error"] ** 2)
    return {
        **{field: getattr(claim, field) for field in ("statement", "family", "metric", "published", "bound")},
        "patients": cohorts["patients"].sum(),
        **dict(zip(SCORE_COLUMNS, [*means, effect.value, effect.standard_error, low, high], strict=True)),
        "i_squared": heterogeneity,
        "baseline_beats_chance": skill.to_effect().low > 0,
        "p_zero": pvalue,
        "p_published": min(1, 2 * effect.test_less_than(claim.published)),  # 1 if nothing was published
        "p_equivalence": max(effect.test_less_than(claim.bound), 1 - effect.test_less_than(-claim.bound)),
    }


def _choose_verdict(row: pd.Series) -> str:
    if row.p_equivalence < ALPHA:
        return "no practical difference"
    if row.p_zero < ALPHA and row.effect < 0:
        return "reversed"
    if row.p_published < ALPHA:
        return "smaller than published"
    return "supported" if row.p_zero < ALPHA and row.baseline_beats_chance else "undecided"
