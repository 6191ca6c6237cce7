"""Find a Hugging Face checkpoint, and reject one that ovlib would not run correctly."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ovlib._utils.files import compute_file_digest
from ovlib.errors import Unavailable

CONFIG_FILES = ["config.json", "preprocessor_config.json"]
REQUIRED_FILES = {
    "transformers": [*CONFIG_FILES, "model*.safetensors"],
    "timm": ["config.json", "model.safetensors"],
}
CONNECT_TIMEOUT_SECONDS = 5


def find_checkpoint(model: str) -> Path:
    """Return the directory of `model`, a path or a repository name. Missing files are downloaded."""
    directory = Path(model) if Path(model).is_dir() else _fetch_snapshot(model)
    _check_configs(model, directory)
    if not _has_files(directory, required := _list_required_files(directory)):
        raise Unavailable(
            f"{model} must contain {', '.join(required)}. Pickled weights are never read: "
            "docs/encoders.md shows how to convert a file that you trust"
        )
    return directory


def get_library(directory: Path) -> str:
    """Return "timm" or "transformers", whichever defines the architecture in `config.json`."""
    config = read_config(directory / "config.json")
    is_timm = "architecture" in config and config.get("model_type") in (None, "timm_wrapper")
    return "timm" if is_timm else "transformers"


def read_config(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, which is empty if the file does not exist."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (TypeError, ValueError) as error:
        raise Unavailable(f"{path} is not a JSON object: {error}") from error


def compute_checksums(directory: Path) -> list[str]:
    patterns = _list_required_files(directory)
    return [compute_file_digest(path) for pattern in patterns for path in sorted(directory.glob(pattern))]


def _list_required_files(directory: Path) -> list[str]:
    return REQUIRED_FILES[get_library(directory)]


def _has_files(directory: Path, patterns: list[str]) -> bool:
    return all(any(directory.glob(pattern)) for pattern in patterns)


def _check_configs(model: str, directory: Path) -> None:
    for name in CONFIG_FILES:
        if read_config(directory / name).get("auto_map"):
            raise Unavailable(f"{model} requires custom code (auto_map in {name}), which is never run")


def _fetch_snapshot(name: str) -> Path:
    """Download the configuration first, so that no weights are downloaded for an unsupported model."""
    import huggingface_hub as hub

    patterns = [*REQUIRED_FILES["transformers"], "model.safetensors.index.json"]
    with suppress(OSError, ValueError):
        directory = Path(hub.snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if _has_files(directory, _list_required_files(directory)):
            return directory
    try:
        # A download has no timeout, and hides an HTTP error if any file of the repository is cached.
        hub.get_hf_file_metadata(hub.hf_hub_url(name, CONFIG_FILES[0]), timeout=CONNECT_TIMEOUT_SECONDS)
        directory = Path(hub.snapshot_download(name, allow_patterns=CONFIG_FILES))
        _check_configs(name, directory)
        if _has_files(directory, _list_required_files(directory)[:-1]):
            directory = Path(hub.snapshot_download(name, allow_patterns=patterns))
    except Unavailable:
        raise
    except Exception as error:  # the hub propagates the exceptions of its HTTP library
        raise Unavailable(_describe_hub_error(name, error)) from error
    return directory


def _describe_hub_error(name: str, error: Exception) -> str:
    from huggingface_hub import errors

    login_hint = "log in with `hf auth login` or set HF_TOKEN"
    reason = str(error).strip().partition("\n")[0]
    match error:
        case errors.GatedRepoError():
            return f"{name} is gated: request access at https://huggingface.co/{name}, then {login_hint}"
        case errors.RepositoryNotFoundError() | errors.HFValidationError():
            return (
                f"{name} is neither a directory nor a Hugging Face repository. "
                f"Check the spelling; for a private repository, {login_hint}"
            )
        case errors.RemoteEntryNotFoundError():
            return f"{name} has no {CONFIG_FILES[0]}, so it is neither a Transformers nor a timm model"
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return f"the hub rejected the request for {name} ({reason}). Check the spelling, or {login_hint}"
    return (
        f"{name} is not a directory, is not in the Hugging Face cache and cannot be downloaded ({reason}). "
        "Check the connection, or pass a directory that contains the model"
    )
