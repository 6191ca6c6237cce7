import pickle
import re
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

from ovlib._utils import serialization
from ovlib.baselines.deconvolution import DeconvolutionFeatures
from ovlib.baselines.handcrafted import (
    HandcraftedFeatures,
)
from ovlib.baselines.sparse_coding import SparseCodingFeatures
from ovlib.errors import InputError
from ovlib.features.base import PatchSample

SMALL_EXTRACTORS = [
    HandcraftedFeatures(n_words=10),
    SparseCodingFeatures(n_filters=8, n_words=10, n_batches=3),
    DeconvolutionFeatures(n_filters=(6, 8, 8), n_components=2, n_batches=3),
]


def make_random_patches(n, side, seed=0):
    return np.random.default_rng(seed).integers(256, size=(n, side, side, 3), dtype=np.uint8)


def make_unlabeled_sample(patches):
    return PatchSample(patches, np.zeros(len(patches), int))


@pytest.fixture(scope="module", params=SMALL_EXTRACTORS, ids=lambda features: type(features).__name__)
def fitted(request):
    return clone(request.param).fit(
        {
            0: make_unlabeled_sample(make_random_patches(20, 32)),
            2: make_unlabeled_sample(make_random_patches(20, 56)),
        }
    )


def test_transform_returns_same_dimension_for_all_sizes_and_levels(fitted):
    rows = [
        fitted.transform(make_random_patches(1, side), level)
        for side in (32, 33, 56, 500)
        for level in (0, 2)
    ]
    rows += [fitted.transform(np.full((1, 32, 45, 3), value, np.uint8), 0) for value in (0, 255)]
    features = np.concatenate(rows)
    assert features.dtype == np.float32 and np.isfinite(features).all()


def test_transform_is_independent_of_batch_and_thread(fitted):
    patches = make_random_patches(30, 56, seed=1)
    with ThreadPoolExecutor(4) as pool:
        per_patch = np.concatenate(list(pool.map(lambda patch: fitted.transform(patch[None], 2), patches)))
    np.testing.assert_array_equal(per_patch, fitted.transform(patches, 2))


def test_level_model_depends_only_on_sample_and_seed(fitted):
    samples, expected = (
        {2: make_unlabeled_sample(make_random_patches(20, 56))},
        serialization.compute_digest(fitted.models_[2]),
    )
    assert serialization.compute_digest(clone(fitted).fit(samples).models_[2]) == expected
    assert (
        serialization.compute_digest(clone(fitted).set_params(random_state=1).fit(samples).models_[2])
        != expected
    )


def test_transform_is_unchanged_after_serialization(fitted, tmp_path):
    serialization.dump(fitted, tmp_path / "features")
    for copy in (serialization.load(tmp_path / "features"), pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_array_equal(
            copy.transform(make_random_patches(3, 64), 0), fitted.transform(make_random_patches(3, 64), 0)
        )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("features", SMALL_EXTRACTORS)
def test_fit_accepts_constant_patches(features):
    blank = clone(features).fit({0: make_unlabeled_sample(np.full((1, 32, 32, 3), 255, np.uint8))})
    assert np.isfinite(blank.transform(make_random_patches(2, 32), 0)).all()


def test_invalid_input_raises_input_error(fitted):
    for patches, level, message in [
        (make_random_patches(1, 3), 0, "px or more"),
        (make_random_patches(1, 32) / 255, 0, "uint8"),
        (make_random_patches(1, 32)[0], 0, "uint8"),
        (make_random_patches(1, 32), 1, "levels"),
    ]:
        with pytest.raises(InputError, match=message):
            fitted.transform(patches, level)
    with pytest.raises(InputError, match="n_descriptors"):
        clone(fitted).set_params(n_descriptors=0).fit({0: make_unlabeled_sample(make_random_patches(2, 32))})


@pytest.mark.parametrize(
    "extractor_class", [HandcraftedFeatures, SparseCodingFeatures, DeconvolutionFeatures]
)
def test_features_classify_held_out_ebhi_carcinoma(extractor_class, mirror):
    paths = sorted(mirror.glob("ebhi/EBHI-SEG/*/image/*.png"))[::2]
    images = [cv2.imread(str(path), cv2.IMREAD_COLOR_RGB) for path in paths]
    patches = np.array([cv2.resize(image, (64, 64), interpolation=cv2.INTER_AREA) for image in images])
    carcinoma = np.array(["Adenocarcinoma" in path.parts for path in paths])
    train = np.array([int(re.search(r"\d+", path.name)[0]) % 2 == 0 for path in paths])
    features = extractor_class().fit({0: make_unlabeled_sample(patches[train])}).transform(patches, 0)
    features = StandardScaler().fit(features[train]).transform(features)
    probe = RidgeClassifier(features.shape[1]).fit(features[train], carcinoma[train])
    assert roc_auc_score(carcinoma[~train], probe.decision_function(features[~train])) > 0.65
