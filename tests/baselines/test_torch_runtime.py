from concurrent.futures import ThreadPoolExecutor

import pytest

from ovlib.baselines import torch_runtime
from ovlib.baselines.cnn import FineTunedCNN
from ovlib.baselines.transformer import TransformerFeatures
from ovlib.errors import Unavailable
from tests.baselines.networks import make_labeled_sample, write_checkpoint
from tests.baselines.test_features import make_random_patches


def test_select_device_excludes_mps(tmp_path, monkeypatch):
    write_checkpoint("vit", tmp_path)
    device = pytest.importorskip("torch").device("mps")
    monkeypatch.setattr("torch.accelerator.current_accelerator", lambda **_: device)
    assert TransformerFeatures(str(tmp_path))._get_network().module.device.type == "cpu"


@pytest.mark.parametrize("worker_count", ["1", "3"])
def test_pin_torch_settings_restores_thread_count(worker_count, tmp_path, monkeypatch, request):
    write_checkpoint("resnet", tmp_path)
    torch = pytest.importorskip("torch")
    previous_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(previous_count))
    torch.set_num_threads(5)
    monkeypatch.setenv("OVLIB_WORKERS", worker_count)
    cnn, counts = FineTunedCNN(str(tmp_path)), set()
    stem = cnn._get_network().module.embedder
    stem.register_forward_hook(lambda *_: counts.add(torch.get_num_threads()))
    cnn.fit({0: make_labeled_sample(32)}).transform(make_random_patches(500, 8), 0)
    with ThreadPoolExecutor(1) as pool:
        assert (counts, torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == ({1}, 5, 5)


@pytest.mark.parametrize("features", [FineTunedCNN(), TransformerFeatures()])
def test_require_reports_install_command_for_missing_extra(features, monkeypatch):
    monkeypatch.setattr(torch_runtime, "find_spec", lambda name: None)
    with pytest.raises(Unavailable, match=r'pip install "\.\[deep\]"'):
        features.check_available()


def test_pin_torch_settings_holds_until_the_last_overlapping_block_ends():
    cudnn = pytest.importorskip("torch").backends.cudnn
    original = cudnn.conv.fp32_precision, cudnn.deterministic
    first, second = torch_runtime.pin_torch_settings(), torch_runtime.pin_torch_settings()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert (cudnn.conv.fp32_precision, cudnn.deterministic) == ("ieee", True) != original
    assert (cudnn.conv.fp32_precision, cudnn.deterministic) == original
