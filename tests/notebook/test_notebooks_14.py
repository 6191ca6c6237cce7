from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from sklearn.model_selection import ParameterGrid

from ovlib.notebook import make_contenders
from ovlib.report.execution import list_notebooks
from ovlib.report.index_page import REQUIRED_OUTPUTS
from ovlib.study import Study
from ovlib.study.profiles import PROFILES

MODEL_NAMES = ["Mean pooling", "Convex-hull SVM", "Latent SVM", "Attention MIL", "Transformer MIL"]


def test_14_scores_each_method_or_records_not_run(run_notebook):
    run = run_notebook("14")
    table = run.read_table("today_methods", index_col=0)[["K-means", "Transformer"]]
    assert table.index.tolist() == [*MODEL_NAMES, "ovlib ensemble", "Elsewhere"]
    assert (table.fillna("not run") != "not run").sum().sum() == len(run.numbers["methods"])
    assert len(run.numbers["methods"]) >= (6 if find_spec("torch") else 4)
    assert (table == "not run").any().any() == ("today_methods" in run.not_run)
    for name, value in run.numbers["methods"].items():
        features, model = name.split(", ")
        assert table.loc[model, features].startswith(f"{value:.2f}")


def test_14_gains_are_relative_to_published_method(run_notebook):
    run = run_notebook("14")
    first, *others = run.numbers["steps"].values()
    gains = (
        run.read_table("today_steps")["gain on the paper"]
        .dropna()
        .str.split()
        .str[0]
        .str.lstrip("'")
        .astype(float)
    )
    assert gains.tolist() == pytest.approx(np.subtract(others, first), abs=0.0051)


def test_contenders_have_equal_tuning_budgets():
    study = Study("phantom", replace(PROFILES["smoke"], grid_size=2))
    models = [contender.model for contender in make_contenders(study, study.features()).values()]
    assert {(len(ParameterGrid(model.grid)), model.n_folds, model.random_state) for model in models} == {
        (2, 2, 0)
    }


def test_notebooks_write_every_required_table_and_figure(run_notebook):
    written = set()
    for notebook in list_notebooks():
        run = run_notebook(notebook.number)
        written |= {path.name for path in run.directory.glob("*/*") if path.stat().st_size}
    expected = [f"bentaieb_{kind}{n}" for kind in ("table", "figure") for n in range(1, 7)]
    assert sorted(REQUIRED_OUTPUTS) == sorted([*expected, "dundar_figure1", "dundar_figure2"])
    suffixes = {name: (".csv", ".tex") if "table" in name else (".png", ".pdf") for name in REQUIRED_OUTPUTS}
    assert {name + suffix for name in REQUIRED_OUTPUTS for suffix in suffixes[name]} <= written
