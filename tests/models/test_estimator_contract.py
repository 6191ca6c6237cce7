"""The contract that every bag classifier satisfies, including the baselines."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from ovlib import baselines, models
from ovlib._utils import serialization
from ovlib.baselines import VotingSVM
from ovlib.errors import InputError
from ovlib.models import BagClassifier, BagScaler, ContextLSVM, Tuned
from tests.classifiers import (
    CLASSIFIERS,
    assert_invalid_parameters_raise,
    find_exported_subclasses,
    make_bags,
)

BAGS, Y = make_bags(np.random.default_rng(0))
ALL_CLASSIFIERS = [*CLASSIFIERS, pytest.param(Tuned(ContextLSVM(), {"C": [0.1, 1]}), id="Tuned")]
INVALID_LABELS = {
    "continuous": Y + 0.5,
    "column vector": Y[:, None],
    "one-hot": np.eye(3)[Y],
    "NaN": np.where(Y == 2, np.nan, Y),
    "infinite": np.where(Y == 2, np.inf, Y),
    "NaN among strings": ["a", "b", np.nan] * 6,
    "None among strings": ["a", "b", None] * 6,
    "missing in pandas": pd.array([0, 1, None] * 6),
    "mixed types": ["1", 1, 2] * 6,
    "too few": Y[:-1],
    "one class": Y * 0,
    "absent": None,
}
NAMES = np.array(list("abcd"))
FEATURE_TRANSFORMS = {
    "continuous": lambda bag, index: bag.features,
    "binary, so that sums tie": lambda bag, index: np.float32(bag.features > 0),
    "mostly zero, so that bags repeat and scores tie": lambda bag, index: bag.features * (index < 4),
}


@pytest.fixture(scope="module", params=ALL_CLASSIFIERS)
def model(request):
    """An unfitted classifier. Tests fit only its clones."""
    return request.param


@pytest.fixture(scope="module")
def fitted(model):
    return clone(model).fit(BAGS, Y)


def test_contract_covers_every_exported_classifier():
    exported = find_exported_subclasses(BagClassifier, [models, baselines])
    assert {ContextLSVM, VotingSVM} <= exported <= {type(case.values[0]) for case in ALL_CLASSIFIERS}


def test_clone_is_unfitted_and_refits_to_identical_scores(model, fitted):
    copy = clone(fitted)
    assert repr(copy) == repr(model) and not hasattr(copy, "classes_")
    assert copy.fit(BAGS, Y) is copy
    np.testing.assert_array_equal(copy.class_scores(BAGS), fitted.class_scores(BAGS))


def test_constructor_and_set_params_store_values_unchanged(model):
    parameters = {name: object() for name in model.get_params(deep=False)}
    assert type(model)(**parameters).get_params() == parameters
    assert clone(model).set_params(**parameters).get_params() == parameters


def test_invalid_parameters_raise_input_error(model):
    assert_invalid_parameters_raise(model, BAGS, Y)


def test_pipeline_matches_manual_scaling(model):
    scaled = BagScaler().fit_transform(BAGS)
    expected = clone(model).fit(scaled, Y).decision_function(scaled)
    pipeline = make_pipeline(BagScaler(), clone(model)).fit(BAGS, Y)
    np.testing.assert_array_equal(pipeline.decision_function(BAGS), expected)


def test_grid_search_accepts_plain_arrays(model):
    arrays, grid = (
        [bag.features for bag in BAGS],
        {name: [value] for name, value in model.get_params().items()},
    )
    grid.pop("model", None)  # the nested parameters would be set on the shared instance
    search = GridSearchCV(model, grid, scoring="roc_auc", cv=2, error_score="raise").fit(arrays, Y == 1)
    assert np.isfinite(search.best_score_)
    np.testing.assert_array_equal(search.predict(arrays), clone(model).fit(arrays, Y == 1).predict(arrays))


def test_methods_raise_not_fitted_error_before_fit(model):
    for method in (model.predict, model.decision_function, model.class_scores, model.select_classes):
        with pytest.raises(NotFittedError):
            method(BAGS)
    with pytest.raises(NotFittedError):
        model.explain(BAGS[0], 0)


@pytest.mark.parametrize("class_count", [2, 3])
def test_outputs_have_documented_shapes(model, class_count):
    fitted = clone(model).fit(BAGS, Y % class_count)
    scores, y_pred = fitted.class_scores(BAGS), fitted.predict(BAGS)
    assert fitted.classes_.tolist() == list(range(class_count)) and fitted.n_features_in_ == 5
    assert scores.shape == (len(BAGS), class_count) and np.isfinite(scores).all()
    assert y_pred.shape == (len(BAGS),)
    np.testing.assert_array_equal(scores[np.arange(len(BAGS)), y_pred], scores.max(axis=1))
    expected = scores[:, 1] - scores[:, 0] if class_count == 2 else scores
    np.testing.assert_array_equal(fitted.decision_function(BAGS), expected)


def test_explain_returns_one_row_per_patch_for_predicted_class(fitted):
    bag, table = BAGS[0], fitted.explain(BAGS[0])
    assert list(table) == [
        "file",
        "level",
        "parent",
        "x",
        "y",
        "width",
        "height",
        "score",
        "selected",
        "heat",
    ]
    assert table["level"].tolist() == bag.level.tolist() and table["parent"].tolist() == bag.parent.tolist()
    assert np.isfinite(table["score"]).all() and table["selected"].dtype == bool and table["selected"].any()
    pd.testing.assert_frame_equal(table, fitted.explain(bag, fitted.predict([bag])[0]))
    with pytest.raises(InputError, match="label 7"):
        fitted.explain(bag, 7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fit_predict_and_explain_do_not_mutate_inputs_or_parameters(model, dtype):
    bags, y, model = (
        [bag.replace_features(bag.features.astype(dtype)) for bag in BAGS],
        Y.copy(),
        clone(model),
    )
    expected = serialization.compute_digest([bags, y, model.get_params()])
    model.fit(bags, y).predict(bags)
    model.explain(bags[0])
    assert serialization.compute_digest([bags, y, model.get_params()]) == expected


def test_serialization_round_trip_preserves_scores_and_explanations(fitted, tmp_path):
    serialization.dump(fitted, tmp_path / "model")
    loaded = serialization.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.class_scores(BAGS), fitted.class_scores(BAGS))
    pd.testing.assert_frame_equal(loaded.explain(BAGS[0]), fitted.explain(BAGS[0]), check_exact=True)


def test_predict_rejects_wrong_feature_count(fitted):
    with pytest.raises(InputError, match="bag 0 has 4 features, expected 5"):
        fitted.predict([np.ones((2, 4))])


def test_invalid_labels_raise_input_error_and_preserve_fitted_state(model):
    model = clone(model)
    expected = model.fit(BAGS, Y).predict(BAGS)
    for y in INVALID_LABELS.values():
        with pytest.raises(InputError, match=r"\by\b"):
            model.fit(BAGS, y)
    np.testing.assert_array_equal(model.predict(BAGS), expected)


@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300, -1e300, np.float32(1e25)])
def test_non_finite_and_overflowing_features_raise_input_error(model, value):
    bags = [*BAGS[:-1], np.array([[0, 0, 0, 0, value]], type(value))]
    model = clone(model).fit(BAGS, Y)
    for call in (model.predict, lambda bags: model.fit(bags, Y)):
        with pytest.raises(InputError, match="bag 17"):
            call(bags)


def fit_with_names(model, is_tuned, bags, y, names):
    model, parameters = clone(model), model.get_params()
    if len(set(y)) == 2 and "positive" in parameters and parameters.get("aggregate") != "vote":
        model.set_params(positive=names[1])
    if is_tuned:
        name = next(
            (name for name in ("C", "ridge", "exponent", "learning_rate") if name in parameters), None
        )
        model = Tuned(model, name and {name: [0.01, 1.0]}, n_folds=2)
    return model.fit(bags, names[y])


@pytest.mark.parametrize("kind", FEATURE_TRANSFORMS)
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("is_tuned", [False, True], ids=["direct", "tuned"])
@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_predictions_are_independent_of_bag_order_and_class_names(classifier, is_tuned, class_count, kind):
    rng = np.random.default_rng([class_count, len(kind), is_tuned])
    bags, y = make_bags(rng, 40, class_count)
    bags = [bag.replace_features(FEATURE_TRANSFORMS[kind](bag, i)) for i, bag in enumerate(bags)]
    order, new_index = rng.permutation(16), np.roll(np.arange(class_count), 1)
    original = fit_with_names(classifier, is_tuned, bags[:16], y[:16], NAMES)
    renamed = fit_with_names(classifier, is_tuned, [bags[i] for i in order], y[order], NAMES[new_index])

    new_name = dict(zip(NAMES, NAMES[new_index], strict=False))
    assert renamed.predict(bags).tolist() == [new_name[name] for name in original.predict(bags)]
    assert renamed.class_scores(bags)[:, new_index] == pytest.approx(original.class_scores(bags), abs=1e-9)
    pd.testing.assert_frame_equal(renamed.explain(bags[-1]), original.explain(bags[-1]), atol=1e-9)
