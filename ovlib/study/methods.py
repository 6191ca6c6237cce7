"""Feature extractors and classifiers by command-line name, at a profile's sizes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ovlib import baselines
from ovlib.errors import InputError
from ovlib.features import HaralickFeatures, KMeansFeatures, MergedKMeansFeatures, PatchFeatures
from ovlib.models import AveragedLSVM, ContextLSVM, ConvexHullMILSVM
from ovlib.models.tuning import Tuned, clone_with_parameters
from ovlib.study.profiles import Profile

DINOV2_REPOSITORY = "facebook/dinov2-small"


@dataclass(frozen=True)
class Method:
    """An estimator's constructor, its hyperparameter grid, and the settings that replace its defaults.

    A profile takes the first `grid_size` values of each hyperparameter, so the likeliest come first.
    A baseline's constructor is a lambda, which defers the import of its module.
    """

    construct: Callable[[], Any]
    grid: dict[str, list] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)


# The methods as the papers define them, which `--faithful` selects.
FEATURES = {
    "kmeans": Method(KMeansFeatures),
    "haralick": Method(HaralickFeatures),
    "handcrafted": Method(lambda: baselines.HandcraftedFeatures()),
    "csc": Method(lambda: baselines.SparseCodingFeatures()),
    "dn": Method(lambda: baselines.DeconvolutionFeatures()),
    "cnn": Method(lambda: baselines.FineTunedCNN()),
    "dinov2": Method(lambda: baselines.TransformerFeatures()),
}
MODELS = {
    "lsvm": Method(
        ContextLSVM,
        {"C": [0.1, 0.03, 1.0], "n_salient": [3, 10, 1]},
        {"inference": "sequential", "step_size": 0.5},
    ),
    "milsvm": Method(ConvexHullMILSVM, {"C": [1.0, 10.0, 0.1]}),
    "milfld": Method(lambda: baselines.MILFLD(), {"ridge": [1.0, 0.1, 10.0]}),
    "milrvm": Method(lambda: baselines.MILRVM()),
    "rvm": Method(lambda: baselines.RVM()),
    "svm": Method(lambda: baselines.VotingSVM(), {"C": [0.001, 0.01, 0.0001]}),
    "milboost": Method(lambda: baselines.MILBoost()),
    "attention": Method(lambda: baselines.AttentionMIL()),
    "transformer": Method(lambda: baselines.TransformerMIL()),
}
# The commands' defaults, which `improved=True` selects. docs/defaults.md describes how they were chosen.
IMPROVED_METHODS = {
    "kmeans": Method(
        MergedKMeansFeatures, settings={"dictionary": "multi", "normalise": True, "invariant": True}
    ),
    "dinov2": Method(lambda: baselines.TransformerFeatures(), settings={"blocks": (8,)}),
    "lsvm": Method(AveragedLSVM, settings={"n_salient": (3,), "pooled": 0.5}),
}


def make_features(
    name: str, profile: Profile, seed: int = 0, improved: bool = False, **settings: Any
) -> PatchFeatures:
    """Return one of `FEATURES`, or a Hugging Face vision encoder given its `owner/name` or directory."""
    if name not in FEATURES:
        if "/" not in name and not Path(name).is_dir():
            raise InputError(
                f"features must be one of {', '.join(FEATURES)}, or an encoder's owner/name or directory, "
                f"got {name!r}"
            )
        name, settings["model"] = "dinov2", str(Path(name).resolve()) if Path(name).is_dir() else name
        improved = improved and settings["model"] == DINOV2_REPOSITORY  # the block was chosen for it alone
    method = (FEATURES | IMPROVED_METHODS if improved else FEATURES)[name]
    sizes = {"n_words": profile.n_words, "n_descriptors": profile.n_descriptors} if name == "kmeans" else {}
    settings = sizes | profile.sizes.get(name, {}) | method.settings | settings
    return _build_estimator(method, settings, random_state=seed)


def make_model(
    name: str,
    profile: Profile,
    positive: str | None = None,
    seed: int = 0,
    improved: bool = False,
    **settings: Any,
) -> Tuned:
    """Return one of `MODELS` inside `Tuned`. A setting is tuned if it is a list, and otherwise fixed."""
    if name not in MODELS:
        raise InputError(f"model must be one of {', '.join(MODELS)}, got {name!r}")
    method = (MODELS | IMPROVED_METHODS if improved else MODELS)[name]
    settings = method.settings | settings
    grid = {key: values[: profile.grid_size] for key, values in method.grid.items() if key not in settings}
    grid |= {key: value for key, value in settings.items() if isinstance(value, list)}
    fixed = profile.sizes.get(name, {}) | {key: value for key, value in settings.items() if key not in grid}
    model = _build_estimator(method, fixed, random_state=seed, positive=positive)
    return Tuned(model, grid, profile.inner_folds, seed)


def _build_estimator(method: Method, settings: dict[str, Any], **optional_settings: Any) -> Any:
    """Return the estimator with `settings`, and with those `optional_settings` that it accepts."""
    estimator = method.construct()
    accepted = {key: value for key, value in optional_settings.items() if key in estimator.get_params()}
    estimator = clone_with_parameters(estimator, accepted | settings)
    if hasattr(estimator, "check_available"):  # report a missing optional dependency before any slide is read
        estimator.check_available()
    return estimator
