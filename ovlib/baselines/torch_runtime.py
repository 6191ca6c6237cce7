"""PyTorch's thread count, device and version. It is optional, so it is imported inside functions."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.util import find_spec
from typing import Any

from ovlib.errors import Unavailable

_SETTINGS_LOCK = threading.Lock()
_saved_settings: list[tuple[int, str, bool]] = []  # one for each active `pin_torch_settings`


@contextmanager
def pin_torch_settings() -> Iterator[None]:
    """Limit PyTorch to one thread, since its rounding depends on the count. Each calling thread needs this.

    The setting is also the default of new threads, so overlapping blocks all restore the first one's value.
    Until the last block ends, GPU convolutions are also deterministic, and in float32 instead of TF32.
    """
    import torch

    cudnn = torch.backends.cudnn
    with _SETTINGS_LOCK:
        _saved_settings.append((torch.get_num_threads(), cudnn.conv.fp32_precision, cudnn.deterministic))
        torch.set_num_threads(1)
        cudnn.conv.fp32_precision, cudnn.deterministic = "ieee", True
    try:
        yield
    finally:
        with _SETTINGS_LOCK:
            torch.set_num_threads(_saved_settings[0][0])
            _, precision, is_deterministic = _saved_settings.pop()
            cudnn.conv.fp32_precision, cudnn.deterministic = precision, is_deterministic


def select_device() -> str:
    """Return the accelerator's type, or "cpu". MPS is never used, because it is not thread-safe."""
    import torch

    accelerator = torch.accelerator.current_accelerator(check_available=True)
    return "cpu" if accelerator is None or accelerator.type == "mps" else accelerator.type


def describe_torch_runtime(dependent: str, package: str) -> dict[str, Any]:
    """Return the device and the versions of PyTorch and `package`. `dependent` is named in errors."""
    require_packages(dependent, package)
    versions = {name: metadata.version(name) for name in ("torch", package)}
    return versions | {"device": select_device()}


def require_packages(dependent: str, package: str) -> None:
    for name in ("torch", package):
        if find_spec(name) is None:
            raise Unavailable(f'{dependent} requires {name}, which is not installed: pip install ".[deep]"')


def supports_bfloat16() -> bool:
    import torch

    return select_device() == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
