"""One way to identify and query an estimator, whether ovlib or the user defines it."""

import secrets
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from sklearn.pipeline import Pipeline

from ovlib._utils.serialization import TransientKey, compute_digest
from ovlib.errors import InputError
from ovlib.features import PatchFeatures
from ovlib.models import Bag, Tuned
from ovlib.models.base import center_scores


class Classifier(Protocol):
    """A scikit-learn-style classifier of bags. `decision_function` or `predict_proba` adds class scores."""

    def fit(self, bags: Any, y: Any, /) -> Any: ...

    def predict(self, bags: Any, /) -> Any: ...


def require_methods(name: str, estimator: object, *methods: str) -> None:
    """Raise `InputError` unless `estimator`, the argument called `name`, is an instance with `methods`."""
    if isinstance(estimator, type) or not all(hasattr(estimator, method) for method in methods):
        raise InputError(
            f"{name} must be an instance with the methods {' and '.join(methods)}, got {estimator!r}"
        )


def compute_cache_key(value: Any) -> str:
    """Return the digest of `value`, or a key that equals no other if it contains the user's objects."""
    try:
        return compute_digest(value)
    except TypeError:  # an object that is neither an estimator nor a dataclass
        return TransientKey(secrets.token_hex(32))


def get_flag(features: object, name: str) -> bool:
    """Return `learns`, `per_level` or `whole_regions`, with the default of `PatchFeatures`."""
    return getattr(features, name, getattr(PatchFeatures, name))


def is_hierarchical(model: Any) -> bool:
    """Return whether the final estimator of `model` has weights for each pyramid level."""
    if isinstance(model, Tuned):
        return is_hierarchical(model.model)
    if isinstance(model, Pipeline):
        return is_hierarchical(model[-1])
    if hasattr(model, "estimator"):  # GridSearchCV and scikit-learn's other meta-estimators
        return is_hierarchical(model.estimator)
    return getattr(model, "hierarchical", False)


def predict_with_scores(model: Any, bags: list[Bag], classes: Sequence[str]) -> dict[str, np.ndarray]:
    """Return the columns `predicted`, `score_<class>` and, if calibrated, `probability_<class>`."""
    if isinstance(model, Tuned):  # one inference pass gives both
        scores = model.class_scores(bags)
        y_pred = model.select_classes(scores)
    else:
        scores, y_pred = _compute_scores(model, bags), np.asarray(model.predict(bags))
    if y_pred.shape != (len(bags),) or not set(y_pred.tolist()) <= set(classes):
        raise InputError(
            f"model.predict must return one of {classes} for each of {len(bags)} bags, got {y_pred!r}"
        )
    if scores is None:
        return {"predicted": y_pred}
    if scores.shape != (expected_shape := (len(bags), len(classes))):
        raise InputError(f"the model's class scores must have shape {expected_shape}, got {scores.shape}")
    tables, columns = {"score": scores}, {"predicted": y_pred}
    if isinstance(model, Tuned) and model.is_calibrated:
        tables["probability"] = model.compute_probabilities(scores)
    for prefix, table in tables.items():
        columns |= {
            f"{prefix}_{c}": v for c, v in zip(getattr(model, "classes_", classes), table.T, strict=True)
        }
    return columns


def _compute_scores(model: Any, bags: list[Bag]) -> Any:
    """Return scores of shape (n_bags, n_classes), or None if `model` predicts only labels."""
    if hasattr(model, "decision_function"):
        scores = np.asarray(model.decision_function(bags))
        if scores.ndim == 1:  # two classes: a positive value favors the second
            return np.column_stack([-scores, scores])
        return center_scores(scores) if is_hierarchical(model) else scores
    return np.asarray(model.predict_proba(bags)) if hasattr(model, "predict_proba") else None
