"""Features from a frozen, pretrained vision encoder, a standard modern baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import cv2
import numpy as np

from ovlib._utils.validation import require_count, require_counts
from ovlib.baselines.network import OUTPUT_BLOCK
from ovlib.baselines.pretrained import PretrainedFeatures, map_chunks
from ovlib.errors import InputError
from ovlib.features.base import check_patches

MAX_TILE_EXCESS = 0.25  # fraction of a tile; a smaller remainder is absorbed by downsampling


def compute_box_weights(boxes: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Return the fraction of each box's area that lies in each cell of a grid over the unit square.

    Parameters
    ----------
    boxes : ndarray of shape (n_boxes, 4)
        x, y, width and height, as fractions of the image's side. Area outside the image is ignored.
    rows, columns : int
        The shape of the grid.

    Returns
    -------
    float32 ndarray of shape (n_boxes, rows * columns)
        Cells are in row-major order, and each row sums to 1.
    """

    def compute_overlaps(start: np.ndarray, length: np.ndarray, n_cells: int) -> np.ndarray:
        return np.diff(np.clip(np.linspace(0, 1, n_cells + 1), start[:, None], (start + length)[:, None]))

    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(f"boxes must be an (n, 4) array of x, y, width, height, got shape {boxes.shape}")
    x, y, width, height = boxes.T
    areas = np.einsum("nr,nc->nrc", compute_overlaps(y, height, rows), compute_overlaps(x, width, columns))
    totals = areas.sum(axis=(1, 2))
    if len(invalid := boxes[~(totals > 0) | (boxes[:, 2:] > 1 + 1e-6).any(axis=1)]):
        raise InputError(f"boxes must overlap the image, in fractions of its side, got {invalid[0].tolist()}")
    return (areas.reshape(-1, rows * columns) / totals[:, None]).astype(np.float32)


@dataclass(eq=False, repr=False)
class TransformerFeatures(PretrainedFeatures):
    """The tokens of a Transformers or timm vision encoder, by default DINOv2 (Oquab et al. 2023).

    By default, a region's vector is the mean of the last layer's tokens that cover it, followed by the
    image's class token if the encoder has one: 768 features for the default model. Nothing is trained.
    Requires the `deep` extra.

    Parameters
    ----------
    model : str, default="facebook/dinov2-small"
        A Hugging Face repository name or a directory.
    size : int, default=224
        Maximum image side in pixels. The side is then rounded to a whole number of tokens, and for Swin
        increased until the last stage has a whole window. A timm model uses its own input size instead.
    bfloat16 : bool, default=True
        Use 16-bit matrix products on CPUs that support them, which changes the features by about 1%.
    random_state : int or None, default=0
        Unused: the features are deterministic.
    blocks : sequence of int, default=(-1,)
        -1 is the last layer, as above. A block from 1 contributes the mean and then the standard deviation
        of a region's layer-normalized tokens. Blocks after the last one listed are not computed.
    max_root_px : int, optional
        Encode the roots of region images at their own resolution, up to this side, in tiles of `size`.
    """

    learns = False

    model: str = "facebook/dinov2-small"
    size: int = 224
    bfloat16: bool = True
    random_state: int | None = 0
    blocks: Sequence[int] = (OUTPUT_BLOCK,)
    max_root_px: int | None = None

    def transform(self, patches: np.ndarray, level: int) -> np.ndarray:
        """Return the features of each patch.

        Parameters
        ----------
        patches : uint8 ndarray of shape (n_patches, height, width, 3)
        level : int
            Ignored: one network serves all levels.

        Returns
        -------
        float32 ndarray of shape (n_patches, n_features)
        """
        return self._encode_images(patches, np.array([[0.0, 0, 1, 1]]))[:, 0]

    def transform_root(self, image: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """Return the features of several boxes from one forward pass over a root's image.

        Parameters
        ----------
        image : uint8 ndarray of shape (height, width, 3)
        boxes : array-like of shape (n_boxes, 4)
            x, y, width and height, as fractions of the image's side.

        Returns
        -------
        float32 ndarray of shape (n_boxes, n_features)
        """
        return self._encode_images(np.asarray(image)[None], np.asarray(boxes, float), self.max_root_px)[0]

    def _encode_images(self, images: np.ndarray, boxes: np.ndarray, max_px: int | None = None) -> np.ndarray:
        """Return (n_images, n_boxes, n_features). Images are tiled if `max_px` is given."""
        require_count(size=self.size, max_root_px=1 if max_px is None else max_px)
        blocks = tuple(self.blocks) if isinstance(self.blocks, Sequence) else ()
        require_counts(blocks=[1 if block == OUTPUT_BLOCK else block for block in blocks])
        images, network = (
            check_patches(images),
            self._get_network(None if OUTPUT_BLOCK in blocks else max(blocks)),
        )
        side = max(images.shape[1:3])
        count = ceil(min(side, max_px or 1) / self.size - MAX_TILE_EXCESS) or 1  # tiles along each axis
        size = network.choose_size(min(self.size, side // count))

        def encode_chunk(chunk: np.ndarray) -> np.ndarray:
            tiles = _split_tiles(chunk, count, size) if count > 1 else chunk
            try:
                maps, class_tokens = network.compute_token_maps(tiles, size, blocks)
            except (IndexError, RuntimeError, ValueError) as error:
                raise InputError(f"{self.model} failed on images of {size} px: {error}") from error
            parts: list[np.ndarray] = []
            for block, tile_maps in zip(blocks, maps, strict=True):
                tokens = _join_tiles(tile_maps, count)
                weights = compute_box_weights(boxes, *tokens.shape[1:3])
                tokens = tokens.reshape(len(chunk), -1, tokens.shape[3])
                parts += (
                    [weights @ tokens] if block == OUTPUT_BLOCK else _compute_token_moments(weights, tokens)
                )
            if class_tokens is not None:
                context = class_tokens.reshape(len(chunk), count**2, -1).mean(axis=1, keepdims=True)
                parts.append(np.repeat(context, len(boxes), axis=1))
            return np.concatenate(parts, axis=2)

        return map_chunks(encode_chunk, images, size * count)


def _split_tiles(images: np.ndarray, count: int, size: int) -> np.ndarray:
    """Resize each image to `count` x `count` tiles of `size` px, and return them in row-major order."""
    resized = [cv2.resize(image, (count * size,) * 2, interpolation=cv2.INTER_AREA) for image in images]
    return np.reshape(resized, (-1, count, size, count, size, 3)).swapaxes(2, 3).reshape(-1, size, size, 3)


def _join_tiles(maps: np.ndarray, count: int) -> np.ndarray:
    """Invert `_split_tiles` for token maps of shape (n_tiles, rows, columns, width)."""
    _, rows, columns, width = maps.shape
    grid = maps.reshape(-1, count, count, rows, columns, width).swapaxes(2, 3)
    return grid.reshape(-1, count * rows, count * columns, width)


def _compute_token_moments(weights: np.ndarray, tokens: np.ndarray) -> list[np.ndarray]:
    """Return the weighted mean and standard deviation of the layer-normalized tokens, for each box."""
    centered = tokens - tokens.mean(axis=2, keepdims=True)
    normalized = centered / np.sqrt(np.mean(centered**2, axis=2, keepdims=True) + 1e-6)
    offset = normalized.mean(axis=1, keepdims=True)  # subtracted first, to limit cancellation in float32
    normalized -= offset
    mean = weights @ normalized
    return [mean + offset, np.sqrt(np.maximum(weights @ normalized**2 - mean**2, 0))]
