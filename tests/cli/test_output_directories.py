"""Output directories are updated atomically, and superseded results are archived."""

import itertools
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ovlib._utils.outputs import is_unmodified_output, write_output, write_text
from ovlib._utils.staging import commit_outputs, lock_directory, make_staging_path
from ovlib.errors import InputError
from ovlib.plots import map_files
from ovlib.study.model_file import Model
from ovlib.study.prediction import predict
from tests.cohort_files import (
    SMOKE,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_feature_file,
    write_sheet,
)

# Commits two files, and is killed before the rename whose index is the second argument.
KILLED_COMMIT = """
import itertools, os, signal, sys
from pathlib import Path
from ovlib._utils.outputs import write_text
from ovlib._utils.staging import commit_outputs, lock_directory, make_staging_path
out, rename, indices = Path(sys.argv[1]), Path.rename, itertools.count()
def rename_or_kill(source, target):
    if next(indices) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    rename(source, target)
Path.rename = rename_or_kill
with lock_directory(out):
    staging = make_staging_path(out)
    for name in "ab":
        write_text("new", staging / name)
    commit_outputs(out, staging, [], None)
"""


def read_visible_files(directory):
    """Return the content of each file that is neither hidden nor archived, by relative path."""
    paths = {path.relative_to(directory): path for path in directory.rglob("*") if path.is_file()}
    return {
        name.as_posix(): path.read_bytes()
        for name, path in paths.items()
        if not any(part.startswith(".") or part == "earlier" for part in name.parts)
    }


def raise_interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    directory = tmp_path_factory.mktemp("features")
    return write_sheet(write_cohort(directory, write_feature_file, ".h5"), directory / "labels.csv")


@pytest.fixture(scope="module")
def models(labels):
    paths = [labels.with_name(f"{name}.ovlib") for name in ("lsvm", "svm")]
    for path in paths:
        assert run_ovlib("train", labels, *SMOKE, "--model", path.stem, "--out", path) == 0
    return paths


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


def run_evaluate(labels, output_directory, folds):
    return run_ovlib("evaluate", labels, *SMOKE, "--folds", folds, "--repeats", 1, "--out", output_directory)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="requires SIGKILL")
@pytest.mark.parametrize("rename_index", [1, 3])
def test_commit_outputs_is_atomic_and_rolled_back_after_sigkill(output_directory, rename_index):
    for name in "ab":
        write_text("old", output_directory / name)
    process = subprocess.run([sys.executable, "-c", KILLED_COMMIT, output_directory, str(rename_index)])
    assert (
        process.returncode == -signal.SIGKILL and len(set(read_visible_files(output_directory).values())) == 1
    )
    with lock_directory(output_directory):
        assert read_visible_files(output_directory) == {"a": b"old", "b": b"old"}


@pytest.mark.parametrize("rename_index", range(4))
def test_commit_outputs_rolls_back_on_interrupt(output_directory, monkeypatch, rename_index):
    for name in "ab":
        write_text("old", output_directory / name)
    rename, indices = Path.rename, itertools.count()
    monkeypatch.setattr(
        Path, "rename", lambda *paths: raise_interrupt() if next(indices) == rename_index else rename(*paths)
    )
    with pytest.raises(KeyboardInterrupt), lock_directory(output_directory):
        staging = make_staging_path(output_directory)
        for name in "bc":
            write_text("new", staging / name)
        commit_outputs(output_directory, staging, [output_directory / "a"], output_directory / "earlier/run")
    assert read_visible_files(output_directory) == {"a": b"old", "b": b"old"} and is_unmodified_output(
        output_directory / "b"
    )


def test_write_output_keeps_concurrently_modified_file(output_directory):
    write_text("old", output_directory / "a")
    with pytest.raises(InputError, match="modified"), write_output(output_directory / "a") as temporary_path:
        temporary_path.write_text("new")
        (output_directory / "a").write_text("edited")
    assert (output_directory / "a").read_text() == "edited"


def test_commands_reject_locked_output(labels, models, output_directory, monkeypatch, capsys):
    with lock_directory(output_directory):
        assert (
            run_evaluate(labels, output_directory, 2)
            == run_ovlib("predict", models[0], labels, "--out", output_directory)
            == 2
        )
    train, statuses = Model.train, []

    def train_with_concurrent_runs(*arguments):
        monkeypatch.setattr(Model, "train", train)
        statuses.extend(run_ovlib("train", labels, *SMOKE, "--out", output_directory / name) for name in "ab")
        return train(*arguments)

    monkeypatch.setattr(Model, "train", train_with_concurrent_runs)
    assert run_ovlib("train", labels, *SMOKE, "--out", output_directory / "a") == 0 and statuses == [2, 0]
    assert capsys.readouterr().err.count("another run") == 3


def test_evaluate_keeps_previous_results_on_interrupt(labels, output_directory, monkeypatch):
    assert run_evaluate(labels, output_directory, 2) == 0
    expected = read_visible_files(output_directory)
    monkeypatch.setattr("ovlib.plots.metric_files.plot_roc", raise_interrupt)
    assert (
        run_evaluate(labels, output_directory, 3) == 130 and read_visible_files(output_directory) == expected
    )


