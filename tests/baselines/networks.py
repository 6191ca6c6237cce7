"""Small checkpoints and synthetic patches for the tests of pretrained networks."""

import json

import numpy as np
import pytest

from ovlib.errors import Unavailable
from ovlib.features.base import PatchSample
from tests.baselines.test_features import make_random_patches

VIT_CONFIG = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}


SMALL_CONFIGS = {
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "layer_type": "basic"},
    "vit": VIT_CONFIG,
    "dinov2_with_registers": VIT_CONFIG,
    "swin": {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1], "window_size": 2},
    "vit_mae": VIT_CONFIG,
    "dinov2": VIT_CONFIG,
    "convnext": {"hidden_sizes": [8] * 4, "depths": [1] * 4},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
}


def make_labeled_sample(side, seed=0):
    """Return random patches, in which the minority class has a lower red channel."""
    patches, labels = make_random_patches(40, side, seed), np.repeat(["rare", "common"], [8, 32])
    patches[:8, ..., 0] //= 4
    return PatchSample(patches, labels)


def write_checkpoint(model_type, directory, seed=0, auto_class="AutoModel", **settings):
    """Save a small network with random weights in `directory`, and return it."""
    transformers = pytest.importorskip("transformers", reason="needs the deep extra")
    pytest.importorskip("torch", reason="needs the deep extra").manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **SMALL_CONFIGS[model_type] | settings)
    module = getattr(transformers, auto_class).from_config(config)
    module.save_pretrained(directory)
    statistics = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.1, 0.2, 0.3]}
    (directory / "preprocessor_config.json").write_text(json.dumps(statistics))
    return module.eval()


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def run_module(module, patches, mean=(0.4, 0.5, 0.6), std=(0.1, 0.2, 0.3), **options):
    import torch

    pixels = torch.tensor((patches / 255 - mean) / std, dtype=torch.float32).permute(0, 3, 1, 2)
    with torch.no_grad():
        return module(pixels, **options).last_hidden_state.numpy()


def skip_if_unavailable(features):
    try:
        features.check_available()
    except Unavailable as reason:
        pytest.skip(str(reason))
    return features
