"""Notebooks 00 to 04: results checked against identities, published tables and the equations."""

from types import SimpleNamespace

import cv2
import numpy as np
import pandas as pd
import pytest

from ovlib.study.profiles import PROFILES

PER_CLASS = PROFILES["smoke"].patients_per_class


def list_figures(run):
    return {path.stem for path in run.directory.glob("figures/*.png")}


def test_00_majority_vote_misclassifies_small_tumor(run_notebook):
    run = run_notebook("00")
    toy_predictions = run.read_table("toy_calls", index_col=0)
    assert toy_predictions["By vote"].tolist() == [False, True, False]
    assert toy_predictions["By the highest score"].tolist() == [False, True, True]
    assert "weak_supervision" in list_figures(run)


def test_01_table2_has_patient_counts_and_published_counts(run_notebook):
    run = run_notebook("01")
    table = run.read_table("bentaieb_table2", index_col=0)
    assert table.index.tolist() == ["HGSC", "EN", "MC", "LGSC", "CC"]
    assert (table[["Training", "Test"]] == PER_CLASS / 2).all(axis=None)
    assert table[["Published training", "Published test"]].sum().tolist() == [68, 65]
    assert run.numbers["majority"] == pytest.approx(1 / 5)
    assert "bentaieb_figure1" in list_figures(run)


def test_01_table2_omits_published_counts_for_other_classes(run_notebook):
    table = run_notebook("01", "ebhi").read_table("bentaieb_table2", index_col=0)
    assert "HGSC" not in table.index and "Published test" not in table
    assert table[["Training", "Test"]].sum().sum() == 4 * PER_CLASS


@pytest.mark.parametrize(("cohort", "chance"), [("phantom", 1 / 5), ("ebhi", 1 / 4)])
def test_01_patch_level_split_leaks_shuffled_labels(run_notebook, cohort, chance):
    numbers = run_notebook("01", cohort).numbers
    assert numbers["shuffled_by_patch"] > chance + 0.15
    assert (
        numbers["shuffled_by_patient"] < chance + 0.1
    )  # no lower bound: the variance is high with few patients


def test_02_pyramid_matches_published_geometry(run_notebook):
    run = run_notebook("02")
    levels = run.read_table("pyramid_levels")
    assert levels["Paper's patches"].tolist() == [3, 15, 60, 240]
    assert levels["True magnification"].tolist() == ["2x", "4x", "8x", "16x"]
    assert levels["Our patches"].between(levels["Paper's patches"] / 2, levels["Paper's patches"]).all()
    assert levels["Our µm a pixel"].tolist() == pytest.approx([5, 2.5, 1.25, 0.625])
    boxes = run.numbers["first_root"]
    left, top, side, _ = boxes[0]
    normalized_boxes = {((x - left) / side, (y - top) / side, width / side) for x, y, width, _ in boxes}
    toy = {tuple(square) for level in run.numbers["toy_tree"] for square in level}
    assert normalized_boxes <= toy and len(normalized_boxes) > len(toy) / 2
    assert run.numbers["paper_coverage"] == pytest.approx(0.12)
    assert {"bentaieb_figure2", "bentaieb_figure3"} <= list_figures(run)
    assert ("real_pyramids" in list_figures(run)) != ("real_pyramids" in run.not_run)


def test_03_encoder_matches_reference_implementation(run_notebook):
    numbers = run_notebook("03").numbers
    assert numbers["encoder_error"] < 1e-4
    assert numbers["n_features"] == 4 * numbers["n_words"]


def test_03_distance_and_filter_codes_match_worked_example(run_cells):
    # The squared distances from (1, 0) are 1, 4 and 10, with a mean of 5.
    encoder, descriptors = SimpleNamespace(centroids_=np.array([[0, 0], [3, 0], [0, 3]])), np.array([[1, 0]])
    namespace = run_cells(
        "03", "def compute_codes(", "g, h =", encoder=encoder, stages={"Whitened": descriptors}
    )
    assert namespace["compute_codes"](descriptors, encoder.centroids_).tolist() == [[4, 1, 0]]
    assert (descriptors @ namespace["g"].T + namespace["h"]).tolist() == [[4, 1, -5]]


def test_03_encoder_matches_reference_on_real_tissue(run_notebook, mirror):
    assert "real_words" in list_figures(run_notebook("03"))  # its cell asserts the equality first


def test_04_exact_inference_scores_higher_than_sequential(run_notebook):
    toy = run_notebook("04").numbers["toy"]
    assert toy["Sequential"] < toy["Exact"] == toy["Enumeration"]


@pytest.mark.parametrize("cohort", ["phantom", "ebhi"])
def test_04_objective_decreases_and_patch_scores_sum_to_decision(run_notebook, cohort):
    run = run_notebook("04", cohort)
    objective, best, _ = np.transpose(run.numbers["history"])
    assert best == pytest.approx(np.minimum.accumulate(objective))
    assert best[-1] < best[0]
    assert run.numbers["by_hand"] == pytest.approx(run.numbers["by_model"], abs=1e-5)
    assert run.read_table("one_split")["Published accuracy, three levels"].item() == 80
    assert {"V", "w", "ν"} <= set(run.read_table("bentaieb_table1")["Symbol"])


@pytest.fixture(scope="module")
def small_manifest(tmp_path_factory):
    """A manifest with a `split` column and eight patients, each with one region too small for two levels."""
    directory, rng = tmp_path_factory.mktemp("regions"), np.random.default_rng(0)
    rows = []
    for n in range(8):
        pixels = np.clip(rng.normal((200, 120, 210), 10 + 15 * (n % 2), (80, 80, 3)), 0, 255)
        cv2.imwrite(str(directory / f"{n}.png"), pixels.astype(np.uint8))
        rows.append((f"{n}.png", ["smooth", "$rough_$"][n % 2], "roi", "test" if n > 5 else "train"))
    pd.DataFrame(rows, columns=["path", "label", "kind", "split"]).rename_axis("patient").to_csv(
        directory / "sheet.csv"
    )
    return directory / "sheet.csv"


def test_01_table2_uses_manifest_split(run_notebook, small_manifest):
    table = run_notebook("01", small_manifest).read_table("bentaieb_table2", index_col=0)
    assert table.loc["smooth", ["Training", "Test"]].tolist() == [3, 1]


def test_02_missing_levels_are_nan(run_notebook, small_manifest):
    levels = run_notebook("02", small_manifest).read_table("pyramid_levels")
    assert levels["Our patches"].dropna().tolist() == [1]
    assert levels["Our µm a pixel"].isna().all()
