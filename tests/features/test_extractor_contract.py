"""The contract that every feature extractor satisfies."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from ovlib import baselines, features
from ovlib._utils import serialization
from ovlib.baselines import (
    DeconvolutionFeatures,
    FineTunedCNN,
    HandcraftedFeatures,
    SparseCodingFeatures,
    TransformerFeatures,
)
from ovlib.errors import InputError
from ovlib.features import HaralickFeatures, KMeansFeatures, MergedKMeansFeatures, PatchFeatures, PatchSample
from tests.classifiers import assert_invalid_parameters_raise, find_exported_subclasses
from tests.features.patches import make_noise_patches

TRAINABLE_EXTRACTORS = [
    *(KMeansFeatures(dictionary, 7, 300) for dictionary in ("mix", "multi", "csp")),
    MergedKMeansFeatures("multi", 7, 300, normalise=True),
    HandcraftedFeatures(n_words=10),
    SparseCodingFeatures(n_filters=8, n_words=10, n_batches=3),
    DeconvolutionFeatures(n_filters=(6, 8, 8), n_components=2, n_batches=3),
]
# The `extractor` fixture replaces each `model` by the directory of a small random network of that type.
PRETRAINED_EXTRACTORS = [FineTunedCNN("resnet", 32, n_patches=12, n_epochs=1), TransformerFeatures("vit", 32)]
EXTRACTORS = [*TRAINABLE_EXTRACTORS, HaralickFeatures(), *PRETRAINED_EXTRACTORS]
NETWORK_CONFIGS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic"},
    "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8},
}
PATCHES, Y, NAMES = make_noise_patches(12, 32), np.arange(12) % 3, np.array(list("abc"))
SAMPLES = {2: PatchSample(PATCHES, Y)}


@pytest.fixture(scope="module", params=EXTRACTORS, ids=repr)
def extractor(request, tmp_path_factory):
    extractor = clone(request.param)
    if request.param in PRETRAINED_EXTRACTORS:
        pytest.importorskip("torch", reason="needs the deep extra").manual_seed(0)
        transformers = pytest.importorskip("transformers", reason="needs the deep extra")
        config = transformers.AutoConfig.for_model(extractor.model, **NETWORK_CONFIGS[extractor.model])
        directory = tmp_path_factory.mktemp("network")
        transformers.AutoModel.from_config(config).save_pretrained(directory)
        statistics = '{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.2, 0.2, 0.2]}'
        (directory / "preprocessor_config.json").write_text(statistics)
        extractor.set_params(model=str(directory))
    return extractor


def test_contract_covers_every_exported_extractor():
    exported = find_exported_subclasses(PatchFeatures, [features, baselines])
    assert {KMeansFeatures, HandcraftedFeatures} <= exported <= set(map(type, EXTRACTORS))


def test_fit_and_transform_return_finite_float32_rows_without_mutating_inputs(extractor):
    patches, y, fitted = PATCHES.copy(), Y.copy(), clone(extractor)
    assert fitted.fit({2: PatchSample(patches, y)}) is fitted
    result = fitted.transform(patches, 2)
    assert result.dtype == np.float32 and result.ndim == 2 and len(result) == len(patches)
    assert np.isfinite(result).all()
    assert fitted.transform(make_noise_patches(1, 48), 2).shape == (1, result.shape[1])
    assert fitted.get_params() == extractor.get_params()
    assert np.array_equal(patches, PATCHES) and np.array_equal(y, Y)


def test_serialization_and_refitted_clone_reproduce_features(extractor, tmp_path):
    fitted = clone(extractor).fit(SAMPLES)
    serialization.dump(fitted, tmp_path / "extractor")
    for copy in (serialization.load(tmp_path / "extractor"), clone(fitted).fit(SAMPLES)):
        np.testing.assert_array_equal(copy.transform(PATCHES, 2), fitted.transform(PATCHES, 2))


def test_transform_before_fit_raises_not_fitted_error_unless_stateless(extractor):
    if extractor.learns:
        with pytest.raises(NotFittedError):
            clone(extractor).transform(PATCHES, 0)
    else:
        assert len(clone(extractor).transform(PATCHES, 0)) == len(PATCHES)


def test_transform_rejects_float_patches(extractor):
    fitted = clone(extractor).fit(SAMPLES)
    with pytest.raises(InputError, match="uint8"):
        fitted.transform(PATCHES / 255, 2)


@pytest.mark.parametrize("extractor", TRAINABLE_EXTRACTORS, ids=repr)
def test_invalid_parameters_raise_input_error(extractor):
    assert_invalid_parameters_raise(extractor, SAMPLES)


@pytest.mark.parametrize("extractor", TRAINABLE_EXTRACTORS, ids=repr)
def test_features_are_independent_of_patch_order_and_class_names(extractor):
    patches, order = PATCHES.copy(), np.random.default_rng(0).permutation(12)
    patches[:3], patches[3:6, 16] = 0, 0  # identical patches of three classes, and identical middle rows
    original = clone(extractor).fit({2: PatchSample(patches, NAMES[Y])})
    renamed = clone(extractor).fit({2: PatchSample(patches[order], NAMES[(Y[order] + 1) % 3])})
    np.testing.assert_array_equal(renamed.transform(patches, 2), original.transform(patches, 2))
