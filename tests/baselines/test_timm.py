import json

import numpy as np
import pytest
from PIL import Image

from ovlib.baselines import TransformerFeatures
from ovlib.errors import InputError, Unavailable
from tests.baselines.networks import skip_if_unavailable, update_json
from tests.baselines.test_features import make_random_patches

timm = pytest.importorskip("timm", reason="needs the deep extra")
torch = pytest.importorskip("torch", reason="needs the deep extra")

SMALL_VIT = {"embed_dim": 24, "depth": 3, "num_heads": 2}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
# The architecture, `model_args` in config.json, and the arguments that the model card passes in code.
LAYOUTS = {
    "uni": ("vit_large_patch16_224", SMALL_VIT, {"init_values": 1e-5}),
    "virchow2": (
        "vit_huge_patch14_224",
        SMALL_VIT | {"init_values": 1e-5, "reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": ""},
        SWIGLU,
    ),
    "h-optimus": ("vit_giant_patch14_reg4_dinov2", SMALL_VIT, {"init_values": 1e-5}),
    "gigapath": ("vit_giant_patch14_dinov2", SMALL_VIT | {"patch_size": 16, "mlp_ratio": 5.33334}, {}),
    "swin": ("swin_tiny_patch4_window7_224", {"embed_dim": 6, "depths": [1] * 4, "num_heads": [1] * 4}, {}),
}


def write_timm_checkpoint(layout, directory):
    """Save a small network with random weights, and return it as timm loads it from those files."""
    architecture, model_args, code_args = LAYOUTS[layout]
    preprocessing = {"input_size": [3, 224, 224], "fixed_input_size": True, "interpolation": "bilinear"}
    preprocessing |= {"mean": [0.7, 0.6, 0.7], "std": [0.2, 0.25, 0.15], "crop_pct": 1.0}
    config = {"architecture": architecture, "num_classes": 0, "model_args": model_args}
    (directory / "config.json").write_text(json.dumps(config | {"pretrained_cfg": preprocessing}))
    module = timm.create_model(f"local-dir:{directory}", **code_args)
    generator = torch.Generator().manual_seed(0)
    weights = {k: 0.3 * torch.randn(v.shape, generator=generator) for k, v in module.state_dict().items()}
    pytest.importorskip("safetensors.torch").save_file(weights, directory / "model.safetensors")
    return timm.create_model(f"local-dir:{directory}", pretrained=True, **code_args).eval()


def preprocess_with_timm(module, patches):
    config = timm.data.resolve_model_data_config(module) | {"crop_pct": 1.0}
    return torch.stack([timm.data.create_transform(**config)(Image.fromarray(patch)) for patch in patches])


@pytest.mark.parametrize("side", [56, 300])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_transform_matches_timm(layout, side, tmp_path):
    module, patches = write_timm_checkpoint(layout, tmp_path), make_random_patches(2, side)
    hidden = module.forward_features(preprocess_with_timm(module, patches)).detach().numpy()
    if layout == "swin":
        expected = hidden.mean(axis=(1, 2))
    else:
        expected = np.hstack([hidden[:, module.num_prefix_tokens :].mean(axis=1), hidden[:, 0]])
    actual = TransformerFeatures(str(tmp_path), bfloat16=False).transform(patches, 0)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_published_resnet_matches_timm():
    features = skip_if_unavailable(TransformerFeatures("timm/resnet18.a1_in1k", bfloat16=False))
    module = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    patches = make_random_patches(2, 300)
    expected = module(preprocess_with_timm(module, patches)).detach()
    np.testing.assert_allclose(features.transform(patches, 0), expected, atol=1e-4)


def test_blocks_match_hooked_block_outputs(tmp_path):
    module, patches = write_timm_checkpoint("virchow2", tmp_path), make_random_patches(2, 224)
    outputs = []
    for block in module.blocks:
        block.register_forward_hook(lambda _, __, output: outputs.append(output[:, 5:].detach()))
    module(preprocess_with_timm(module, patches))
    normalized = [torch.layer_norm(outputs[index], (24,)).numpy() for index in (1, 0)]
    expected = np.hstack([part for tokens in normalized for part in (tokens.mean(1), tokens.std(1))])
    actual = TransformerFeatures(str(tmp_path), bfloat16=False, blocks=(2, 1)).transform(patches, 0)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    with pytest.raises(InputError, match="4 blocks or more"):
        TransformerFeatures(str(tmp_path), blocks=(4,)).transform(patches, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"model_args": SMALL_VIT | {"depth": 2}},
        {"model_args": SMALL_VIT | {"checkpoint_path": "weights.pt"}},
        {"model_args": SMALL_VIT | {"pretrained": True}},
        {"architecture": "unknown"},
    ],
)
def test_transform_rejects_config_that_does_not_match_weights(change, tmp_path):
    write_timm_checkpoint("uni", tmp_path)
    update_json(tmp_path / "config.json", **change)
    with pytest.raises(Unavailable, match="model_args"):
        TransformerFeatures(str(tmp_path)).transform(make_random_patches(1, 32), 0)


def test_check_available_rejects_pickled_weights(tmp_path):
    write_timm_checkpoint("uni", tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(Unavailable, match="Pickled weights are never read"):
        TransformerFeatures(str(tmp_path)).check_available()
