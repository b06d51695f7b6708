"""Read the weights of a pretrained model from a directory or from the Hugging Face hub."""

from pathlib import Path

from partsight.errors import InputError
from partsight.geometry.arrays import Arrays

WEIGHTS_FILE_NAME = "model.safetensors"


def load_pretrained_weights(source: str) -> Arrays:
    """Return the arrays of the model `source`: a directory that holds `WEIGHTS_FILE_NAME`, or a hub name."""
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    path = Path(source, WEIGHTS_FILE_NAME) if Path(source).is_dir() else _download_weights(source)
    try:
        return load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"The model weights {path} cannot be read ({error}).") from error


def _download_weights(name: str) -> Path:
    """Return the path of the weights of the hub model `name`, downloading them unless cached."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise InputError(
            f"The model {name} is not a directory; to download it, install partsight with its `models` extra."
        ) from None
    try:
        cached = try_to_load_from_cache(name, WEIGHTS_FILE_NAME)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, WEIGHTS_FILE_NAME))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The model {name} is not a directory, and cannot be downloaded ({error})."
        ) from error
