"""The frozen defaults beside their baselines: `python benchmarks/accuracy.py`. See docs/results.md.

`ebhi-holdout` has the folds of `ovlib evaluate`. The cohorts that chose the defaults keep their own folds.
"""

from collections.abc import Callable
from copy import copy

import cv2
import numpy as np
import pandas as pd
from defaults import DESIGNS, make_splits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ovlib import stats
from ovlib.audit.run import open_design
from ovlib.notebook import encode_with_last_layer, make_contenders
from ovlib.plots.tables import format_metric
from ovlib.study import Split, Study

ELSEWHERE = "DINOv2's last layer, attention MIL at its defaults"
TUNED, DEFAULT = "DINOv2, attention MIL, tuned", "DINOv2, our default"


def evaluate_mean_color(study: Study, folds: list[Split]) -> pd.DataFrame:
    means = {n: [cv2.imread(str(e.path)).mean((0, 1)) for e in p.entries] for n, p in study.patients.items()}
    x, tables = pd.DataFrame({name: np.mean(colors, axis=0) for name, colors in means.items()}).T, []
    for split in folds:
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        predicted = model.fit(x.loc[split.train], study.labels[split.train]).predict(x.loc[split.test])
        table = study.labels[split.test].reset_index()
        tables.append(table.assign(repeat=split.repeat, fold=split.fold, predicted=predicted))
    return pd.concat(tables)


def evaluate_kmeans(study: Study, folds: list[Split]) -> dict[str, pd.DataFrame]:
    earlier_features = study.features(
        improved=True, dictionary="csp", invariant=False, stride=1, normalise=True
    )
    methods = {
        "K-means, latent SVM, as in the paper": (study.features(), study.model()),
        "K-means, the default of 0.2.0": (
            earlier_features,
            study.model(improved=True, n_salient=(1, 3, 10)),
        ),
        "K-means, our default": (study.features(improved=True), study.model(improved=True)),
    }
    return {name: study.evaluate(*method, folds).predictions for name, method in methods.items()}


def evaluate_dinov2(study: Study, folds: list[Split]) -> dict[str, pd.DataFrame]:
    features = study.features("dinov2", improved=True)
    bags, last_layer = encode_with_last_layer(study, features, study.levels)

    def evaluate_model(model: object, convert: Callable = copy, bags: dict = bags) -> pd.DataFrame:
        converted = {name: convert(bag) for name, bag in bags.items()}
        return study.evaluate(lambda _: converted, model, folds).predictions

    return {
        ELSEWHERE: evaluate_model(
            study.model("attention"), lambda b: b.select_levels([study.middle_level]), last_layer
        ),
        TUNED: evaluate_model(*make_contenders(study, features)["Attention MIL"]),
        DEFAULT: evaluate_model(study.model(improved=True)),
    }


def print_results(study: Study, predictions: dict[str, pd.DataFrame]) -> list[float]:
    """Print each method's row, and return the balanced error rates of the DINOv2 methods."""
    print(f"\n| {study.cohort.name} | Balanced accuracy | Our default on those features, minus this |")
    errors = {}
    for name, table in predictions.items():
        metrics = stats.summarize_predictions(table, study.classes)
        errors[name] = 1 - metrics["balanced_accuracy"]
        default = predictions[DEFAULT if "DINOv2" in name else "K-means, our default"]
        effect = stats.estimate_paired_effect(default, table, study.classes)
        gain = "" if default is table else "{:+.2f} ({:+.2f} to {:+.2f})".format(*effect)
        print(
            f"| {name} | {format_metric(metrics, 'balanced_accuracy', percent=False)} | {gain} |", flush=True
        )
    return [errors[name] for name in (ELSEWHERE, TUNED, DEFAULT)]


if __name__ == "__main__":
    study = Study("ebhi-holdout")
    folds = study.folds(5, repeats=2)
    results = {"Mean colour": evaluate_mean_color(study, folds), **evaluate_kmeans(study, folds)}
    errors = {"ebhi-holdout": print_results(study, results | evaluate_dinov2(study, folds))}
    for design in DESIGNS:
        study, _ = open_design(design, "quick")
        errors[design.cohort] = print_results(study, evaluate_dinov2(study, make_splits(study)))
    table = pd.DataFrame(errors, [ELSEWHERE, TUNED, DEFAULT])
    print("\nBalanced error rates", table.assign(mean=table.mean(axis=1)).round(3).to_string(), sep="\n")
