import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

from ovlib._utils import serialization
from ovlib.baselines.cnn import FineTunedCNN
from ovlib.errors import InputError
from ovlib.features.base import PatchSample
from tests.baselines.networks import make_labeled_sample, run_module, skip_if_unavailable, write_checkpoint
from tests.baselines.test_features import make_random_patches


@pytest.mark.parametrize(("n_stages", "augment"), [(1, False), (5, True)])
def test_fit_reduces_loss_deterministically_and_is_serializable(n_stages, augment, tmp_path, monkeypatch):
    module, samples, patches = (
        write_checkpoint("resnet", tmp_path),
        {0: make_labeled_sample(32), 1: make_labeled_sample(56, 1)},
        make_random_patches(70, 64),
    )
    cnn = FineTunedCNN(str(tmp_path), n_stages=n_stages, n_epochs=5, augment=augment).fit(samples)
    features = cnn.transform(patches, 0)
    assert cnn.loss_curve_[-1] < 0.9 * cnn.loss_curve_[0]
    assert not np.allclose(features, run_module(module, patches).mean(axis=(2, 3)), atol=1e-3)
    stem = module.embedder.embedder.convolution.weight.detach().numpy().transpose(0, 2, 3, 1)
    assert np.array_equal(cnn.filters_, stem) == (n_stages < 5)

    # A second fit would differ if the first had modified the shared pretrained network.
    monkeypatch.setenv("OVLIB_WORKERS", "1")
    assert serialization.compute_digest(clone(cnn).fit(samples)) == serialization.compute_digest(cnn)
    serialization.dump(cnn, tmp_path / "cnn")
    assert b"torch" not in pickle.dumps(cnn.set_params(model="elsewhere"))
    cnn.set_params(model=str(tmp_path))
    np.testing.assert_array_equal(serialization.load(tmp_path / "cnn").transform(patches, 0), features)
    with ThreadPoolExecutor(4) as pool:
        per_patch = list(pool.map(lambda patch: cnn.transform(patch[None], 0)[0], patches[:8]))
    np.testing.assert_allclose(per_patch, features[:8], rtol=1e-4, atol=1e-4)

    cnn.set_params(learning_rate=0).fit(samples)
    np.testing.assert_allclose(
        cnn.transform(patches, 0), run_module(module, patches).mean(axis=(2, 3)), atol=1e-3
    )


def test_sample_balanced_patches_returns_equal_class_counts():
    sample = make_labeled_sample(32)
    patches, labels = FineTunedCNN(n_patches=30)._sample_balanced_patches(
        {0: sample}, np.random.default_rng(0)
    )
    assert np.bincount(labels).tolist() == [15, 15]
    assert [patch[..., 0].max() < 64 for patch in patches] == (labels == 0).tolist()
    with pytest.raises(InputError, match="two classes"):
        FineTunedCNN().fit({0: PatchSample(sample.patches, np.zeros(40))})


def test_fit_is_independent_of_class_names(tmp_path):
    write_checkpoint("resnet", tmp_path)
    sample, cnn = make_labeled_sample(32), FineTunedCNN(str(tmp_path), size=32)
    renamed = PatchSample(sample.patches, np.where(sample.labels == "rare", "a", "b"))
    assert serialization.compute_digest(clone(cnn).fit({0: sample})) == serialization.compute_digest(
        clone(cnn).fit({0: renamed})
    )


def test_pretrained_resnet_stores_only_last_stage_weights():
    cnn = skip_if_unavailable(FineTunedCNN(size=32, n_patches=8, n_epochs=1)).fit(
        {0: make_labeled_sample(32)}
    )
    assert cnn.transform(make_random_patches(2, 500), 0).shape == (2, 512)
    assert cnn.filters_.shape == (64, 7, 7, 3)
    assert {len(weight) for weight in cnn.weights_.values()} == {512}
