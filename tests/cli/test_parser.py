import io
import re
import subprocess
import sys
from unittest.mock import Mock

import h5py
import numpy as np
import pytest

from ovlib.models.bags import Bag, Instances
from ovlib.models.streaming import StreamedBag
from tests.cohort_files import run_ovlib, write_cohort, write_region, write_sheet


def test_version_option_prints_installed_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        run_ovlib("--version")
    assert re.fullmatch(r"ovlib \d+\.\d+\.\d+\n", capsys.readouterr().out)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "ovlib", "--help"]
    stderr = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "argparse" in modules and not modules & {"numpy", "joblib", "nbformat"}


@pytest.mark.parametrize(
    "option, value", [("--folds", 0), ("--roots", "x"), ("--seed", -1), ("--seed", 2**32)]
)
def test_parser_rejects_invalid_integers(tmp_path, capsys, option, value):
    with pytest.raises(SystemExit, match="2"):
        run_ovlib("evaluate", "phantom", option, value, "--out", tmp_path)
    assert re.search(f"{option}: must be .* got '{value}'", capsys.readouterr().err)


def test_main_escapes_labels_outside_console_encoding(tmp_path, monkeypatch):
    write_region(tmp_path / "séreux/a.png", 0, False)
    monkeypatch.setattr("sys.stdout", console := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run_ovlib("check", tmp_path) == 0
    assert rb"s\xe9reux (1)" in console.buffer.getvalue()


@pytest.mark.parametrize(
    "error",
    [MemoryError(), RuntimeError("can't start new thread"), RuntimeError("CUDA out of memory. Tried")],
)
@pytest.mark.parametrize(
    "target", ["ovlib.models.tuning.Tuned.fit", "ovlib.slides._backends.untiled.UntiledPixels.read_region"]
)
def test_train_exits_with_status_2_when_memory_is_exhausted(
    error, target, tmp_path, empty_cache, monkeypatch, capsys
):
    sheet = write_sheet(write_cohort(tmp_path, write_region, ".png", n=4), tmp_path / "sheet.csv")
    monkeypatch.setattr(target, Mock(side_effect=error))
    assert run_ovlib("train", sheet, "--profile", "smoke", "--out", tmp_path / "model.ovlib") == 2
    assert "ovlib: out of memory" in capsys.readouterr().err
    assert not (tmp_path / "model.ovlib").exists()


def test_features_beyond_available_memory_are_refused_before_allocation():
    bag = StreamedBag(Bag(np.zeros((100_000, 1))), 10**9, Mock())
    with pytest.raises(MemoryError, match="the features need 800000.0 GB"):
        _ = Instances([bag]).features


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_train_exits_with_status_2_when_address_space_is_exhausted(tmp_path):
    for number in range(4):
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.create_dataset("features", (200_000, 500), "f4", fillvalue=number)  # 400 MB once read
    (tmp_path / "a.csv").write_text("path,label\n" + "".join(f"{n}.h5,{n % 2}\n" for n in range(4)))
    script = """if True:
        import resource, sys, psutil, ovlib.cli.model_commands
        from ovlib._utils.cache import get_versions
        get_versions()
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300_000_000,) * 2)
        sys.exit(ovlib.cli.main())
    """
    command = [sys.executable, "-c", script, "train", "a.csv", "--out", "m.ovlib"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 2 and "ovlib: out of memory" in result.stderr, result.stderr
    assert "Traceback" not in result.stderr and not (tmp_path / "m.ovlib").exists()
