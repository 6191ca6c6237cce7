"""Loading and running a checkpoint in timm's layout, which most pathology encoders have."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ovlib.baselines.checkpoints import read_config
from ovlib.baselines.network import OUTPUT_BLOCK, Network
from ovlib.errors import InputError, Unavailable

PREPROCESSING_KEYS = ("input_size", "fixed_input_size", "interpolation", "mean", "std")


class TimmNetwork(Network):
    """A module of timm. Its input size and interpolation are its own, but images are never cropped."""

    def resize_image(self, image: np.ndarray, size: int) -> np.ndarray:
        resampling = Image.Resampling[self.module.pretrained_cfg["interpolation"].upper()]
        return np.asarray(Image.fromarray(image).resize((size, size), resampling))

    def choose_size(self, size: int) -> int:
        return self.module.pretrained_cfg["input_size"][-1]

    def run_module(self, pixels: Any, blocks: tuple[int, ...]) -> tuple[list[Any], Any]:
        maps, class_tokens = {}, None
        if inner := sorted(set(blocks) - {OUTPUT_BLOCK}):
            indices = [block - 1 for block in inner]
            outputs = self.module.forward_intermediates(
                pixels, indices, stop_early=True, intermediates_only=True
            )
            maps = {block: output.permute(0, 2, 3, 1) for block, output in zip(inner, outputs, strict=True)}
        if OUTPUT_BLOCK in blocks:
            maps[OUTPUT_BLOCK], class_tokens = self._compute_output(pixels)
        return [maps[block] for block in blocks], class_tokens

    def _compute_output(self, pixels: Any) -> tuple[Any, Any]:
        module = self.module
        hidden = module.forward_features(pixels)
        if hidden.ndim == 4:
            is_channels_last = getattr(module, "output_fmt", "NCHW") == "NHWC"
            return hidden if is_channels_last else hidden.permute(0, 2, 3, 1), None
        tokens = hidden[:, getattr(module, "num_prefix_tokens", 0) :]
        class_tokens = None if getattr(module, "cls_token", None) is None else hidden[:, 0]
        return tokens.unflatten(1, (round(tokens.shape[1] ** 0.5), -1)), class_tokens


def load_network(directory: Path, bfloat16: bool, depth: int | None) -> Network:
    """Build the architecture in `config.json`, and load weights that must match it exactly."""
    from safetensors.torch import load_file
    from timm.models import model_entrypoint

    config = read_config(directory / "config.json")
    try:
        weights, settings = load_file(directory / "model.safetensors"), config.get("pretrained_cfg", config)
        arguments = _infer_arguments(config["architecture"], weights)
        arguments |= {"num_classes": config.get("num_classes", settings.get("num_classes"))}
        arguments |= config.get("model_args") or {}
        # Not `create_model`, whose arguments would let the file name a pickle or another repository.
        module = model_entrypoint(config["architecture"])(
            pretrained=False,
            pretrained_cfg_overlay={key: settings[key] for key in PREPROCESSING_KEYS if key in settings},
            **{name: value for name, value in arguments.items() if value is not None},
        )
        module.load_state_dict(weights)
    except Exception as error:  # each architecture and file reader raises its own exception types
        raise Unavailable(
            f"the timm model in {directory} cannot be loaded ({' '.join(str(error).split())[:300]}). "
            "Add the arguments on its model card to `model_args` in config.json"
        ) from error
    if depth and not (hasattr(module, "pos_embed") and depth <= len(getattr(module, "blocks", ()))):
        raise InputError(f"blocks requires a vision transformer of {depth} blocks or more: {directory}")
    mean, std = (np.array(module.pretrained_cfg[key], "f4") for key in ("mean", "std"))
    return TimmNetwork(module, mean, std, bfloat16)


def _infer_arguments(architecture: str, weights: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments that the model cards of UNI, H-optimus and Virchow pass in code."""
    from timm.layers import SwiGLUPacked
    from torch.nn import SiLU

    if not architecture.startswith("vit_"):
        return {}
    arguments: dict[str, Any] = {"init_values": 1e-5} if "blocks.0.ls1.gamma" in weights else {}
    first, second = (weights.get(f"blocks.0.mlp.{name}.weight") for name in ("fc1", "fc2"))
    if first is not None and second is not None and len(first) == 2 * second.shape[1]:  # a gated MLP
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": SiLU}
    return arguments
