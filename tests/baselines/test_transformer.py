import numpy as np
import pytest

from ovlib.baselines.transformer import TransformerFeatures, compute_box_weights
from ovlib.errors import InputError
from tests.baselines.networks import run_module, skip_if_unavailable, update_json, write_checkpoint
from tests.baselines.test_features import make_random_patches


def test_compute_box_weights_matches_pixel_counts():
    rng = np.random.default_rng(0)
    for x, y, width, height in rng.integers(1, 60, size=(50, 4)):
        mask = np.zeros((60, 60))
        mask[y : y + height, x : x + width] = 1
        expected = mask.reshape(4, 15, 5, 12).sum(axis=(1, 3)).ravel() / mask.sum()
        np.testing.assert_allclose(
            compute_box_weights(np.array([[x, y, width, height]]) / 60, 4, 5)[0], expected, atol=1e-6
        )


@pytest.mark.parametrize("box", [[0, 0, 224, 224], [1, 0, 1, 1], [0, 0, 0, 1], [0, 0, np.nan, 1], [0, 0, 1]])
def test_compute_box_weights_rejects_invalid_boxes(box):
    with pytest.raises(InputError, match="box"):
        compute_box_weights(np.array([box], float), 4, 4)


@pytest.mark.parametrize(
    ("model_type", "n_extra"), [("vit", 1), ("dinov2_with_registers", 5), ("swin", 0), ("resnet", 0)]
)
def test_transform_root_averages_tokens_in_each_box(model_type, n_extra, tmp_path, capfd):
    module, images = write_checkpoint(model_type, tmp_path), make_random_patches(2, 64)
    hidden = run_module(
        module, images, **({"interpolate_pos_encoding": True} if model_type == "vit" else {})
    )[0]
    grid = hidden.transpose(1, 2, 0) if model_type == "resnet" else hidden[n_extra:].reshape(8, 8, -1)
    expected = np.array([grid.mean(axis=(0, 1)), grid[: len(grid) // 2, len(grid) // 2 :].mean(axis=(0, 1))])
    if n_extra:
        expected = np.hstack([expected, hidden[[0, 0]]])
    capfd.readouterr()
    features = TransformerFeatures(str(tmp_path), bfloat16=False)
    np.testing.assert_allclose(
        features.transform_root(images[0], [[0, 0, 1, 1], [0.5, 0, 0.5, 0.5]]), expected, atol=1e-3
    )
    np.testing.assert_allclose(features.transform(images, 0)[0], expected[0], atol=1e-3)
    assert {features.transform(make_random_patches(1, side), 0).shape[1] for side in (32, 56, 500)} == {
        expected.shape[1]
    }
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("model_type", "task", "settings"),
    [
        ("convnext", "ImageClassification", {}),
        ("resnet", "ImageClassification", {"do_normalize": False}),
        ("dinov2", "ImageClassification", {"image_mean": 0.3}),
        ("swin", "MaskedImageModeling", {}),
    ],
)
def test_transform_matches_transformers_pipeline(model_type, task, settings, tmp_path):
    module, images = (
        write_checkpoint(model_type, tmp_path, auto_class=f"AutoModelFor{task}"),
        make_random_patches(2, 64),
    )
    update_json(tmp_path / "preprocessor_config.json", **settings)
    processor = pytest.importorskip("transformers").AutoImageProcessor.from_pretrained(tmp_path)
    inputs = processor(list(images), do_resize=False, do_center_crop=False, return_tensors="pt")
    hidden = module.base_model(**inputs).last_hidden_state.detach().numpy()
    expected = hidden.mean(axis=(2, 3)) if hidden.ndim == 4 else hidden[:, -64:].mean(axis=1)
    actual = TransformerFeatures(str(tmp_path), bfloat16=False).transform(images, 0)
    np.testing.assert_allclose(actual[:, : expected.shape[1]], expected, rtol=1e-3, atol=1e-5)


def test_swin_accepts_small_patches_without_side_effects(tmp_path):
    module = write_checkpoint("swin", tmp_path, window_size=7, depths=[2, 2])
    features, large = TransformerFeatures(str(tmp_path), bfloat16=False), make_random_patches(1, 112)
    uniform = np.full((1, 56, 56, 3), 90, np.uint8)
    expected_large, expected_small = (run_module(module, images).mean(axis=1) for images in (large, uniform))
    np.testing.assert_allclose(features.transform(uniform[:, :16, :16], 0), expected_small, atol=1e-5)
    np.testing.assert_allclose(features.transform(large, 0), expected_large, atol=1e-5)


def test_transform_rejects_input_below_minimum_size(tmp_path):
    write_checkpoint("convnext", tmp_path)
    with pytest.raises(InputError, match="images of 8 px"):
        TransformerFeatures(str(tmp_path)).transform(make_random_patches(1, 8), 0)


def test_pretrained_dinov2_distinguishes_quadrants_of_root():
    image = make_random_patches(1, 112)[0]
    image[:, 56:] = 230
    quarters = [[x, y, 0.5, 0.5] for x in (0, 0.5) for y in (0, 0.5)]
    features = skip_if_unavailable(TransformerFeatures()).transform_root(image, quarters)
    distances = np.linalg.norm(features[:, None] - features, axis=2)
    assert features.shape == (4, 768)
    assert distances.argsort(axis=1)[:, 1].tolist() == [1, 0, 3, 2]


def test_bfloat16_features_approximate_float32_features():
    exact, approximate = (
        skip_if_unavailable(TransformerFeatures(bfloat16=b)).transform(make_random_patches(2, 56), 0)
        for b in (False, True)
    )
    assert np.linalg.norm(approximate - exact) < 0.04 * np.linalg.norm(exact)


def compute_block_tokens(module, images, block):
    """Return the layer-normalized tokens of a block, from the whole network: (n, 4, 4, width)."""
    import torch

    pixels = torch.tensor((images / 255 - (0.4, 0.5, 0.6)) / (0.1, 0.2, 0.3)).float().permute(0, 3, 1, 2)
    tokens = module(pixels, output_hidden_states=True).hidden_states[block][:, 1:].detach()
    return torch.layer_norm(tokens, (16,), eps=1e-6).numpy().reshape(-1, 4, 4, 16)


def test_blocks_give_mean_and_std_of_tokens_in_each_box(tmp_path):
    module, images = write_checkpoint("dinov2", tmp_path, num_hidden_layers=3), make_random_patches(1, 32)
    corners = [compute_block_tokens(module, images, block)[0, :2, 2:].reshape(4, 16) for block in (1, 2)]
    expected = np.hstack([part for tokens in corners for part in (tokens.mean(axis=0), tokens.std(axis=0))])
    features = TransformerFeatures(str(tmp_path), bfloat16=False, blocks=(1, 2))
    np.testing.assert_allclose(
        features.transform_root(images[0], [[0.5, 0, 0.5, 0.5]])[0], expected, atol=1e-3
    )


def test_max_root_px_encodes_tiles_at_their_own_resolution(tmp_path):
    module, (image,) = write_checkpoint("dinov2", tmp_path, num_hidden_layers=2), make_random_patches(1, 96)
    tokens = compute_block_tokens(module, image[None, :32, 64:], 1).reshape(16, 16)
    features = TransformerFeatures(str(tmp_path), size=32, bfloat16=False, blocks=(1,), max_root_px=96)
    actual = features.transform_root(image, [[2 / 3, 0, 1 / 3, 1 / 3]])[0]
    np.testing.assert_allclose(actual, np.hstack([tokens.mean(axis=0), tokens.std(axis=0)]), atol=1e-3)


@pytest.mark.parametrize(("model_type", "blocks"), [("dinov2", (2,)), ("resnet", (1,)), ("dinov2", (0,))])
def test_transform_rejects_blocks_that_the_network_lacks(model_type, blocks, tmp_path):
    write_checkpoint(model_type, tmp_path)
    with pytest.raises(InputError, match="blocks"):
        TransformerFeatures(str(tmp_path), blocks=blocks).transform(make_random_patches(1, 32), 0)
