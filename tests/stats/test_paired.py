import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from benchmarks.null_studies import count_false_positives, simulate_cohort
from ovlib import stats
from ovlib.errors import InputError


@pytest.mark.parametrize("design", ["20 half splits", "2 x 5 folds", "Leave-one-out, 40 cases"])
def test_false_positive_rate_is_at_most_5_percent(design):
    rate, *_ = count_false_positives(design, 240)
    assert rate <= 6.5


def test_paired_effect_detects_stronger_classifier():
    rng = np.random.default_rng(0)
    (strong, _), (weak, _) = (
        simulate_cohort(np.random.default_rng(0), s, (30, 30), 2, 5, 5) for s in (1.5, 0.3)
    )
    result = stats.estimate_paired_effect(strong, weak.sample(frac=1, random_state=rng), [0, 1], "auc")
    assert result.low > 0 and result.pvalue < 0.05
    aucs = [stats.summarize_predictions(table, [0, 1])["auc"] for table in (strong, weak)]
    assert result.effect == pytest.approx(aucs[0] - aucs[1])
    assert stats.estimate_paired_effect(strong, strong, [0, 1]).pvalue == 1
    with pytest.raises(InputError, match="same patients"):
        stats.estimate_paired_effect(strong, weak[1:], [0, 1])


@pytest.mark.parametrize(("sizes", "tolerance"), [((40, 25), 1e-6), ((2400, 1600), 0.1)])
def test_variance_of_auc_difference_is_twice_delongs(sizes, tolerance):
    a, b = simulate_cohort(np.random.default_rng(1), 0.7, sizes, 1, 2, 1)
    a, b = (table.drop(columns="score_0") for table in (a, b))
    estimate = stats.estimate_contrast([a, b], [1, -1], [0, 1], "auc")
    expected = stats.delong_test(a["label"], a["score_1"], b["score_1"]).statistic / np.sqrt(2)
    assert estimate.value / estimate.standard_error == pytest.approx(expected, rel=tolerance)


def test_one_failed_fit_among_three_is_not_significant():
    labels = np.tile(np.arange(200) % 2, 3)
    good = pd.DataFrame(
        {"patient": np.tile(range(200), 3), "repeat": np.repeat(range(3), 200), "label": labels}
    )
    good["predicted"] = labels
    unstable = good.assign(predicted=np.where(good["repeat"] == 0, 0, labels))
    assert stats.estimate_paired_effect(good, unstable, [0, 1]).pvalue > 0.2


def test_combine_estimates_matches_worked_example():
    # Weights 1, 1/4 and 1/4 give a mean of 3 and Cochran's Q = 4 + 1/4 + 49/4 on 2 degrees of freedom.
    mean, i_squared = stats.combine_estimates(
        [stats.Estimate(*row, 1e9) for row in [(1, 1), (4, 2), (10, 2)]]
    )
    assert (mean.value, mean.standard_error, i_squared) == pytest.approx((3, 1.5**-0.5, 14.5 / 16.5))
    assert mean.test_less_than(5) == pytest.approx(norm.cdf(3, 5, 1.5**-0.5))
