"""Loading and running a checkpoint in the layout of the Transformers library."""

import inspect
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from ovlib.baselines.network import OUTPUT_BLOCK, Network
from ovlib.errors import InputError, Unavailable

# Weights that an encoder may leave unused: task heads, and the mask token of masked image modeling.
UNUSED_WEIGHTS = re.compile(r"(\w*classifier|\w*_head|head|decoder|(\w+\.)?pooler)\.|.*\.mask_token$")


class TransformersNetwork(Network):
    """A module of the Transformers library."""

    @property
    def _token_px(self) -> int:
        return getattr(self.module.config, "patch_size", None) or 1

    @property
    def _min_size(self) -> int:
        """One token or, for Swin, a whole window in the last stage."""
        config = self.module.config
        is_swin = config.model_type in ("swin", "donut-swin")
        return self._token_px * (config.window_size << (len(config.depths) - 1) if is_swin else 1)

    def choose_size(self, size: int) -> int:
        module = self.module
        if "pixel_values" not in inspect.signature(module.forward).parameters or getattr(
            module.config, "mask_ratio", None
        ):
            raise InputError(
                f"model must be a vision encoder without token masking, got {module.name_or_path}"
            )
        return max(self._min_size, self._token_px * round(size / self._token_px))

    def run_module(self, pixels: Any, blocks: tuple[int, ...]) -> tuple[list[Any], Any]:
        module, size = self.module, pixels.shape[-1]
        if size == self._min_size > self._token_px:
            # Given exactly one window, Swin disables its shift permanently, so a copy shares the weights.
            module = deepcopy(module, {id(weight): weight for weight in module.parameters()})
        options = {"output_hidden_states": True} if max(blocks) > 0 else {}
        if "interpolate_pos_encoding" in inspect.signature(module.forward).parameters:
            options["interpolate_pos_encoding"] = True
        output = module(pixel_values=pixels, **options)
        layers = [output.last_hidden_state if b == OUTPUT_BLOCK else output.hidden_states[b] for b in blocks]
        if layers[0].ndim == 4:  # a convolutional encoder's (n, width, rows, columns)
            return [hidden.permute(0, 2, 3, 1) for hidden in layers], None
        token_count = layers[0].shape[1]
        side = min(size // self._token_px, isqrt(token_count))  # fewer if tokens are merged, as in Swin
        maps = [hidden[:, -(side**2) :].unflatten(1, (side, side)) for hidden in layers]
        has_class_token = OUTPUT_BLOCK in blocks and token_count > side**2
        return maps, output.last_hidden_state[:, 0] if has_class_token else None


@contextmanager
def _suppress_transformers_logging() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_progress_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


def load_network(directory: Path, bfloat16: bool, depth: int | None) -> Network:
    """Load and validate a checkpoint, without the blocks after the first `depth`."""
    import torch
    from transformers import AutoModel

    try:
        with _suppress_transformers_logging():
            module, loading_info = AutoModel.from_pretrained(
                directory,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                dtype=torch.float32,
                output_loading_info=True,
            )
            mean, std = _read_normalization(directory)
    except Unavailable:
        raise
    except Exception as error:  # each architecture and file reader raises its own exception types
        raise Unavailable(f"the model in {directory} cannot be loaded: {error!r}") from error
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler" not in key):
        raise Unavailable(f"the model in {directory} is missing weights, such as {missing[0]}")
    if unexpected := sorted(key for key in loading_info["unexpected_keys"] if not UNUSED_WEIGHTS.match(key)):
        raise Unavailable(
            f"the model in {directory} has unexpected weights, such as {unexpected[0]}, "
            f"which {type(module).__name__} would ignore"
        )
    module = getattr(module, "vision_model", module)  # the image encoder of CLIP and similar models
    if depth:
        block_count = getattr(module.config, "num_hidden_layers", 0)
        stacks = [m for m in module.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == block_count]
        if len(stacks) != 1 or depth > block_count:
            raise InputError(f"blocks requires a vision transformer of {depth} blocks or more: {directory}")
        del stacks[0][depth:]
    return TransformersNetwork(module, mean, std, bfloat16)


def _read_normalization(directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return `mean` and `std`, after checking that the image processor computes (x / 255 - mean) / std.

    Its resizing, cropping and padding are disabled: the features cover the whole image, at their own `size`.
    """
    from transformers import AutoImageProcessor, ViTImageProcessorPil

    settings, _ = ViTImageProcessorPil.get_image_processor_dict(directory, local_files_only=True)
    has_processor_type = settings.keys() & {"image_processor_type", "feature_extractor_type"}
    try:
        processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    except ValueError:
        if has_processor_type:
            raise
        processor = ViTImageProcessorPil.from_dict(settings)  # this model type has no default processor
    processor.do_resize = processor.do_center_crop = processor.do_pad = False
    statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = (np.array(values, "f4") for values in statistics)
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    actual = processor([image], return_tensors="pt")["pixel_values"][0].numpy()
    expected = ((image / 255 - mean) / std).transpose(2, 0, 1)
    if actual.shape != expected.shape or not np.allclose(actual, expected, atol=1e-4):
        raise Unavailable(
            f"the model in {directory} requires unsupported preprocessing: "
            f"{type(processor).__name__} does not compute (x / 255 - image_mean) / image_std"
        )
    return mean, std
