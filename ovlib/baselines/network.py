"""The interface of a loaded, pretrained network."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

OUTPUT_BLOCK = -1  # the last layer, after its normalization

type TokenMaps = tuple[list[np.ndarray], np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Network:
    """A frozen torch module, shared by all threads, with the pixel statistics that it expects."""

    module: Any
    mean: np.ndarray
    std: np.ndarray
    bfloat16: bool

    def preprocess_images(self, images: np.ndarray, size: int) -> Any:
        """Convert uint8 (n, h, w, 3) to a normalized (n, 3, size, size) tensor on the module's device."""
        import torch

        resized = np.array([self.resize_image(image, size) for image in images])
        normalized = (resized / np.float32(255) - self.mean) / self.std
        return torch.from_numpy(normalized).permute(0, 3, 1, 2).to(next(self.module.parameters()).device)

    def resize_image(self, image: np.ndarray, size: int) -> np.ndarray:
        """Return the whole image as a square of `size` px."""
        interpolation = cv2.INTER_AREA if size < len(image) else cv2.INTER_CUBIC
        return cv2.resize(image, (size, size), interpolation=interpolation)

    def choose_size(self, size: int) -> int:
        """Return the input side nearest to `size` that the module accepts."""
        raise NotImplementedError

    def compute_token_maps(self, images: np.ndarray, size: int, blocks: tuple[int, ...]) -> TokenMaps:
        """Return a map (n, rows, columns, width) per block, and the output's class tokens if any."""
        import torch

        pixels = self.preprocess_images(images, size)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            maps, class_tokens = self.run_module(pixels, blocks)
        arrays = [tensor.float().cpu().numpy() for tensor in maps]
        return arrays, None if class_tokens is None else class_tokens.float().cpu().numpy()

    def run_module(self, pixels: Any, blocks: tuple[int, ...]) -> tuple[list[Any], Any]:
        """Return the result of `compute_token_maps` as tensors."""
        raise NotImplementedError
