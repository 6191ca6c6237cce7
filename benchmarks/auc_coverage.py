"""Coverage of the 95% intervals of the AUC, on simulated scores: `python benchmarks/auc_coverage.py`."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ovlib import stats
from ovlib.stats.intervals import compute_percentile_interval
from ovlib.stats.summary import PredictionTable

STUDY_COUNT = 200
CLASS_SIZES = [(19, 19, 5), (30, 30, 20, 2), (28, 12, 12, 10, 4), (40, 3), (12, 12), (50, 50)]
# The separation of each class's score, and its standard deviation within that class.
SCENARIOS = {"weak": (0.4, 1), "strong": (2.3, 1), "heteroscedastic": (1.8, 2)}


def simulate_study(sizes: tuple, separation: float, std: float, rng: np.random.Generator) -> pd.DataFrame:
    """Return predictions whose scores are normal, so that each class's true AUC is known."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    is_true = np.eye(len(sizes))[y]
    scores = rng.normal(size=is_true.shape) * (1 + (std - 1) * is_true) + separation * is_true
    if len(sizes) == 2:
        scores[:, 0] = -scores[:, 1]
    table = pd.DataFrame(scores).add_prefix("score_")
    return table.assign(patient=range(len(y)), label=y, predicted=scores.argmax(axis=1))


print("| Patients by class | Scores | Coverage | Mean width | Smallest class's coverage | Bootstrap alone |")
for sizes in CLASS_SIZES:
    for name, (separation, std) in SCENARIOS.items():
        rng, classes, rows = np.random.default_rng(0), list(map(str, range(len(sizes)))), []
        true_auc = ndtr(separation / np.hypot(1, std))
        for _ in range(STUDY_COUNT):
            table = simulate_study(sizes, separation, std, rng)
            rows.append(
                [
                    stats.summarize_predictions(table, classes)["auc_interval"],
                    stats.summarize_classes(table, classes)[["auc_low", "auc_high"]].iloc[-1],
                    compute_percentile_interval(PredictionTable(table, classes).resample_metrics(["auc"], 0)),
                ]
            )
        low, high = np.transpose(rows)
        overall, smallest, bootstrap = ((low <= true_auc) & (true_auc <= high)).mean(axis=1)
        cells = f"{overall:.0%} | {np.mean(high[0] - low[0]):.2f} | {smallest:.0%} | {bootstrap:.0%}"
        print(f"| {', '.join(map(str, sizes))} | {name} | {cells} |", flush=True)
