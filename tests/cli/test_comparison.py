import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from ovlib._utils.outputs import write_csv
from ovlib.cli import main


def make_table(signal, classes=("benign", "tumor")):
    y = np.arange(60) % 2
    score = np.random.default_rng(round(10 * signal)).normal(signal * (2 * y - 1))
    keys = {"patient": [f"{n:03}" for n in range(60)], "repeat": 0, "fold": np.arange(60) % 5}
    labels = {"label": np.take(classes, y), "predicted": np.take(classes, score > 0)}
    return pd.DataFrame(keys | labels | {f"score_{classes[0]}": -score, f"score_{classes[1]}": score})


@pytest.fixture
def run_compare(tmp_path, capsys):
    def run(a, b, **options):
        write_csv(a, tmp_path / "a" / "predictions.csv")
        (tmp_path / "b").mkdir(exist_ok=True)
        b.to_csv(tmp_path / "b" / "predictions.csv", index=False, **options)
        status = main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"])
        output = capsys.readouterr()
        return status, output.err if status else json.loads(output.out)

    return run


@pytest.mark.parametrize("classes", [("benign", "tumor"), ("+", "-"), ("NA", "01")])
def test_compare_reports_first_minus_second(run_compare, classes):
    a, b = make_table(2, classes), make_table(0.1, classes)
    status, result = run_compare(a, b)
    accuracies = [balanced_accuracy_score(t["label"], t["predicted"]) for t in (a, b)]
    aucs = [roc_auc_score(t["label"] == classes[1], t[f"score_{classes[1]}"]) for t in (a, b)]
    assert status == 0
    for metric, values in {"balanced_accuracy": accuracies, "auc": aucs}.items():
        assert result[metric]["difference"] == pytest.approx(values[0] - values[1])
        assert (
            0 < result[metric]["interval"][0] < result[metric]["difference"] < result[metric]["interval"][1]
        )
        assert result[metric]["pvalue"] < 0.05


def test_compare_reads_table_saved_by_a_spreadsheet(run_compare):
    _, result = run_compare(
        make_table(1), make_table(1)[::-1].rename(columns=str.title), sep=";", decimal=","
    )
    assert {(row["difference"], row["pvalue"]) for row in result.values()} == {(0, 1)}


def test_compare_gives_null_auc_without_scores(run_compare):
    _, result = run_compare(make_table(1), make_table(2).iloc[:, :5])
    assert result["auc"]["difference"] is None and result["accuracy"]["difference"] < 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.assign(fold=np.arange(60) // 12), "not evaluated on the same splits"),
        (lambda table: table[1:], "tests patient 000"),
        (lambda table: table.replace("benign", "rest"), "not evaluated on the same splits"),
        (lambda table: pd.concat([table, table[:1]]), "row 62"),
        (lambda table: table.drop(columns="fold"), "as `ovlib evaluate` writes"),
        (lambda table: table.assign(score_tumor="high"), "must hold numbers"),
    ],
)
def test_compare_refuses_incomparable_predictions(run_compare, edit, message):
    status, error = run_compare(make_table(1), edit(make_table(2)))
    assert status == 2 and message in error
