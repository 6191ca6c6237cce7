"""The commands on feature files: extraction settings, maps, and the selection of training patients."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

from ovlib.errors import InputError
from ovlib.study.model_file import Model
from ovlib.study.study import Study
from tests.cohort_files import (
    SMOKE,
    draw_tissue,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_feature_file,
    write_sheet,
)
from tests.slide_files import write_leica


def write_trident(path, seed, spotted, encoder="uni_v1", magnification=20, pixels=256, scanned=40):
    with h5py.File(write_feature_file(path, seed, spotted), "a") as file:
        file["features"].attrs["encoder"] = encoder
        file["coords"].attrs.update(
            patch_size=pixels,
            patch_size_level0=pixels * scanned // magnification,
            level0_magnification=scanned,
            target_magnification=magnification,
        )
    return path


def write_stamp(path, seed, spotted, **attributes):
    with h5py.File(write_feature_file(path, seed, spotted, "stamp"), "a") as file:
        file.attrs.update({"extractor": "ctranspath"} | attributes)
    return path


def write_clam(path, seed, spotted, pixels=256, downsample=1):
    write_feature_file(path, seed, spotted, "clam")
    (path.parent / "patches").mkdir(exist_ok=True)
    with h5py.File(path) as source, h5py.File(path.parent / "patches" / path.name, "w") as file:
        file["coords"] = source["coords"][()]
        file["coords"].attrs.update(patch_size=pixels, downsample=(downsample, downsample))
    return path


def train_model(directory, write_file, *options):
    labels = write_sheet(write_cohort(directory / "train", write_file, ".h5"), directory / "labels.csv")
    assert run_ovlib("train", labels, *SMOKE, *options, "--out", directory / "model") == 0
    return directory / "model"


@pytest.mark.parametrize(
    "write_file, settings, expected_words",
    [
        (write_trident, {"scanned": 20}, []),
        (write_trident, {"encoder": "None"}, []),
        (write_trident, {"encoder": np.bytes_("resnet50")}, ["encoder resnet50", "encoder uni_v1"]),
        (write_trident, {"magnification": 5}, ["5x", "20x"]),
        (write_trident, {"magnification": 40, "pixels": 512}, ["40x", "20x"]),
        (write_trident, {"pixels": 224}, ["224 pixels", "256 pixels"]),
        (write_stamp, {"extractor": "ctranspath-0a1b2c3d"}, []),
        (write_stamp, {"extractor": "uni"}, ["encoder uni", "encoder ctranspath"]),
        (write_stamp, {"tile_size_um": 256.0}, ["256 microns", "128 microns"]),
        (write_stamp, {"tile_size_px": 512}, ["512 pixels", "224 pixels"]),
        (write_clam, {"pixels": 512}, ["512 pixels", "256 pixels"]),
        (write_clam, {"downsample": 4}, ["1024 level-0 pixels", "256 level-0 pixels"]),
    ],
)
def test_predict_requires_training_extraction_settings(tmp_path, write_file, settings, expected_words):
    model, path = train_model(tmp_path, write_file), write_file(tmp_path / "a.h5", 50, True, **settings)
    assert run_ovlib("predict", model, path, "--out", tmp_path / "out") == bool(expected_words)
    row = read_result_table(tmp_path / "out/predictions.csv").loc[0]
    assert all(word in row["status"] for word in expected_words)
    assert pd.isna(row["predicted"]) == bool(expected_words)


@pytest.mark.parametrize("mpp, expected_status", [(0.25, 0), (0.5, 1)])
def test_predict_compares_clam_tiles_in_microns_given_mpp(tmp_path, mpp, expected_status):
    model = train_model(tmp_path, write_clam, "--mpp", 0.49)
    path = write_clam(tmp_path / "a.h5", 50, True, pixels=512)
    assert run_ovlib("predict", model, path, "--mpp", mpp, "--out", tmp_path / "out") == expected_status


def test_train_excludes_minority_extractions_and_out_of_range_values(tmp_path, capsys):
    rows = write_cohort(tmp_path, write_trident, ".h5", 12, encoder="None")
    for index, encoder in enumerate(["resnet50", "uni_v1", "uni_v1"]):
        write_trident(tmp_path / f"00{index}.h5", index, index % 2, encoder)
    write_trident(tmp_path / "003.h5", 3, True, "None", magnification=10)
    with h5py.File(tmp_path / "004.h5", "w") as file:
        file["features"] = np.diag([1e300, 1, 1, 1, 1, 1])
    assert run_ovlib("train", write_sheet(rows, tmp_path / "a.csv"), *SMOKE, "--out", tmp_path / "model") == 1
    failures = [line for line in capsys.readouterr().err.splitlines() if line.startswith("failed")]
    expected = [("000.h5", "resnet50"), ("003.h5", "10x"), ("004.h5", "beyond")]
    assert all(name in line and word in line for line, (name, word) in zip(failures, expected, strict=True))
    assert Model.load(tmp_path / "model").extractions[0]["encoder"] == "uni_v1"


def test_predict_writes_saliency_and_warns_for_stamp_without_mpp(tmp_path, capsys):
    model, path = train_model(tmp_path, write_stamp), write_stamp(tmp_path / "a.h5", 50, True)
    assert run_ovlib("predict", model, path, "--out", tmp_path / "unscaled") == 0
    assert "--mpp" in capsys.readouterr().err and not (tmp_path / "unscaled/a.geojson").exists()
    assert run_ovlib("predict", model, path, "--mpp", 0.5, "--out", tmp_path / "scaled") == 0
    assert "--no-crop" in capsys.readouterr().err
    assert len({path.read_bytes() for path in tmp_path.glob("*scaled/a.saliency.png")}) == 1
    assert (tmp_path / "unscaled/a.saliency.png").exists()


@pytest.mark.parametrize("write_file", [write_feature_file, write_stamp])
@pytest.mark.parametrize("input_name", ["new/a.h5", "new", "new.csv"])
def test_predict_writes_geojson_relative_to_source_slide_bounds(tmp_path, capsys, write_file, input_name):
    model = train_model(tmp_path, write_file)
    write_file(tmp_path / "new/a.h5", 50, True)
    (tmp_path / "new.csv").write_text("path\nnew/a.h5\n")
    (tmp_path / "slides").mkdir()
    write_leica(tmp_path / "slides/a.scn", draw_tissue(724, 624, 0, True), offset=(300, 400))
    options = ("--slides", tmp_path / "slides", "--out", tmp_path / "out")
    assert run_ovlib("predict", model, tmp_path / input_name, *options) == 0
    features = json.loads((tmp_path / "out/a.geojson").read_text())["features"]
    x, y = np.vstack([feature["geometry"]["coordinates"][0] for feature in features]).T
    assert set(x) == {0, 212, 468, 724} and set(y) == {0, 112, 368, 624}
    assert "--no-crop" not in capsys.readouterr().err


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_commands_report_class_absent_from_training(tmp_path, capsys, command):
    rows = write_cohort(tmp_path, write_feature_file, ".h5").assign(label=["rare"] + ["common"] * 7)
    rows = rows.assign(split=["test"] * 2 + ["train"] * 6) if command == "train" else rows
    assert run_ovlib(command, write_sheet(rows, tmp_path / "a.csv"), *SMOKE, "--out", tmp_path / "out") == 2
    assert "every patient of rare (1 patient)" in capsys.readouterr().err


@pytest.mark.parametrize("defect", ["all test", "missing", "damaged"])
def test_commands_never_train_on_test_patients(tmp_path, capsys, defect):
    rows = write_cohort(tmp_path, write_feature_file, ".h5").assign(split="test")
    if defect != "all test":
        rows.loc[:3, "split"] = "train"
        for path in tmp_path.glob("00[0-3].h5"):
            path.unlink() if defect == "missing" else path.write_text(f"damaged {path.name}")
    labels = write_sheet(rows, tmp_path / "labels.csv")
    for command in ("train", "evaluate"):
        assert run_ovlib(command, labels, *SMOKE, "--out", tmp_path / "out") == 2
        assert "training" in capsys.readouterr().err and not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="training"):
        study = Study(labels, "smoke")
        Model.train(study, None, study.model())
