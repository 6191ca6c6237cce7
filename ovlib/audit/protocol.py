"""The audit's cohorts, splits, arms and claims. docs/audit.md explains them, and lists any change."""

from typing import Any, NamedTuple

ALPHA = 0.05
SEED = 0
BASELINE_FEATURES = {"H-D": "handcrafted", "CSC": "csc", "DN": "dn", "CNN": "cnn"}
FEATURE_NAMES = (*BASELINE_FEATURES, "MIX", "MULTI", "CSP")


class Design(NamedTuple):
    """How one cohort is split: `repeats` x `n_folds` stratified folds by patient."""

    cohort: str
    repeats: int
    n_folds: int
    positive: str | None = None  # Dundar's positive class. None if neither class is defined by one region
    feature_cohort: str | None = None  # other patients, on whom features are fitted once
    max_images: int | None = None  # per patient, drawn at random


DESIGNS = (
    Design("ebhi-holdout", repeats=4, n_folds=2, positive="carcinoma", feature_cohort="ebhi"),
    Design("breakhis", repeats=1, n_folds=5, positive="malignant", max_images=8),
    Design("lunghist", repeats=1, n_folds=5, max_images=8),
)


class Arm(NamedTuple):
    """One method. Levels 0, 1 and 2 stand for the paper's 4x, 10x and 20x."""

    features: str
    model: str
    levels: tuple[int, ...] = (1,)
    class_ratio: int | None = None  # of a subsample of the training patients


ARMS = {
    **{f"{name} {model}": Arm(name, model) for name in FEATURE_NAMES for model in ("latent", "voting")},
    **{f"{model} 3L": Arm("CSP", model, (0, 1, 2)) for model in ("latent", "treeless", "voting", "pooling")},
    **{f"{model} 2L": Arm("CSP", model, (1, 2)) for model in ("latent", "voting", "milboost")},
    **{f"{model} {n}:1": Arm("CSP", model, (1, 2), n) for model in ("latent", "voting") for n in (1, 2)},
    **{model: Arm("Haralick", model, (0,)) for model in ("hull", "instance")},
}


# By `Arm.model`: a value of `--model`, and its settings. Each tunes four candidates, by 3-fold validation.
_LATENT = "lsvm", {"C": [0.1, 0.03], "n_salient": [10, 3], "step_size": 1.0}
_LINEAR = "svm", {"C": [0.001, 0.003, 0.01, 0.0003]}
_DUNDAR_COSTS = [0.1, 1.0, 10.0, 0.01]
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "latent": _LATENT,
    "treeless": _LATENT,
    "voting": _LINEAR,
    "pooling": ("svm", {"C": [0.01, 0.1, 0.001, 1.0]}),
    "milboost": ("milboost", {"exponent": [20, 2], "n_rounds": [100, 30]}),
    "hull": ("milsvm", {"C": _DUNDAR_COSTS}),
    "instance": ("svm", {"C": _DUNDAR_COSTS, "aggregate": "max", "penalty": "l1"}),
}
MIXTURE_MODELS = ("latent", "hull", "voting", "pooling")


class Claim(NamedTuple):
    """The statement that `method` outscores `baseline`. Each is a weighted sum of the arms' metrics.

    Attributes
    ----------
    statement : str
    method, baseline : dict of str to float
        The weight of each key of `ARMS`.
    published : float
        The same difference in the paper's tables, in percentage points.
    family : {"primary", "secondary", "control"}, default="secondary"
        P-values are corrected within a family.
    metric : str, default="accuracy"
        The paper's.
    bound : float, default=3.0
        A smaller difference, in percentage points, has no practical importance.
    """

    statement: str
    method: dict[str, float]
    baseline: dict[str, float]
    published: float
    family: str = "secondary"
    metric: str = "accuracy"
    bound: float = 3.0


def _average_arms(*names: str) -> dict[str, float]:
    return dict.fromkeys(names, 1 / len(names))


_CSP, _THREE_LEVELS = {"CSP latent": 1.0}, {"latent 3L": 1.0}
CLAIMS = {
    "selection": Claim(
        "Selecting patches beats voting",
        _average_arms(*(f"{name} latent" for name in FEATURE_NAMES)),
        _average_arms(*(f"{name} voting" for name in FEATURE_NAMES)),
        4.4,
        "primary",
    ),
    "context": Claim(
        "The tree beats the same patches without it", _THREE_LEVELS, {"treeless 3L": 1}, 3.8, "primary"
    ),
    "features": Claim(
        "K-means features beat the four other kinds",
        _CSP,
        _average_arms(*(f"{name} latent" for name in BASELINE_FEATURES)),
        23.2,
        "primary",
    ),
    "loss": Claim(
        "The convex-hull loss beats the hinge loss", {"hull": 1}, {"instance": 1}, 3.0, "primary", "auc", 2.0
    ),
    "levels": Claim("Three levels beat one", _THREE_LEVELS, _CSP, 3.8),
    "multi": Claim("CSP beats MULTI", _CSP, {"MULTI latent": 1}, 13.9),
    "mix": Claim("CSP beats MIX", _CSP, {"MIX latent": 1}, 14.2),
    "handcrafted": Claim("K-means beats H-D", _CSP, {"H-D latent": 1}, 32.7),
    "csc": Claim("K-means beats CSC", _CSP, {"CSC latent": 1}, 26.2),
    "dn": Claim("K-means beats DN", _CSP, {"DN latent": 1}, 7.7),
    "cnn": Claim("K-means beats the CNN", _CSP, {"CNN latent": 1}, 26.2),
    "milboost": Claim(
        "The latent SVM beats MILBoost on equal levels", {"latent 2L": 1}, {"milboost 2L": 1}, 10.0
    ),
    "headline_mil": Claim(
        "Three latent levels beat MILBoost on two", _THREE_LEVELS, {"milboost 2L": 1}, 25.0
    ),
    "headline_svm": Claim("Three latent levels beat voting on two", _THREE_LEVELS, {"voting 2L": 1}, 35.0),
    "imbalance": Claim(
        "Selection loses less than voting at 2:1 imbalance",
        {"latent 2:1": 1, "latent 1:1": -1},
        {"voting 2:1": 1, "voting 1:1": -1},
        23.0,
        metric="f1",
    ),
}

# On the phantoms, where the papers' assumptions hold by construction. Each cohort is divided into disjoint
# training sets of the paper's size, and each model is tested on all the other patients.
CONTROL_SEED = 1  # seed 0 served for development
OVARY_TRAINING_SETS, DUCT_TRAINING_SETS = 4, 10
_CONTROL: dict[str, Any] = {"published": float("nan"), "family": "control"}
OVARY_CONTROLS = {
    "voting": Claim("The latent SVM beats voting", _THREE_LEVELS, {"voting 3L": 1}, **_CONTROL),
    "pooling": Claim("The latent SVM beats mean pooling", _THREE_LEVELS, {"pooling 3L": 1}, **_CONTROL),
}
DUCT_CONTROLS = {
    metric: Claim(
        f"The convex-hull SVM beats the SVM in {name}",
        {"hull": 1},
        {"instance": 1},
        metric=metric,
        **_CONTROL,
    )
    for metric, name in {"auc": "AUC", "accuracy": "accuracy"}.items()
}
CONTROLS = OVARY_CONTROLS | DUCT_CONTROLS
