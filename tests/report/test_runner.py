"""`reproduce_papers` and its report, on minimal notebooks and stub cohorts."""

import json
import os
import re
import sys
import time
from html import unescape
from pathlib import Path

import nbformat
import pytest
from filelock import FileLock
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from ovlib._utils import files
from ovlib.cohorts.cohort import Cohort, Entry
from ovlib.errors import InputError, Unavailable
from ovlib.notebook.outputs import NotebookOutputs
from ovlib.report import runner, scheduler
from ovlib.report.runner import reproduce_papers

MARKDOWN_CELL = r"""# 01. First
See [the next](12_second.ipynb#Top) and [the manual](../docs/index.md), with $a < b$ and

$$\begin{aligned} x &= 1 \\ y &= 2 \end{aligned}$$
"""
OUTPUT_CELL = """
import os, sys, ipywidgets, pandas as pd
from tqdm import tqdm
from ovlib.notebook.outputs import NotebookOutputs
results = NotebookOutputs(out, "phantom (synthetic)" if cohort == "phantom" else cohort, profile, "01_first")
print(sys.executable, ratings, os.environ["OVLIB_WORKERS"], os.environ["OVLIB_HEADLESS"])
results.save_table("bentaieb_table2", pd.DataFrame({"<script>": [seed]}), "Counts <script>")
results.record_sentence("Said <script>")
results.record_not_run("bentaieb_table3_cnn", "no weights")
list(tqdm(range(3)))
ipywidgets.IntSlider()
"""
FAILING_CELL = """
import os
assert "ratings" not in dir()
if cohort == "ucsb":
    os._exit(1)
if cohort == "ebhi":
    raise ValueError("broken <script>")
"""


@pytest.fixture
def stub_project(tmp_path, monkeypatch):
    """Two notebooks, and a stub `load_cohort` for which `musk1`, `musk2` and `elephant` are unavailable."""
    directory = tmp_path / "notebooks"
    directory.mkdir()
    standard = 'cohort = ""\nprofile = ""\nseed = 0\nout = ""\n'
    for name, extra, code in [("01_first", 'ratings = ""', [OUTPUT_CELL]), ("12_second", "", [FAILING_CELL])]:
        cells = [
            new_markdown_cell(MARKDOWN_CELL),
            new_code_cell(standard + extra, metadata={"tags": ["parameters"]}),
        ]
        metadata = {"ovlib": {"features": name == "12_second"}}
        document = new_notebook(cells=cells + [new_code_cell(c) for c in code], metadata=metadata)
        nbformat.write(document, directory / f"{name}.ipynb")

    def load_cohort(source, profile):
        if source in ("musk1", "musk2", "elephant"):
            raise Unavailable("no network")
        kind = "features" if "features" in Path(source).name else "roi"
        return Cohort(
            Path(source).stem, (Entry(Path(source), "p", "a", kind),), ("a",), synthetic=source == "phantom"
        )

    monkeypatch.setattr(runner, "load_cohort", load_cohort)
    monkeypatch.setattr(runner, "compute_fingerprint", lambda cohort: "same")
    monkeypatch.setattr(files, "get_resource_directory", lambda name: tmp_path / name)
    monkeypatch.setenv("OVLIB_WORKERS", "2")


@pytest.fixture
def stub_tables(stub_project, monkeypatch):
    """Replace `execute_notebook` by a stub that writes the tables which the returned dict lists."""
    tables = {"01_first": ["bentaieb_table2"], "12_second": ["dundar_auc"]}

    def write_tables(notebook, parameters, worker_count, on_start):
        results = NotebookOutputs(
            parameters["out"], parameters["cohort"], parameters["profile"], notebook.name
        )
        for name in tables[notebook.name]:
            if name == "Ctrl-C":
                raise KeyboardInterrupt
            results.save_table(name, {"seed": [parameters["seed"]]}, f"Caption of {name}")
        return new_notebook(), None

    monkeypatch.setattr(scheduler, "execute_notebook", write_tables)
    return tables


def read_json(path):
    return json.loads(path.read_text())