def test_evaluate_archives_previous_results_only_if_different(labels, output_directory):
    assert run_evaluate(labels, output_directory, 2) == run_evaluate(labels, output_directory, 2) == 0
    assert not (output_directory / "earlier").exists()
    expected = read_visible_files(output_directory)
    assert run_evaluate(labels, output_directory, 3) == 0
    (archive,) = output_directory.glob("earlier/*")
    assert read_visible_files(archive) == expected and is_unmodified_output(archive / "roc.png")
    assert read_result_table(output_directory / "predictions.csv")["fold"].nunique() == 3


def test_predict_incremental_output_equals_batch_output(models, tmp_path, output_directory):
    inputs = [
        write_feature_file(tmp_path / f"{name}.h5", seed, seed % 2) for seed, name in enumerate(["=a", "007"])
    ]
    assert run_ovlib("predict", models[0], *inputs, "--out", tmp_path / "expected") == 0
    for path in (*inputs, inputs[1]):
        assert predict(Model.load(models[0]), [path], output_directory)["path"].tolist() == [str(path)]
    assert read_visible_files(output_directory) == read_visible_files(tmp_path / "expected")
    assert not (output_directory / "earlier").exists()


def test_predict_adds_suffix_to_maps_on_name_collision(models, tmp_path, output_directory):
    assert (
        run_ovlib(
            "predict", models[0], write_feature_file(tmp_path / "1/a.h5", 0, False), "--out", output_directory
        )
        == 0
    )
    expected = (output_directory / "a.geojson").read_bytes()
    assert (
        run_ovlib(
            "predict", models[0], write_feature_file(tmp_path / "2/a.h5", 1, True), "--out", output_directory
        )
        == 0
    )
    assert read_result_table(output_directory / "predictions.csv")["predicted"].tolist() == [
        "benign",
        "tumour",
    ]
    assert (output_directory / "a.geojson").read_bytes() == expected and len(
        list(output_directory.glob("a-*.geojson"))
    ) == 1


def test_predict_keeps_previous_results_if_input_is_missing(models, tmp_path, output_directory):
    path = write_feature_file(tmp_path / "in/a.h5", 0, True)
    assert run_ovlib("predict", models[0], path, "--out", output_directory) == 0
    expected = read_visible_files(output_directory)
    assert run_ovlib("predict", models[0], tmp_path / "typo/a.h5", "--out", output_directory) == 1
    assert read_result_table(output_directory / "predictions.csv")["status"].str[:6].tolist() == [
        "ok",
        "failed",
    ]
    shutil.rmtree(path.parent)
    assert run_ovlib("predict", models[0], path, "--out", output_directory) == 1
    assert run_ovlib("predict", models[1], path, "--out", output_directory) == 2
    assert read_visible_files(output_directory) == expected


@pytest.mark.parametrize("change", ["model", "file"])
def test_predict_archives_superseded_results(models, tmp_path, output_directory, change):
    path = write_feature_file(tmp_path / "a.h5", 0, True)
    assert run_ovlib("predict", models[0], path, "--out", output_directory) == 0
    expected = read_visible_files(output_directory)
    path = write_feature_file(path.with_stem("b") if change == "model" else path, 1, False)
    for directory in (output_directory, tmp_path / "fresh"):
        assert run_ovlib("predict", models[change == "model"], path, "--out", directory) == 0
    (archive,) = output_directory.glob("earlier/*")
    assert read_visible_files(archive) == expected
    assert read_visible_files(output_directory) == read_visible_files(tmp_path / "fresh")


def test_predict_keeps_concurrently_modified_geojson(models, tmp_path, output_directory, monkeypatch):
    inputs = [write_feature_file(tmp_path / f"{name}.h5", 0, True) for name in "ab"]
    assert run_ovlib("predict", models[0], inputs[0], "--out", output_directory) == 0
    expected = read_visible_files(output_directory) | {"a.geojson": b"edited"}
    monkeypatch.setattr(
        map_files, "write_saliency", lambda *_: (output_directory / "a.geojson").write_text("edited")
    )
    assert run_ovlib("predict", models[0], *inputs, "--out", output_directory) == 2
    assert read_visible_files(output_directory) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="requires file names that are not UTF-8")
def test_predict_escapes_undecodable_file_name(models, tmp_path, output_directory):
    path = write_feature_file(tmp_path / "a.h5", 0, True).rename(tmp_path / os.fsdecode(b"caf\xe9.h5"))
    for _ in range(2):
        assert run_ovlib("predict", models[0], path, "--out", output_directory) == 0
    assert read_result_table(output_directory / "predictions.csv")[
        ["patient", "predicted"]
    ].values.tolist() == [["caf\\udce9", "tumour"]]


@pytest.mark.skipif(sys.platform != "linux", reason="requires file names that are not UTF-8")
def test_evaluate_accepts_undecodable_directory_names(tmp_path, output_directory):
    name = os.fsdecode(b"caf\xe9")
    for index in range(6):
        write_feature_file(tmp_path / name / ("a", name)[index % 2] / f"{index}.h5", index, index % 2)
    assert (
        run_ovlib(
            "evaluate",
            tmp_path / name,
            *SMOKE,
            "--one-file-per-patient",
            "--folds",
            2,
            "--out",
            output_directory,
        )
        == 0
    )
    assert set(read_result_table(output_directory / "predictions.csv")["label"]) == {"a", "caf\\udce9"}
