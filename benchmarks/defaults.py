"""Choose the commands' defaults on three cohorts: `python benchmarks/defaults.py`. See docs/defaults.md.

The candidates and the rule were committed before any was run. `ebhi-holdout` has no part in the choice.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from ovlib import stats
from ovlib.audit.protocol import Design
from ovlib.audit.run import open_design
from ovlib.baselines import TransformerFeatures
from ovlib.features import MergedKMeansFeatures
from ovlib.models import AveragedLSVM, Bag, PooledRidge, Tuned
from ovlib.study import Split, Study, make_folds

DESIGNS = [Design("ebhi", 1, 2), *(Design(name, 1, 2, max_images=4) for name in ("breakhis", "lunghist"))]
BLOCKS = (4, 6, 8)

# Each stage lists its candidates from the simplest or cheapest. The first that is within one paired standard
# error of the best is chosen. The criterion is the balanced accuracy, averaged over the cohorts.
TRANSFORMER_CANDIDATES = {  # blocks, max_root_px
    "Block 8": ((8,), None),
    "Blocks 4, 8": ((4, 8), None),
    "Blocks 4, 6, 8": (BLOCKS, None),
    "Last layer (0.2.0)": (None, None),
    "Block 8, own resolution": ((8,), 896),
    "Blocks 4, 8, own resolution": ((4, 8), 896),
    "Blocks 4, 6, 8, own resolution": (BLOCKS, 896),
}
KMEANS_CANDIDATES = {  # all average over eight orientations
    "MULTI, stain normalized": MergedKMeansFeatures("multi", stride=3, invariant=True, normalise=True),
    "CSP": MergedKMeansFeatures(stride=3, invariant=True),
    "CSP, stain normalized": MergedKMeansFeatures(stride=3, invariant=True, normalise=True),
    "The same at stride 2": MergedKMeansFeatures(stride=2, invariant=True, normalise=True),
}
MODEL_CANDIDATES = {  # compared on both chosen features together
    "Latent SVM, V = 3": AveragedLSVM(n_salient=(3,)),
    "V = 3, with mean pooling": AveragedLSVM(n_salient=(3,), pooled=0.5),
    "V = 1, 3 and 10": AveragedLSVM(),
    "V = 1, 3 and 10, with mean pooling (0.2.0)": AveragedLSVM(pooled=0.5),
}
# Reported, but not eligible: the first depends on the orientation, and the second cannot locate a lesion.
KMEANS_REFERENCE = {
    "One orientation, stride 1, stain normalized (0.2.0)": MergedKMeansFeatures(normalise=True)
}
MODEL_REFERENCE = {"Mean pooling alone": PooledRidge()}

type Results = list[list[pd.DataFrame]]  # predictions by cohort, then by feature type


def make_splits(study: Study) -> list[Split]:
    """Return 2 x 4 folds. Each tests half of one half, with dictionaries fitted on the other half."""
    splits = []
    for half in make_folds(study.labels, 2):
        for quarter in make_folds(study.labels[half.test], 2, repeats=2, seed=1):
            train, fold = sorted(half.train + quarter.train), 2 * half.fold + quarter.fold
            splits.append(Split(train, quarter.test, quarter.repeat, fold, feature_train=half.train))
    return splits


def load_transformer_bags(study: Study, blocks: tuple | None, max_root_px: int | None) -> Callable:
    """Return a function from a split to its bags. Subsets of `BLOCKS` share one forward pass."""
    if study.geometry.region_root_px <= TransformerFeatures.size:
        max_root_px = None  # the roots are at their own resolution already
    bags = study.bags(
        TransformerFeatures(blocks=BLOCKS if blocks else (-1,), max_root_px=max_root_px), study.patients
    )

    def select_blocks(bag: Bag) -> Bag:
        parts = dict(zip(BLOCKS, np.hsplit(bag.features, len(BLOCKS)), strict=True))
        return bag.replace_features(np.hstack([parts[block] for block in blocks]))

    bags = {name: select_blocks(bag) for name, bag in bags.items()} if blocks else bags
    return lambda split: bags


def evaluate_candidate(model: object, *feature_makers: Callable) -> Results:
    return [
        [study.evaluate(make(study), Tuned(model), make_splits(study)).predictions for make in feature_makers]
        for study in studies
    ]


def estimate_difference(a: Results, b: Results) -> stats.Estimate:
    """Return a minus b, with equal weights for the cohorts and for the feature types."""
    estimates = [
        stats.estimate_contrast(first + second, np.repeat([1, -1], len(first)) / len(first), study.classes)
        for first, second, study in zip(a, b, studies, strict=True)
    ]
    values, errors, dofs = np.array(estimates).T
    dof = np.sum(errors**2) ** 2 / np.sum(errors**4 / dofs)
    return stats.Estimate(values.mean(), np.linalg.norm(errors) / len(errors), dof)


def choose_candidate(evaluate: Callable[[object], Results], candidates: dict, references: dict) -> object:
    """Print one stage's table, and return the chosen candidate."""
    results = {name: evaluate(candidate) for name, candidate in (candidates | references).items()}
    scores = {
        name: [
            stats.estimate_contrast(tables, [1 / len(tables)] * len(tables), study.classes).value
            for tables, study in zip(result, studies, strict=True)
        ]
        for name, result in results.items()
    }
    best = max(candidates, key=lambda name: np.mean(scores[name]))
    differences = {name: estimate_difference(result, results[best]) for name, result in results.items()}
    chosen = next(name for name in candidates if -differences[name].value <= differences[name].standard_error)
    for name, values in scores.items():
        effect = "{:+.3f} ({:+.3f} to {:+.3f})".format(*differences[name].to_effect())
        cells = [f"**{name}**" if name == chosen else name, *(f"{v:.3f}" for v in (*values, np.mean(values)))]
        print("|", " | ".join(cells), "|", "" if name == best else effect, "|", flush=True)
    print(flush=True)
    return candidates[chosen]


def make_transformer_loader(candidate: tuple) -> Callable:
    return partial(load_transformer_bags, blocks=candidate[0], max_root_px=candidate[1])


if __name__ == "__main__":
    studies = [open_design(design, "quick")[0] for design in DESIGNS]
    ensemble = AveragedLSVM(pooled=0.5)
    transformer = choose_candidate(
        lambda candidate: evaluate_candidate(ensemble, make_transformer_loader(candidate)),
        TRANSFORMER_CANDIDATES,
        {},
    )
    kmeans = choose_candidate(
        lambda features: evaluate_candidate(ensemble, lambda _: features), KMEANS_CANDIDATES, KMEANS_REFERENCE
    )
    choose_candidate(
        lambda model: evaluate_candidate(model, make_transformer_loader(transformer), lambda _: kmeans),
        MODEL_CANDIDATES,
        MODEL_REFERENCE,
    )
