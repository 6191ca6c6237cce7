import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from ovlib.errors import InputError, Unavailable
from ovlib.notebook.outputs import NotebookOutputs
from ovlib.notebook.published import load_published_table
from ovlib.plots.metrics import plot_roc
from ovlib.plots.style import use_style
from tests.plots.test_metrics import SPECIAL_NAMES


def test_notebook_outputs_writes_escaped_files_and_index(tmp_path):
    use_style()
    scores = {f"score_{name}": row for name, row in zip(SPECIAL_NAMES, np.eye(3), strict=True)}
    predictions = pd.DataFrame({"label": SPECIAL_NAMES, **scores})
    outputs = NotebookOutputs(tmp_path, "<i>$_$", "smoke", "05_features")
    frame = pd.DataFrame(
        {"<u>": SPECIAL_NAMES, "auc": [0.5, 0.25, np.nan]}, pd.Index(SPECIAL_NAMES, name="<s>")
    )
    html = outputs.save_table("bentaieb_table3", frame, "100% <em>")._repr_html_()
    outputs.save_figure(
        "dundar_figure2", plot_roc(predictions, SPECIAL_NAMES), "Curves", cohort="ducts (synthetic)"
    )
    outputs.record_sentence("A sentence.")
    with outputs.skip_if_unavailable("bentaieb_table3_cnn"):
        raise Unavailable("no weights")
    with pytest.raises(InputError), outputs.skip_if_unavailable("other"):
        raise InputError("not suppressed")

    assert not any(tag in html for tag in ("<b>", "<i>", "<u>", "<s>", "<em>")) and "0.50" in html
    saved = pd.read_csv(tmp_path / "tables/bentaieb_table3.csv")
    assert saved.columns.tolist() == ["<s>", "<u>", "auc", "cohort", "profile"]
    latex = (tmp_path / "tables/bentaieb_table3.tex").read_text()
    assert r"\$\textbackslash{}nope\_\$" in latex and r"100\%" in latex and "smoke profile" in latex
    assert plt.imread(tmp_path / "figures/dundar_figure2.png").std() > 0
    assert (tmp_path / "figures/dundar_figure2.pdf").read_bytes().startswith(b"%PDF")
    index = json.loads((tmp_path / "items/05_features.json").read_text())
    assert [item["kind"] for item in index["items"]] == ["table", "figure", "sentence", "not_run"]
    with pytest.raises(InputError, match="suffix"):
        outputs.save_table("bentaieb_table3", frame, "Again", cohort="another")


def test_save_table_preserves_multiindex_columns(tmp_path):
    frame = load_published_table("bentaieb_table5").pivot(columns="training_patients")
    html = NotebookOutputs(tmp_path, "c", "smoke", "07").save_table("t", frame, "Nested")._repr_html_()
    assert 'colspan="4"' in html and "91.6" in html
    saved = pd.read_csv(tmp_path / "tables/t.csv", header=[0, 1], index_col=0)
    assert saved.loc["3 levels", ("test", "60")] == 90


def test_save_table_writes_multiindex_rows_without_multirow(tmp_path):
    frame = load_published_table("bentaieb_table5").set_index("training_patients", append=True)
    NotebookOutputs(tmp_path, "c", "smoke", "07").save_table("t", frame, "Nested")
    latex = (tmp_path / "tables/t.tex").read_text()
    assert "multirow" not in latex and "\nSVM & 20 & 100.0 & 40.0 \\\\\n & 40 & 100.0 & 50.0" in latex


def test_notebook_outputs_writes_no_files_without_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = NotebookOutputs("", "ebhi", "quick", "01")
    assert "ebhi, quick profile" in repr(outputs.save_table("t", pd.DataFrame({"a": [1]}), "One"))
    outputs.save_figure("f", plt.subplots()[0], "Empty")
    assert not list(tmp_path.iterdir())


def test_save_figure_includes_source_label(tmp_path):
    fig, ax = plt.subplots()
    NotebookOutputs(tmp_path, "ebhi", "quick", "01").save_figure("f", fig, "Empty axes")
    bottom_right = plt.imread(tmp_path / "figures/f.png")[-24:, -150:, :3]
    assert (bottom_right < 0.7).mean() > 0.02


def test_show_findings_lists_each_finding_once_by_source(capsys):
    outputs = NotebookOutputs(None, "ebhi", "quick", "00")
    for text, cohort in [("A.", None), ("B.", "toy"), ("A.", None), ("C.", None)]:
        outputs.record_finding(text, cohort)
    outputs.record_sentence("No finding.")
    capsys.readouterr()
    outputs.show_findings()
    assert capsys.readouterr().out == "ebhi, quick profile:\n- A.\n- C.\ntoy, quick profile:\n- B.\n"
