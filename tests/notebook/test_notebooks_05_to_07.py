"""Notebooks 05 to 07, and their fallbacks for a cohort of one level."""

import numpy as np
import pytest
from scipy.stats import binomtest

from ovlib.notebook.published import load_published_table
from tests import cohort_files


def parse_intervals(cells):
    """Parse cells such as "76.2 (68 to 84)" into the columns value, low and high."""
    return cells.str.extract(r"(?P<value>\S+) \((?P<low>\S+) to (?P<high>\S+)\)").astype(float)


def test_05_table3_includes_published_values(run_notebook):
    run, paper = run_notebook("05"), load_published_table("bentaieb_table3")
    table = run.read_table("bentaieb_table3", index_col=0)
    assert table.index.tolist() == [*paper.columns, "Majority class"]
    for model in paper.index:
        assert table[f"{model}, published"].dropna().tolist() == paper.loc[model].tolist()
        actual = parse_intervals(table[model].drop("Majority class"))
        assert actual.index[actual["value"].isna()].tolist() == ["CNN"] * (
            "bentaieb_table3_cnn" in run.not_run
        )
        actual = actual.dropna()
        assert actual["value"].between(actual["low"] - 0.5, actual["high"] + 0.5).all()
        assert table.loc["Majority class", model] == "20.0"
    accuracy = run.numbers["accuracy"]["CSP"]
    assert 100 * run.numbers["gain"] == pytest.approx(accuracy["Latent SVM"] - accuracy["Linear SVM"])
    times = run.read_table("bentaieb_table3_times", index_col=0)
    assert (
        times["Encoding, published (h)"].tolist()
        == load_published_table("bentaieb_table3_times").iloc[1].tolist()
    )
    assert times["Encoding (s)"].drop("CNN").notna().all()
    assert (run.directory / "figures" / "bentaieb_figure4.png").exists()


def test_06_table4_reports_best_level_sets_consistent_with_table3(run_notebook):
    run = run_notebook("06")
    table = run.read_table("bentaieb_table4", index_col=[0, 1])
    for kind, accuracy_by_levels in run.numbers["accuracy"].items():
        assert len(accuracy_by_levels) == 10
        assert 100 * accuracy_by_levels["10x"] == pytest.approx(
            run_notebook("05").numbers["accuracy"][kind]["Latent SVM"]
        )
        best = [
            max(value for name, value in accuracy_by_levels.items() if len(name.split()) == n)
            for n in (1, 2, 3, 4)
        ]
        actual = parse_intervals(table.loc[kind, "Optimistic accuracy"])["value"]
        assert actual.tolist() == pytest.approx(100 * np.array([*best, max(best)]), abs=0.051)
        assert (
            table.loc[kind, "Published"].dropna().tolist()
            == load_published_table("bentaieb_table4")[kind].tolist()
        )
        assert table.loc[(kind, "4"), "Optimistic accuracy"] == table.loc[(kind, "4"), "Fair accuracy"]


def test_07_table5_has_exact_intervals_and_published_values(run_notebook):
    table, paper = run_notebook("07").read_table("bentaieb_table5"), load_published_table("bentaieb_table5")
    assert table["Method"].tolist() == paper.index.tolist()
    assert table[["Train, published", "Test, published"]].to_numpy() == pytest.approx(paper.iloc[:, 1:])
    assert table["Our patients"].tolist() == [5, 8, 11, 15] * 5
    assert table["Train"].between(0, 100).all()
    for value, *interval in parse_intervals(table["Test"]).to_numpy():
        exact = binomtest(round(value * 15 / 100), 15).proportion_ci()
        assert interval == pytest.approx(100 * np.array(exact), abs=0.5)


def test_07_imbalance_table_marks_infeasible_ratio(run_notebook):
    table = run_notebook("07").read_table("bentaieb_imbalance", index_col=0)
    for model, reference in load_published_table("bentaieb_imbalance").items():
        np.testing.assert_array_equal(table[f"{model}, published"], reference)
        assert parse_intervals(table[model]).iloc[:3].stack().between(0, 1).all()
        assert table.loc["4:1", model] == "too few patients"


@pytest.fixture(scope="module")
def one_level_manifest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("one_level")
    rows = cohort_files.write_cohort(directory, cohort_files.write_region, ".png", size=(80, 80))
    return cohort_files.write_sheet(rows, directory / "sheet.csv")


@pytest.mark.parametrize(
    ("number", "expected_not_run"),
    [
        ("06", {"bentaieb_table4_deeper"}),
        ("07", {"bentaieb_table5_deeper", "bentaieb_table5_mil"}),
        ("17", {"claims about levels"}),
    ],
)
def test_notebooks_record_not_run_items_for_single_level_cohort(
    run_notebook, one_level_manifest, number, expected_not_run
):
    assert expected_not_run <= set(run_notebook(number, one_level_manifest).not_run)