def test_reproduce_continues_after_failures_and_reports_them(stub_project, tmp_path, monkeypatch):
    other_kernel = tmp_path / "jupyter/kernels/python3/kernel.json"
    other_kernel.parent.mkdir(parents=True)
    other_kernel.write_text(json.dumps({"argv": ["false"], "display_name": "Other", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    output_directory = tmp_path / "out {braces} 'quotes'"

    assert (
        reproduce_papers(None, "smoke", None, output_directory, seed=7, parameters={"ratings": Path("r.csv")})
        == 1
    )

    run = read_json(output_directory / "run.json")
    statuses = {
        name: [n["status"] for n in cohort["notebooks"].values()] for name, cohort in run["cohorts"].items()
    }
    assert statuses == {"ebhi": ["done", "failed"], "phantom": ["done", "done"], "ucsb": ["failed"]}
    assert [omission["cohort"] for omission in run["not_run"] if omission["reason"] == "no network"] == [
        "musk1",
        "elephant",
    ]
    executed = nbformat.read(output_directory / "ebhi/notebooks/01_first.ipynb", 4)
    assert executed.cells[-1].outputs[0].text == f"{sys.executable} r.csv 1 1\n"

    report = (output_directory / "index.html").read_text(encoding="utf-8")
    assert all(
        text in report for text in ("no network", "no weights", "ValueError: broken", "Kernel died", "Said")
    )
    assert report.index("ebhi/tables/bentaieb_table2") < report.index("phantom/tables/bentaieb_table2")
    for path in output_directory.rglob("*.html"):
        page = path.read_text(encoding="utf-8")
        assert "<script" not in page
        for link in re.findall(r'(?:href|src)="([^"#]+)', page):
            assert (path.parent / link).exists(), (path, link)
    page = (output_directory / "ebhi/notebooks/01_first.html").read_text(encoding="utf-8")
    assert 'href="12_second.html#Top"' in page and page.count("<mtr>") == 2
    text = unescape(re.sub("<[^>]+>", "", page))
    assert re.findall(r"^ratings = (.*)", text, re.MULTILINE) == ['"r.csv"']
    assert re.findall(r"^out = (.*)", text, re.MULTILINE) == ['".../ebhi"']
    assert text.count("The report") == text.count("Next: 12") == 2 and "Previous" not in text
    assert '"01_first.html">Previous: 01' in (output_directory / "ebhi/notebooks/12_second.html").read_text(
        "utf-8"
    )
    assert "it/s" not in page and "IntSlider(value" not in page
    nbformat.validate(nbformat.read(output_directory / "ebhi/notebooks/12_second.ipynb", 4))


def test_reproduce_replaces_only_results_of_selected_notebooks(stub_tables, tmp_path):
    output_directory = tmp_path / "out"
    assert reproduce_papers(["ebhi"], "smoke", None, output_directory) == 0
    stub_tables["01_first"] = ["bentaieb_table1"]
    assert reproduce_papers(["ebhi"], "smoke", [1], output_directory) == 0
    assert sorted(path.stem for path in output_directory.glob("ebhi/tables/*.csv")) == [
        "bentaieb_table1",
        "dundar_auc",
    ]
    report = (output_directory / "index.html").read_text(encoding="utf-8")
    assert "Caption of dundar_auc" in report and "Caption of bentaieb_table2" not in report
    assert report.count("kept from an earlier run") == 1


@pytest.mark.parametrize(
    "profile, seed, fingerprint", [("quick", 0, "same"), ("smoke", 1, "same"), ("smoke", 0, "new")]
)
def test_reproduce_archives_results_of_other_settings(
    monkeypatch, stub_tables, tmp_path, profile, seed, fingerprint
):
    output_directory = tmp_path / "out"
    reproduce_papers(["ebhi"], "smoke", None, output_directory)
    monkeypatch.setattr(runner, "compute_fingerprint", lambda cohort: fingerprint)
    reproduce_papers(["ebhi"], profile, ["01"], output_directory, seed)
    assert "Caption of dundar_auc" not in (output_directory / "index.html").read_text(encoding="utf-8")
    assert not (output_directory / "ebhi/tables/dundar_auc.csv").exists()
    assert len(list(output_directory.glob("earlier/*-smoke-seed0/ebhi/tables/*.csv"))) == 2


def test_reproduce_records_interruption_and_resumes(stub_tables, tmp_path):
    output_directory = tmp_path / "out"
    stub_tables["12_second"].append("Ctrl-C")
    with pytest.raises(KeyboardInterrupt):
        reproduce_papers(["ebhi"], "smoke", None, output_directory)
    assert [omission["notebook"] for omission in read_json(output_directory / "run.json")["not_run"]] == [
        "12_second"
    ]
    assert "Caption of dundar_auc" not in (output_directory / "index.html").read_text(encoding="utf-8")
    stub_tables["12_second"].pop()
    assert reproduce_papers(["ebhi"], "smoke", None, output_directory) == 0
    assert read_json(output_directory / "run.json")["not_run"] == []


@pytest.mark.parametrize(
    "name",
    [
        "index.html",
        "ebhi/notebooks/12_second.ipynb",
        "ebhi/tables/dundar_auc.csv",
        "ebhi/tables/bentaieb_table5.csv",
    ],
)
def test_reproduce_rejects_modified_output_before_writing(stub_tables, tmp_path, name):
    output_directory = tmp_path / "out"
    reproduce_papers(["ebhi"], "smoke", None, output_directory)
    (output_directory / name).write_text("edited")
    expected = {path: path.read_bytes() for path in output_directory.rglob("[!.]*.*")}
    with pytest.raises(InputError, match=Path(name).name):
        reproduce_papers(["ebhi"], "smoke", None, output_directory)
    assert expected == {path: path.read_bytes() for path in output_directory.rglob("[!.]*.*")}


def test_reproduce_assigns_unique_directories_and_applicable_notebooks(stub_tables, tmp_path):
    manifests = [tmp_path / name for name in ("a/ebhi.csv", "b/ebhi.csv", "c/my features.csv")]
    for path in manifests:
        path.parent.mkdir()
        path.touch()
    reproduce_papers(manifests, "smoke", None, tmp_path / "out")
    reproduce_papers(manifests[1:], "smoke", None, tmp_path / "out")
    cohorts = read_json(tmp_path / "out/run.json")["cohorts"]
    assert {name: len(cohort["notebooks"]) for name, cohort in cohorts.items()} == {
        "ebhi-2": 2,
        "ebhi-3": 2,
        "my_features": 1,
    }


def test_reproduce_rejects_invalid_arguments_before_writing(stub_tables, tmp_path):
    output_directory = tmp_path / "out"
    with pytest.raises(Unavailable):
        reproduce_papers(["musk1"], "smoke", None, output_directory)
    with pytest.raises(InputError, match="one of 01, 12, got 99"):
        reproduce_papers(None, "smoke", ["99"], output_directory)
    with pytest.raises(InputError, match="ratngs"):
        reproduce_papers(None, "smoke", None, output_directory, parameters={"ratngs": "r.csv"})
    with pytest.raises(InputError, match="no images"):
        reproduce_papers(["ucsb"], "smoke", ["01"], output_directory)
    assert not output_directory.exists()
    with FileLock(output_directory / ".ovlib-lock"), pytest.raises(InputError, match="another run"):
        reproduce_papers(["ebhi"], "smoke", None, output_directory)


def test_index_page_lists_missing_outputs(stub_tables, tmp_path):
    stub_tables["01_first"] = [f"bentaieb_table{number}" for number in (1, 2, 3, 5)]
    reproduce_papers(["ebhi"], "smoke", ["01"], tmp_path)
    report = (tmp_path / "index.html").read_text(encoding="utf-8")
    bentaieb, dundar = re.findall(r"No output for (.*) of ", report)
    assert re.findall(r"Table \d", bentaieb) == ["Table 4", "Table 6"] and dundar == "Figure 1, Figure 2"


def test_reproduce_returns_1_if_default_cohort_is_unavailable(stub_tables, tmp_path, capsys):
    assert reproduce_papers(None, "smoke", ["12"], tmp_path) == 1
    assert "Unavailable cohorts: musk1, elephant" in capsys.readouterr().err
    assert (tmp_path / "ucsb/tables/dundar_auc.csv").exists()


def test_reproduce_keeps_previous_results_on_interrupt(stub_tables, tmp_path):
    reproduce_papers(["ebhi"], "smoke", None, tmp_path)
    expected = {path: path.read_bytes() for path in tmp_path.glob("ebhi/*/[!.]*")}
    stub_tables["01_first"] = ["bentaieb_table1", "Ctrl-C"]
    with pytest.raises(KeyboardInterrupt):
        reproduce_papers(["ebhi"], "smoke", ["01"], tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.glob("ebhi/*/[!.]*")} == expected
    assert "Caption of bentaieb_table2" in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_reproduce_archives_results_only_if_parameters_change(stub_tables, tmp_path):
    for ratings, expected_count in (("a.csv", 0), ("a.csv", 0), ("b.csv", 1)):
        reproduce_papers(["ebhi"], "smoke", None, tmp_path, parameters={"ratings": ratings})
        assert len(list(tmp_path.glob("earlier/*/ebhi/tables/*.csv"))) == expected_count


def test_reproduce_rejects_cohort_without_patient_ids(stub_tables, tmp_path, monkeypatch):
    cohort = Cohort("own", (Entry(tmp_path, "p", "a", "roi"),), ("a",), has_patient_ids=False)
    monkeypatch.setattr(runner, "load_cohort", lambda *_, **__: cohort)
    for options in (None, {"mpp": 0.5}):
        with pytest.raises(InputError, match="--one-file-per-patient"):
            reproduce_papers([tmp_path], "smoke", None, tmp_path / "out", manifest_options=options)


def test_reproduce_starts_kernel_with_long_tmpdir(stub_project, tmp_path, monkeypatch):
    (directory := tmp_path / ("t" * 94)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    assert reproduce_papers(["phantom"], "smoke", ["12"], tmp_path / "out") == 0


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
def test_reproduce_kills_running_kernel_on_sigint(stub_project, tmp_path):
    path = tmp_path / "notebooks/12_second.ipynb"
    document = nbformat.read(path, 4)
    document.cells[-1].source = f"""
import os, pathlib, signal, time
signal.signal(signal.SIGINT, signal.SIG_IGN)
pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(os.getpid()))
os.kill({os.getpid()}, signal.SIGINT)
time.sleep(60)
"""
    nbformat.write(document, path)
    with pytest.raises(KeyboardInterrupt):
        reproduce_papers(["phantom"], "smoke", ["12"], tmp_path / "out")
    assert time.time() - (tmp_path / "pid").stat().st_mtime < 30
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert [entry["reason"] for entry in read_json(tmp_path / "out/run.json")["not_run"]] == [
        "Did not finish"
    ]
