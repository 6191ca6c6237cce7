from importlib import metadata

import numpy as np
import pytest

from ovlib._utils import serialization
from ovlib.baselines import torch_runtime
from ovlib.baselines.cnn import FineTunedCNN
from ovlib.baselines.transformer import TransformerFeatures
from ovlib.errors import InputError, Unavailable
from tests.baselines.networks import make_labeled_sample, update_json, write_checkpoint
from tests.baselines.test_features import make_random_patches


def test_transform_rejects_weights_changed_since_fit(tmp_path):
    write_checkpoint("vit", tmp_path)
    features = TransformerFeatures(str(tmp_path)).fit({})
    before, digest = features.transform(make_random_patches(1, 32), 0), serialization.compute_digest(features)
    write_checkpoint("vit", tmp_path, seed=1)
    with pytest.raises(InputError, match="changed"):
        features.transform(make_random_patches(1, 32), 0)
    assert serialization.compute_digest(features.fit({})) != digest
    assert not np.allclose(features.transform(make_random_patches(1, 32), 0), before)


def test_unsupported_checkpoints_raise_errors(tmp_path):
    write_checkpoint("vit_mae", tmp_path)
    features, config = TransformerFeatures(str(tmp_path)), tmp_path / "config.json"
    with pytest.raises(InputError, match="token masking"):
        features.transform(make_random_patches(1, 32), 0)
    with pytest.raises(InputError, match="ResNet"):
        FineTunedCNN(str(tmp_path)).fit({0: make_labeled_sample(32)})
    for change, message in [
        ({"num_hidden_layers": 2}, "missing weights"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, "custom code"),
    ]:
        update_json(config, **change)
        with pytest.raises(Unavailable, match=message):
            features.transform(make_random_patches(1, 32), 0)
    update_json(config, auto_map=None)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(Unavailable, match="Pickled"):
        features.check_available()


@pytest.mark.parametrize(
    ("config_name", "message"),
    [
        ("config.json", "auto_map in config"),
        ("preprocessor_config.json", "auto_map in preprocessor"),
        (None, "register_tokens"),
    ],
)
def test_transform_rejects_custom_model_with_builtin_type(config_name, message, tmp_path):
    write_checkpoint("dinov2_with_registers", tmp_path)
    update_json(tmp_path / "config.json", model_type="dinov2")
    if config_name:
        update_json(tmp_path / config_name, auto_map={"AutoModel": "custom.Model"})
    with pytest.raises(Unavailable, match=message):
        TransformerFeatures(str(tmp_path)).transform(make_random_patches(1, 32), 0)


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("efficientnet", {}),  # include_top defaults to true, and divides by image_std twice
        ("efficientnet", {"include_top": False, "rescale_offset": True}),
        ("vit", {"do_rescale": False}),
        ("vit", {"rescale_factor": 1 / 127.5}),
        ("vit", {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}),
    ],
)
def test_transform_rejects_unsupported_preprocessing(model_type, settings, tmp_path):
    write_checkpoint(model_type, tmp_path)
    update_json(tmp_path / "preprocessor_config.json", **settings)
    with pytest.raises(Unavailable, match="unsupported preprocessing"):
        TransformerFeatures(str(tmp_path)).transform(make_random_patches(1, 32), 0)


@pytest.mark.parametrize("change", ["weights", "torch", "transformers", "device", "bfloat16"])
def test_digest_of_unfitted_features_depends_on_runtime(change, tmp_path, monkeypatch):
    write_checkpoint("vit", tmp_path)
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: None)
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": False})
    features = TransformerFeatures(str(tmp_path))
    before = serialization.compute_digest(features)
    assert serialization.compute_digest(features) == before
    if change == "weights":
        write_checkpoint("vit", tmp_path, seed=1)
    elif change == "device":
        monkeypatch.setattr(torch_runtime, "select_device", lambda: "cuda")
    elif change == "bfloat16":
        monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": True})
    else:
        get_version = metadata.version
        monkeypatch.setattr(metadata, "version", lambda name: "0.0" if name == change else get_version(name))
    assert serialization.compute_digest(features) != before


def test_cached_checkpoint_loads_offline(tmp_path, monkeypatch):
    repository = tmp_path / "models--lab--tiny"
    write_checkpoint("vit", repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    requests = []

    def raise_connection_error(url, timeout):
        requests.append(url)
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", raise_connection_error)
    assert TransformerFeatures("lab/tiny").transform(make_random_patches(1, 32), 0).shape == (1, 32)
    assert not requests
    with pytest.raises(Unavailable, match="no route"):
        TransformerFeatures("lab/other").check_available()
