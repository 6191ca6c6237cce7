import json
import shutil

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from ovlib._utils.outputs import write_text
from ovlib.errors import InputError
from ovlib.slides.reader import open_slide
from tests.cohort_files import (
    MPP,
    SLIDES,
    SMOKE,
    draw_tissue,
    read_result_table,
    run_ovlib,
    write_cohort,
    write_feature_file,
    write_region,
    write_sheet,
    write_spotted_slide,
)
from tests.slide_files import draw_glass, write_leica, write_slide


@pytest.fixture(scope="module")
def slides(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("slides"), write_spotted_slide, ".tif")


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    return write_cohort(tmp_path_factory.mktemp("regions"), write_region, ".png", 12)


@pytest.fixture(scope="module")
def slide_model(slides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    options = (*SLIDES, "--positive", "tumour", "--out", directory / "slides.ovlib")
    assert run_ovlib("train", write_sheet(slides, directory / "labels.csv"), *options) == 0
    return directory / "slides.ovlib"


def read_metrics(directory):
    return json.loads((directory / "metrics.json").read_text())


def read_shapes(path, kind):
    """Return the measurements and (left, top, right, bottom) boxes of the GeoJSON objects of type `kind`."""
    features = json.loads(path.read_text())["features"]
    features = [f for f in features if f["properties"]["objectType"] == kind]
    boxes = [np.ravel(f["geometry"]["coordinates"][0][:3:2]).tolist() for f in features]
    return pd.DataFrame([f["properties"]["measurements"] for f in features]).assign(box=boxes)


def test_check_lists_rows_and_all_errors(slides, tmp_path, capsys):
    assert run_ovlib("check", write_sheet(slides, tmp_path / "good.csv"), "--json") == 0
    rows = json.loads(capsys.readouterr().out)
    assert [(row["patient"], row["kind"], row["mpp"]) for row in rows] == [
        (name, "slide", MPP) for name in slides["patient"]
    ]
    slides = slides.copy()
    slides.loc[0, "path"], slides.loc[3, "label"] = "deleted.svs", ""
    assert run_ovlib("check", write_sheet(slides, tmp_path / "bad.csv")) == 1
    output = capsys.readouterr().out
    assert "row 2" in output and "is missing" in output and "7 files, 7 patients" in output


def test_evaluate_predicts_each_patient_once_per_repeat(regions, tmp_path):
    options = (*SMOKE, "--folds", 3, "--repeats", 2, "--out", tmp_path / "out")
    assert run_ovlib("evaluate", write_sheet(regions, tmp_path / "labels.csv"), *options) == 0
    table, metrics = read_result_table(tmp_path / "out/predictions.csv"), read_metrics(tmp_path / "out")
    assert ",".join(table) == (
        "patient,repeat,fold,label,predicted,score_benign,score_tumour,probability_benign,probability_tumour"
    )
    assert table.groupby("repeat")["patient"].apply(sorted).tolist() == [list(regions["patient"])] * 2
    assert metrics["accuracy"] == pytest.approx((table["label"] == table["predicted"]).mean())
    assert metrics["accuracy"] > 0.9
    for name in ("accuracy", "balanced_accuracy", "auc", "kappa"):
        low, high = metrics[f"{name}_interval"]
        assert low <= metrics[name] <= high
    assert all(cv2.imread(str(tmp_path / "out" / name)).std() > 0 for name in ("confusion.png", "roc.png"))


def test_evaluate_uses_split_column_unless_folds_is_given(regions, tmp_path):
    labels = write_sheet(regions.assign(split=["train"] * 8 + ["test"] * 4), tmp_path / "labels.csv")
    assert run_ovlib("evaluate", labels, *SMOKE, "--out", tmp_path) == 0
    assert list(read_result_table(tmp_path / "predictions.csv")["patient"]) == list(regions["patient"][8:])
    assert run_ovlib("evaluate", labels, *SMOKE, "--folds", 2, "--repeats", 1, "--out", tmp_path) == 0
    assert len(read_result_table(tmp_path / "predictions.csv")) == 12


def test_evaluate_by_site_handles_site_specific_class(regions, tmp_path):
    rows = regions.assign(site=np.repeat(["Oslo", "Cork", "Lima"], 4))
    rows.loc[[0, 2], "label"] = "rare"
    assert (
        run_ovlib("evaluate", write_sheet(rows, tmp_path / "a.csv"), *SMOKE, "--by-site", "--out", tmp_path)
        == 0
    )
    table = read_result_table(tmp_path / "predictions.csv").merge(rows[["patient", "site"]])
    assert len(table) == 12 and list(table["site"]) == [
        read_metrics(tmp_path)["sites"][k] for k in table["fold"]
    ]
    assert table["score_rare"].isna().equals(table["site"] == "Oslo")


@pytest.mark.parametrize(
    "options, message",
    [
        (["--by-site"], "`site`"),
        (["--by-site", "--folds", 3], "without --folds"),
        (["--model", "milsvm"], "--positive benign or tumour"),
        (["--positive", "cancer"], "no class 'cancer'"),
        (["--model", "forest"], "one of lsvm"),
        (["--features", "sift"], "one of kmeans"),
        (["--features", "haralick", "--dictionary", "mix"], "requires --features kmeans"),
        (["--folds", 13], "2 to 12 folds"),
        (["--levels", 5], "from 1 to 4"),
    ],
)
def test_evaluate_rejects_invalid_options_without_writing(regions, tmp_path, capsys, options, message):
    labels = write_sheet(regions, tmp_path / "labels.csv")
    assert run_ovlib("evaluate", labels, *SMOKE, *options, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_evaluate_reports_unreadable_and_low_tissue_slides_and_continues(slides, tmp_path, capsys):
    (tmp_path / "cut.tif").write_bytes(
        write_spotted_slide(tmp_path / "whole.tif", 50, True).read_bytes()[:-9000]
    )
    write_spotted_slide(tmp_path / "unscaled.tif", 51, True, mpp=None)
    pale = draw_glass(1200, 1000)
    pale[:, 100:1100] = (243, 240, 243)
    pale[:200, 100:400] = draw_tissue(300, 200, 52, False)
    write_slide(tmp_path / "pale.tif", pale, MPP)
    names = ["cut", "unscaled", "deleted", "pale"]
    extra_rows = pd.DataFrame(
        {"path": [f"{name}.tif" for name in names], "label": "benign", "patient": names}
    )
    labels, output_directory = (
        write_sheet(pd.concat([slides, extra_rows]), tmp_path / "labels.csv"),
        tmp_path / "out",
    )
    assert (
        run_ovlib("evaluate", labels, *SLIDES, "--folds", 2, "--repeats", 1, "--out", output_directory) == 1
    )
    files, output = (
        read_result_table(output_directory / "files.csv").set_index("patient"),
        capsys.readouterr().err,
    )
    for name, reason in zip(names, ["cut short", "`mpp` column", "does not exist"], strict=False):
        assert files.loc[name, "status"].startswith("failed") and reason in files.loc[name, "status"]
    assert list(files.index[files["little_tissue"]]) == ["pale"] and "pale.tif: it has far less" in output
    assert "3 of 12 files failed" in output and read_metrics(output_directory)["failed_files"] == 3
    assert set(read_result_table(output_directory / "predictions.csv")["patient"]) == {
        *slides["patient"],
        "pale",
    }
    assert (
        len(list(output_directory.glob("masks/*.mask.png"))) == 9
        and read_metrics(output_directory)["coverage"] > 0.99
    )


def test_predict_saliency_and_geojson_localize_tumor(slide_model, tmp_path):
    inputs = (
        write_spotted_slide(tmp_path / "a b.tif", 60, True),
        write_spotted_slide(tmp_path / "clear.tif", 61, False),
    )
    assert run_ovlib("predict", slide_model, *inputs, "--out", tmp_path / "out") == 0
    table = read_result_table(tmp_path / "out/predictions.csv")
    assert ",".join(table) == (
        "patient,path,status,predicted,score_benign,score_tumour,"
        "probability_benign,probability_tumour,novelty,unfamiliar"
    )
    assert table[["patient", "predicted"]].values.tolist() == [["a b", "tumour"], ["clear", "benign"]]
    tiles, annotations = (read_shapes(tmp_path / "out/a_b.geojson", kind) for kind in ("tile", "annotation"))
    _, y, right, _ = np.transpose(list(tiles["box"]))
    has_spots = (right > 700) & (y < 400)  # the top right quadrant and the center
    assert (
        has_spots.sum() == 2 and tiles["path_score"][has_spots].min() > tiles["path_score"][~has_spots].max()
    )
    assert tiles.loc[tiles["path_score"].idxmax(), "box"] in list(annotations["box"])
    (root,) = annotations.loc[annotations["level"] == 0, "score"]
    assert np.allclose(tiles["path_score"], tiles["score"] + root)
    overlay = cv2.imread(str(tmp_path / "out/a_b.saliency.png"))[40:893, 1054:2078]  # the second panel
    green = cv2.resize(overlay, (1200, 1000))[..., 1]  # increases along the color scale
    assert green[50:200, 900:1050].mean() > green[800:950, 150:300].mean() + 50


def test_predict_writes_geojson_relative_to_slide_bounds(slide_model, tmp_path):
    scan = write_leica(tmp_path / "a.scn", draw_tissue(512, 384, 0, True), offset=(300, 400))
    rows = write_sheet(pd.DataFrame({"path": [scan], "mpp": MPP}), tmp_path / "a.csv")
    assert run_ovlib("predict", slide_model, rows, "--out", tmp_path) == 0
    boxes = np.array(list(read_shapes(tmp_path / "a.geojson", "tile")["box"]))
    assert boxes[:, :2].min(axis=0).tolist() == [0, 0]  # clipped at the bounds
    assert (boxes[:, 2:].max(axis=0) >= (500, 384)).all() and (boxes[:, 2:] <= (724, 624)).all()


def test_predict_output_is_identical_for_file_directory_and_sheet(slide_model, tmp_path):
    path = write_spotted_slide(tmp_path / "in/new.tif", 62, True)
    labels = write_sheet(pd.DataFrame({"path": [path]}), tmp_path / "new.csv")
    tables = []
    for source in (path, labels, path.parent, path.parent):  # the output directory is also an input
        assert run_ovlib("predict", slide_model, source, "--out", path.parent) == 0
        tables.append((path.parent / "predictions.csv").read_text())
    assert len(set(tables)) == 1


def test_predict_records_status_for_every_input(slide_model, tmp_path):
    same_name_paths = (
        write_spotted_slide(tmp_path / "a/x.tif", 63, True),
        write_spotted_slide(tmp_path / "b/x.tif", 64, False),
    )
    (tmp_path / "invalid.svs").write_text("not a slide")
    small = write_region(tmp_path / "flat.png", 0, True, (300, 700))
    invalid_paths = (
        tmp_path / "invalid.svs",
        tmp_path / "deleted.ndpi",
        write_feature_file(tmp_path / "f.h5", 0, 0),
        small,
    )
    assert run_ovlib("predict", slide_model, *same_name_paths, *invalid_paths, "--out", tmp_path / "out") == 1
    table = read_result_table(tmp_path / "out/predictions.csv")
    reasons = ["ok", "ok", "damaged", "does not exist", "trained on whole slides", "no plausible scale"]
    assert all(reason in status for reason, status in zip(reasons, table["status"], strict=True))
    assert list(table["predicted"].dropna()) == ["tumour", "benign"]
    assert len(list((tmp_path / "out").glob("x-*.geojson"))) == 2
    assert run_ovlib("predict", slide_model, small, "--mpp", MPP, "--out", tmp_path / "out") == 0


def test_predict_tiles_dicom_directory_like_source_slide(slide_model, mirror, tmp_path):
    inputs = mirror / "slides/dicom_cmu1", mirror / "slides/CMU-1-Small-Region.svs"
    assert run_ovlib("predict", slide_model, *inputs, "--mpp", 0.499, "--out", tmp_path) == 0
    assert list(read_result_table(tmp_path / "predictions.csv")["status"]) == ["ok", "ok"]
    dicom, source = (list(read_shapes(path, "tile")["box"]) for path in tmp_path.glob("*.geojson"))
    assert np.abs(np.subtract(dicom, source)).max() <= 4  # their JPEG noise differs at the tissue's edge


def test_open_slide_rejects_multi_scene_tiff_but_accepts_label_image(tmp_path):
    for name, second in (("scenes", "scene 2"), ("labelled", "label image")):
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif") as file:
            for title, size in ((second, (256, 320)), ("scene 1", (640, 384))):
                file.write(draw_tissue(*size, 0, False), tile=(64, 64), metadata={"Name": title})
    with tifffile.TiffWriter(tmp_path / "plain.tif") as file:
        for size in ((300, 200), (150, 220)):
            file.write(draw_tissue(*size, 0, False), metadata=None)
    for name in ("scenes.ome.tif", "plain.tif"):
        with pytest.raises(InputError, match="several scenes"):
            open_slide(tmp_path / name)
    with open_slide(tmp_path / "labelled.ome.tif") as image:
        assert image.size == (640, 384)


@pytest.mark.parametrize("model", ["lsvm", "milsvm"])
def test_train_and_predict_accept_mixed_region_sizes(regions, tmp_path, model):
    sizes = {"000": (40, 30), "001": (500, 130), "003": (112, 240)}
    extra_rows = [(write_region(tmp_path / f"{n}.png", 70, int(n) % 2, size), n) for n, size in sizes.items()]
    extra = pd.DataFrame(extra_rows, columns=["path", "patient"]).merge(regions[["patient", "label"]])
    labels = write_sheet(pd.concat([regions, extra]), tmp_path / "labels.csv")
    options = (*SMOKE, "--model", model, "--positive", "tumour", "--out", tmp_path / "m")
    assert run_ovlib("train", labels, *options) == 0
    large = write_region(tmp_path / "large.png", 71, True, (900, 700))
    tiny = write_region(tmp_path / "tiny.png", 72, True, (20, 50))
    assert run_ovlib("predict", tmp_path / "m", labels, large, tiny, "--out", tmp_path / "out") == 1
    status = read_result_table(tmp_path / "out/predictions.csv")["status"].str.partition(":")[0]
    assert status[status != "ok"].to_dict() == {16: "failed"} and len(status) == 17


@pytest.mark.parametrize("model", ["lsvm", "milsvm"])
@pytest.mark.parametrize("tool", ["clam", "trident", "stamp"])
def test_train_and_predict_accept_third_party_feature_files(tmp_path, tool, model):
    rows = write_cohort(tmp_path / "h5", write_feature_file, ".h5", tool=tool)
    options = ["--slides", tmp_path / "h5", *SMOKE, "--model", model, "--positive", "tumour"]
    if tool == "stamp":
        table = pd.DataFrame({"PATIENT": rows["patient"], "FILENAME": rows["patient"] + ".h5"})
        clinical = table[["PATIENT"]].assign(Diagnosis=rows["label"], Age=50)
        options += [
            "--clinical",
            write_sheet(clinical, tmp_path / "clinical.csv"),
            "--label-column",
            "Diagnosis",
        ]
    else:
        table = pd.DataFrame(
            {"case_id": rows["patient"], "slide_id": rows["patient"], "label": rows["label"]}
        )
    assert (
        run_ovlib("train", write_sheet(table, tmp_path / "labels.csv"), *options, "--out", tmp_path / "m")
        == 0
    )
    new = write_feature_file(tmp_path / "new.h5", 80, True, tool)
    assert run_ovlib("predict", tmp_path / "m", new, "--mpp", 0.5, "--out", tmp_path / "out") == 0
    assert list(read_result_table(tmp_path / "out/predictions.csv")["predicted"]) == ["tumour"]
    for left, top, right, bottom in read_shapes(tmp_path / "out/new.geojson", "annotation")["box"]:
        assert left >= 512 and bottom <= 512 and right - left == bottom - top == 256
    assert (tmp_path / "out/new.saliency.png").exists()


@pytest.fixture
def two_magnifications(tmp_path):
    return pd.concat(
        [write_cohort(tmp_path / str(px), write_feature_file, ".h5", 12, size=px) for px in (512, 256)]
    )


def test_evaluate_excludes_slide_with_invalid_or_missing_magnification(two_magnifications, tmp_path):
    (tmp_path / "512/000.h5").write_text("damaged")
    for px in (512, 256):
        write_feature_file(tmp_path / f"{px}/002.h5", 2, False, size=px, width=5)
    rows = two_magnifications[two_magnifications["path"] != str(tmp_path / "512/001.h5")]
    assert (
        run_ovlib("evaluate", write_sheet(rows, tmp_path / "a.csv"), *SMOKE, "--folds", 2, "--out", tmp_path)
        == 1
    )
    failed = (
        read_result_table(tmp_path / "files.csv")
        .query("status != 'ok'")
        .sort_values("patient", kind="stable")
    )
    reasons = ["damaged", "another file of this slide", "at 1 magnification,", "5 features", "5 features"]
    assert all(reason in status for reason, status in zip(reasons, failed["status"], strict=True))
    assert read_result_table(tmp_path / "predictions.csv")["patient"].min() == "003"


@pytest.mark.parametrize("model", ["lsvm", "milsvm"])
def test_predict_rejects_mismatched_magnification_count(two_magnifications, tmp_path, capsys, model):
    both_sheet = write_sheet(two_magnifications, tmp_path / "both.csv")
    fine_sheet = write_sheet(two_magnifications[12:], tmp_path / "fine.csv")
    for labels in (both_sheet, fine_sheet):
        options = (*SMOKE, "--model", model, "--positive", "tumour", "--out", labels.with_suffix(".ovlib"))
        assert run_ovlib("train", labels, *options) == 0
    assert run_ovlib("predict", tmp_path / "both.ovlib", both_sheet, "--out", tmp_path / "out") == 0
    assert sorted(path.stem for path in tmp_path.glob("out/*.geojson")) == [f"{n:03}" for n in range(12)]
    for training_sheet, source, expected_text in (
        (both_sheet, fine_sheet, "2 magnifications"),
        (fine_sheet, both_sheet, "1 magnification"),
    ):
        assert (
            run_ovlib("predict", training_sheet.with_suffix(".ovlib"), source, "--out", tmp_path / "out") == 1
        )
        assert f"trained on 6 features per patch at {expected_text}" in capsys.readouterr().err
        assert read_result_table(tmp_path / "out/predictions.csv")["predicted"].isna().all()
        assert not list(tmp_path.glob("out/*.geojson"))


def test_evaluate_ignores_output_directory_among_class_directories(slides, tmp_path):
    for row in slides.itertuples():
        (tmp_path / row.label).mkdir(exist_ok=True)
        shutil.copy(row.path, tmp_path / row.label)
    assert (
        run_ovlib("evaluate", tmp_path, *SLIDES, "--out", tmp_path / "r") == 2
    )  # patients are not identified
    options = (*SLIDES, "--one-file-per-patient", "--repeats", 1, "--out", tmp_path / "r")
    for folds in (2, 3, 3):  # the second run archives the masks of the first
        assert run_ovlib("evaluate", tmp_path, *options, "--folds", folds) == 0
        assert len(read_result_table(tmp_path / "r/files.csv")) == 8


def test_commands_do_not_overwrite_user_files_or_other_command_outputs(regions, tmp_path, capsys):
    labels = write_sheet(regions, tmp_path / "predictions.csv")
    expected = labels.read_bytes()
    assert run_ovlib("train", labels, *SMOKE, "--out", labels) == 2
    assert run_ovlib("evaluate", labels, *SMOKE, "--out", tmp_path) == 2
    assert run_ovlib("train", labels, *SMOKE, "--out", tmp_path / "m") == 0
    assert run_ovlib("predict", tmp_path / "m", labels, "--out", tmp_path) == 2
    assert labels.read_bytes() == expected and capsys.readouterr().err.count("will not replace") == 3
    assert run_ovlib("evaluate", labels, *SMOKE, "--folds", 2, "--repeats", 1, "--out", tmp_path / "out") == 0
    assert run_ovlib("predict", tmp_path / "m", labels, "--out", tmp_path / "out") == 2
    assert "results of `ovlib evaluate`" in capsys.readouterr().err


def test_agreement_prints_fleiss_kappa_and_rejects_missing_file(tmp_path, capsys):
    (tmp_path / "r.csv").write_text("case,Ann,Bo\n1,a,a\n2,a,b\n3,b,b\n4,b,b\n")
    assert run_ovlib("agreement", tmp_path / "r.csv", "--json") == 0
    chance = (3 / 8) ** 2 + (5 / 8) ** 2
    assert json.loads(capsys.readouterr().out)["fleiss"] == pytest.approx((0.75 - chance) / (1 - chance))
    assert run_ovlib("agreement", tmp_path / "r.csv") == 0 and "4 cases, 2 raters" in capsys.readouterr().out
    assert run_ovlib("agreement", tmp_path / "deleted.csv") == 2


def test_evaluate_removes_stale_masks_but_keeps_user_files(tmp_path):
    features = write_sheet(write_cohort(tmp_path, write_feature_file, ".h5"), tmp_path / "a.csv")
    write_text("from an earlier run", tmp_path / "out/masks/old.mask.png")
    (tmp_path / "out/masks/mine.mask.png").write_text("the user's")
    assert run_ovlib("evaluate", features, *SMOKE, "--folds", 2, "--out", tmp_path / "out") == 0
    assert [path.name for path in tmp_path.glob("out/masks/*.png")] == ["mine.mask.png"]


def test_commands_reject_inapplicable_options(tmp_path, capsys):
    assert run_ovlib("evaluate", "musk1", "--label-column", "grade", "--out", tmp_path) == 2
    assert "not for musk1" in capsys.readouterr().err
    assert run_ovlib("train", "musk1", "--out", tmp_path) == 2
    assert "is a directory" in capsys.readouterr().err
