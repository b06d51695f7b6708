"""The first blocks of DINOv2-small (Oquab et al., 2023), which describe each patch of a small image.

The cost is almost all in matrix products, so NumPy needs no inference runtime.
"""

import math
from functools import cache

import cv2
import numpy as np

from partsight.errors import InputError
from partsight.files.pretrained_weights import load_pretrained_weights
from partsight.geometry.arrays import Arrays
from partsight.imaging.array_types import Floats, RgbImage

MODEL_NAME = "facebook/dinov2-small"
PATCH_SIDE_PX, TRAINED_GRID_SIDE, CHANNEL_COUNT, HEAD_COUNT = 14, 37, 384, 6
GRID_SIDE = 8  # Patches. An object of the search is about this image's size in the photo.
IMAGE_SIDE_PX = GRID_SIDE * PATCH_SIDE_PX
BLOCK_COUNT = 9  # Of 12. Later blocks describe an object's class more than its local shape.
RGB_MEANS, RGB_SIGMAS = (
    np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32) * 255
)  # ImageNet's.


class PatchEncoder:
    """A thread-safe vision transformer with the `weights` of `MODEL_NAME`."""

    def __init__(self, weights: Arrays) -> None:
        self._weights = weights
        positions = weights["embeddings.position_embeddings"][0]
        self._class_token = weights["embeddings.cls_token"] + positions[0]
        planes = positions[1:].T.reshape(-1, TRAINED_GRID_SIDE, TRAINED_GRID_SIDE)
        resized = [
            cv2.resize(plane, (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_CUBIC) for plane in planes
        ]
        self._positions = np.reshape(resized, (CHANNEL_COUNT, -1)).T

    def encode_images(self, images: RgbImage) -> Floats:
        """Return the (n, patches, channels) features of n square RGB `images` of side `IMAGE_SIDE_PX`."""
        patches = ((images - RGB_MEANS) / RGB_SIGMAS).reshape(-1, *(GRID_SIDE, PATCH_SIDE_PX) * 2, 3)
        patches = patches.transpose(0, 1, 3, 5, 2, 4).reshape(len(images), GRID_SIDE**2, -1)
        tokens = self._apply_linear("embeddings.patch_embeddings.projection", patches) + self._positions
        tokens = np.concatenate([self._class_token.repeat(len(images), axis=0), tokens], axis=1)
        for index in range(BLOCK_COUNT):
            block = f"encoder.layer.{index}"
            update = self._apply_attention(f"{block}.attention", self._apply_norm(f"{block}.norm1", tokens))
            tokens += update * self._weights[f"{block}.layer_scale1.lambda1"]
            hidden = self._apply_linear(f"{block}.mlp.fc1", self._apply_norm(f"{block}.norm2", tokens))
            hidden *= (
                1 + np.tanh(math.sqrt(2 / math.pi) * hidden * (1 + 0.044715 * hidden * hidden))
            ) / 2  # GELU.
            tokens += (
                self._apply_linear(f"{block}.mlp.fc2", hidden)
                * self._weights[f"{block}.layer_scale2.lambda1"]
            )
        return self._apply_norm("layernorm", tokens[:, 1:])

    def _apply_linear(self, name: str, tokens: Floats) -> Floats:
        inputs = tokens.reshape(-1, tokens.shape[-1])
        outputs = inputs @ self._weights[f"{name}.weight"].reshape(-1, inputs.shape[1]).T
        return np.asarray(outputs.reshape(*tokens.shape[:-1], -1) + self._weights[f"{name}.bias"])

    def _apply_norm(self, name: str, tokens: Floats) -> Floats:
        normalised = (tokens - tokens.mean(axis=-1, keepdims=True)) / np.sqrt(
            tokens.var(axis=-1, keepdims=True) + 1e-6
        )
        return np.asarray(normalised * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"])

    def _apply_attention(self, name: str, tokens: Floats) -> Floats:
        from scipy.special import softmax

        queries, keys, values = (
            self._apply_linear(f"{name}.attention.{role}", tokens)
            .reshape(*tokens.shape[:2], HEAD_COUNT, -1)
            .swapaxes(1, 2)
            for role in ("query", "key", "value")
        )
        mixed = softmax(queries @ keys.mT / math.sqrt(queries.shape[-1]), axis=-1) @ values
        return self._apply_linear(f"{name}.output.dense", mixed.swapaxes(1, 2).reshape(tokens.shape))


@cache
def load_patch_encoder(source: str) -> PatchEncoder:
    """Return the encoder of `source`, a directory or a hub name that holds the weights of `MODEL_NAME`."""
    weights = load_pretrained_weights(source)
    if np.shape(weights.get("embeddings.position_embeddings", ())) != (
        1,
        TRAINED_GRID_SIDE**2 + 1,
        CHANNEL_COUNT,
    ):
        raise InputError(
            f"The model {source} is not {MODEL_NAME}, the only one that the scores are fitted for."
        )
    return PatchEncoder(weights)
