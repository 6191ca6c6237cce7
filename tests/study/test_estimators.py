"""`Study` with feature extractors and classifiers that the user defines."""

import threading

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ovlib import ContextLSVM
from ovlib._utils.files import get_cache_directory
from ovlib.errors import InputError
from ovlib.features import PatchFeatures
from ovlib.models import BagScaler
from ovlib.study import Model, Study, predict
from tests.cohort_files import write_cohort, write_region, write_sheet


def compute_bag_means(bags):
    return np.array([bag.features.mean(axis=0) for bag in bags])


def compute_color_statistics(patches):
    return np.hstack([patches.mean(axis=(1, 2)), patches.std(axis=(1, 2))]) / 10


class NearestCentroid:
    """Has only `fit` and `predict`, and `fit` returns None."""

    def fit(self, bags, y):
        self.labels = np.unique(y)
        self.centroids = np.array([compute_bag_means(bags)[y == label].mean(axis=0) for label in self.labels])

    def predict(self, bags):
        distances = np.linalg.norm(compute_bag_means(bags)[:, None] - self.centroids, axis=2)
        return self.labels[distances.argmin(axis=1)].tolist()


class ColorPCA:
    """Learns, has no base class, and holds objects that cannot be serialized."""

    def fit(self, samples):
        patches = np.concatenate([sample.patches for sample in samples.values()])
        pca = PCA(2).fit(compute_color_statistics(patches))
        self.project_, self.lock_ = lambda values: pca.transform(values), threading.Lock()

    def transform(self, patches, level):
        with self.lock_:
            return self.project_(compute_color_statistics(patches))


class SubclassedColorPCA(ColorPCA, PatchFeatures):
    pass


class SharedColorPCA(ColorPCA):
    per_level = False


class ColorStatistics(PatchFeatures):
    learns = False

    def transform(self, patches, level):
        return compute_color_statistics(patches)


CLASSIFIERS = {
    "bare": ContextLSVM(),
    "pipeline": make_pipeline(BagScaler(), ContextLSVM()),
    "decision_function": make_pipeline(FunctionTransformer(compute_bag_means), LogisticRegression()),
    "predict_proba": make_pipeline(
        FunctionTransformer(lambda bags: compute_bag_means(bags)), KNeighborsClassifier(1)
    ),
    "grid_search": GridSearchCV(ContextLSVM(), {"C": [0.1, 1.0]}, cv=2),
    "predict_only": NearestCentroid(),
}
EXTRACTORS = [ColorPCA(), SubclassedColorPCA(), SharedColorPCA()]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("regions")
    return Study(
        write_sheet(write_cohort(directory, write_region, ".png", 12), directory / "labels.csv"), "smoke"
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_evaluate_accepts_user_classifier(study, name):
    result = study.evaluate(ColorPCA(), CLASSIFIERS[name], study.folds(2))
    assert result.metrics["accuracy"] == 1
    if name == "predict_only":
        assert result.predictions.filter(like="score_").empty and np.isnan(result.metrics["auc"])
    else:
        assert result.metrics["auc"] == 1
    assert ("C" in result.fits) == result.fits["inner_score"].notna().all() == (name == "grid_search")


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_fit_returns_fitted_copy_of_user_classifier(study, name):
    model, (split, _) = CLASSIFIERS[name], study.folds(2)
    fitted = study.fit(ColorPCA(), model, split.train, [1])
    bags = study.bags(ColorPCA(), split.train, [1], split.test)
    assert fitted is not model and list(fitted.predict(list(bags.values()))) == list(study.labels[split.test])


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_default_levels_depends_on_final_estimator(study, name):
    expected = None if name in ("bare", "pipeline", "grid_search") else [1]
    assert study.get_default_levels(ColorPCA(), CLASSIFIERS[name]) == expected


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_evaluate_caches_results_only_for_ovlib_classifier(study, name, empty_cache):
    features, names = study.features("haralick"), list(study.patients)
    study.evaluate(features, CLASSIFIERS[name], study.folds(2))
    study.fit(features, CLASSIFIERS[name], names)
    for section in ("results", "models"):
        assert any(get_cache_directory(section).iterdir()) == (name == "bare")


@pytest.mark.parametrize("features", EXTRACTORS, ids=lambda features: type(features).__name__)
def test_evaluate_accepts_user_features_and_caches_nothing(study, features, empty_cache):
    assert study.evaluate(features, study.model("lsvm"), study.folds(2)).metrics["accuracy"] == 1
    for section in ("transient", "features", "dictionaries", "results"):
        assert not any(get_cache_directory(section).iterdir())


def test_encoders_share_one_fit_if_not_per_level(study):
    first, second = study.fit_encoders(SharedColorPCA(), list(study.patients))
    assert first.features is second.features and (first.level, second.level) == (0, 1)


@pytest.mark.parametrize(
    ("features", "model", "message"),
    [
        (ColorPCA(), ContextLSVM, "model must be an instance with the methods fit and predict"),
        (ColorPCA(), BagScaler(), "model must be an instance"),
        (ColorPCA, ContextLSVM(), "features must be an instance with the methods fit and transform"),
        ("kmeans", ContextLSVM(), "features must be an instance"),
        (None, ContextLSVM(), "features must be an instance"),
    ],
)
def test_evaluate_rejects_object_without_required_methods(study, features, model, message):
    with pytest.raises(InputError, match=message):
        study.evaluate(features, model, study.folds(2))


def test_evaluate_rejects_features_of_wrong_shape(study, monkeypatch):
    monkeypatch.setattr(ColorStatistics, "transform", lambda self, patches, level: np.zeros(len(patches)))
    with pytest.raises(InputError, match=r"ColorStatistics.transform must return shape \(\d+, n_features\)"):
        study.evaluate(ColorStatistics(), ContextLSVM(), study.folds(2))


def test_evaluate_rejects_predictions_that_are_not_class_names(study, monkeypatch):
    monkeypatch.setattr(NearestCentroid, "predict", lambda self, bags: [0] * len(bags))
    with pytest.raises(InputError, match=r"model.predict must return one of \['benign', 'tumour'\]"):
        study.evaluate(ColorStatistics(), NearestCentroid(), study.folds(2))


def test_model_train_rejects_user_classifier(study):
    with pytest.raises(InputError, match="needs a classifier from `study.model` or `Tuned`, got Pipeline"):
        Model.train(study, study.features(), CLASSIFIERS["pipeline"])


@pytest.mark.parametrize("features", EXTRACTORS, ids=lambda features: type(features).__name__)
def test_model_with_user_features_predicts_but_cannot_be_saved(study, features, tmp_path):
    model, entry = Model.train(study, features, study.model()), study.cohort.entries[0]
    with pytest.raises(InputError, match=f"a model file holds no code.*{type(features).__name__}"):
        model.save(tmp_path / "model.ovlib")
    assert not (tmp_path / "model.ovlib").exists()
    assert predict(model, [entry.path], tmp_path / "out")["predicted"].item() == entry.label
