import json
import pickle
import runpy
import zipfile
from pathlib import Path

import numpy as np
import pytest

from ovlib._utils import serialization
from ovlib.errors import InputError, Unavailable
from ovlib.study.methods import FEATURES, MODELS
from ovlib.study.model_file import FORMAT_VERSION, Model
from ovlib.study.prediction import predict
from ovlib.study.study import Study
from tests.cohort_files import SMOKE, read_result_table, run_ovlib, write_cohort, write_region, write_sheet

FIXTURES = Path(__file__).parent.parent / "fixtures/models"
METHODS = [(name, "lsvm") for name in FEATURES] + [("kmeans", name) for name in MODELS if name != "lsvm"]


@pytest.fixture(scope="module")
def sheet_path(tmp_path_factory):
    directory = tmp_path_factory.mktemp("regions")
    rows = write_cohort(directory, write_region, ".png").assign(split=["train"] * 6 + ["test"] * 2)
    return write_sheet(rows, directory / "labels.csv")


@pytest.fixture
def model_path(sheet_path, tmp_path):
    assert run_ovlib("train", sheet_path, *SMOKE, "--out", tmp_path / "model.ovlib") == 0
    return tmp_path / "model.ovlib"


@pytest.mark.parametrize("features, model", METHODS)
def test_model_round_trip_preserves_predictions(sheet_path, tmp_path, monkeypatch, features, model):
    study = Study(sheet_path, "smoke", positive="tumour")
    try:
        trained = Model.train(
            study, study.features(features, improved=True), study.model(model, improved=True)
        )
    except Unavailable as error:
        pytest.skip(str(error))
    test_paths = [sheet_path.with_name(name) for name in ("006.png", "007.png")]
    expected = predict(trained, test_paths, tmp_path / "before")
    options = (*SMOKE, "--features", features, "--model", model, "--positive", "tumour")
    assert run_ovlib("evaluate", sheet_path, *options, "--out", tmp_path / "evaluated") == 0
    evaluated = read_result_table(tmp_path / "evaluated/predictions.csv")
    assert np.allclose(evaluated["score_tumour"], expected["score_tumour"], atol=1e-5)

    trained.save(tmp_path / "model")
    monkeypatch.setenv("OVLIB_CACHE", str(tmp_path / "empty-cache"))
    loaded = Model.load(tmp_path / "model")
    assert serialization.compute_digest(loaded) == serialization.compute_digest(trained)
    assert predict(loaded, test_paths, tmp_path / "after").equals(expected)
    assert len({(tmp_path / stage / "007.geojson").read_bytes() for stage in ("before", "after")}) == 1


def test_load_rejects_corrupt_file_or_returns_identical_model(model_path, tmp_path):
    original, rng, copy = model_path.read_bytes(), np.random.default_rng(0), tmp_path / "copy"
    expected = serialization.compute_digest(Model.load(model_path))
    for content in (b"", original[:1000], original[:-1], pickle.dumps({"coef_": 1}), b"path,label\n"):
        copy.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            Model.load(copy)
    for offset in [*rng.integers(len(original), size=60), *range(len(original) - 900, len(original), 7)]:
        copy.write_bytes(original[:offset] + bytes([original[offset] ^ 0x55]) + original[offset + 1 :])
        try:
            assert serialization.compute_digest(Model.load(copy)) == expected
        except InputError as error:
            assert str(copy) in str(error)


def test_predict_reports_newer_format_and_missing_file(model_path, sheet_path, tmp_path, capsys):
    with zipfile.ZipFile(model_path, "a") as archive:
        archive.comment = f"ovlib model, format {FORMAT_VERSION + 1}".encode()
    for path, message in ((model_path, "Upgrade ovlib"), (tmp_path / "missing", "cannot be opened")):
        assert run_ovlib("predict", path, sheet_path, "--out", tmp_path / "out") == 2
        assert message in capsys.readouterr().err


def test_train_backs_up_existing_model(model_path, sheet_path, capsys):
    first = model_path.read_bytes()
    assert run_ovlib("train", sheet_path, *SMOKE, "--out", model_path) == 0
    assert list(model_path.parent.glob("*.ovlib")) == [model_path]
    assert run_ovlib("train", sheet_path, *SMOKE, "--model", "svm", "--out", model_path) == 0
    (backup_path,) = model_path.parent.glob("model.earlier-*.ovlib")
    assert (
        backup_path.read_bytes() == first != model_path.read_bytes()
        and str(backup_path) in capsys.readouterr().out
    )


def assert_stored_prediction(model, output_directory):
    expected = json.loads(model.with_suffix(".json").read_text())
    table = predict(Model.load(model), [model.with_name(expected.pop("input"))], output_directory)
    assert table.loc[0, list(expected)].to_dict() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("model", sorted(FIXTURES.glob("*.ovlib")), ids=lambda path: path.stem)
def test_load_reproduces_predictions_of_earlier_formats(model, tmp_path):
    assert_stored_prediction(model, tmp_path)


def test_fixture_script_writes_loadable_models(tmp_path):
    script = runpy.run_path(str(FIXTURES / "make.py"))
    script["write_fixtures"](tmp_path)
    for name in script["RECIPES"]:
        assert_stored_prediction(tmp_path / f"format{FORMAT_VERSION}-{name}.ovlib", tmp_path / "out")
