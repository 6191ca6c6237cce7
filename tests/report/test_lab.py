"""The working copy of the notebooks, and its student version."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

from ovlib._utils import files
from ovlib.errors import InputError
from ovlib.notebook.exercises import check_answer
from ovlib.report.lab import run_lab, strip_solutions

EXERCISE = """def double(x):
    # BEGIN SOLUTION
    y = 2 * x
    return y
    # END SOLUTION

# BEGIN SOLUTION
low, high = [n * 21 for n in (1, 2)]
# END SOLUTION"""


def test_run_lab_strips_solutions_and_keeps_modified_notebooks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "get_resource_directory", lambda name: tmp_path / name)
    (tmp_path / "notebooks").mkdir()
    for name in ("01_first", "12_second"):
        nbformat.write(new_notebook(cells=[new_code_cell(EXERCISE)]), tmp_path / f"notebooks/{name}.ipynb")
    directory = tmp_path / "class"
    run_lab(directory, launch=False)
    assert "2 * x" in (directory / "01_first.ipynb").read_text()
    (directory / "12_second.ipynb").write_text("edited")
    run_lab(directory, student=True, launch=False)
    assert "2 * x" not in (directory / "01_first.ipynb").read_text()
    assert (directory / "12_second.ipynb").read_text() == "edited"
    with pytest.raises(InputError):
        run_lab(tmp_path / "notebooks", student=True, launch=False)


def test_strip_solutions_leaves_executable_placeholders(capsys, monkeypatch):
    monkeypatch.setenv("OVLIB_HEADLESS", "1")
    namespace = {}
    exec(strip_solutions(EXERCISE), namespace)
    assert set(namespace) == {"__builtins__", "double", "low", "high"}
    check_answer(namespace["double"](2), 4)
    check_answer(namespace["double"], lambda double: double(2) == 4)
    check_answer((namespace["low"], namespace["high"]), (21, 42))
    assert capsys.readouterr().out.count("not answered yet") == 3


@pytest.mark.parametrize(
    "correct, incorrect, expected",
    [
        (0.3333, 0.3, 1 / 3),
        (4000.0, 4001, 4000),
        ([1, 2], 1, [1, 2]),
        ({"a": 0.1 + 0.2}, {"b": 0.3}, {"a": 0.3}),
        ("HGSC", 3, "HGSC"),
        (3, -3, lambda answer: answer > 0),
    ],
)
def test_check_answer_raises_on_mismatch_only_if_headless(correct, incorrect, expected, capsys, monkeypatch):
    monkeypatch.delenv("OVLIB_HEADLESS", raising=False)
    check_answer(correct, expected)
    check_answer(incorrect, expected, hint="think")
    first, second = capsys.readouterr().out.splitlines()
    assert first == "Correct." and second.startswith("Not quite.") and "think" in second
    monkeypatch.setenv("OVLIB_HEADLESS", "1")
    with pytest.raises((AssertionError, TypeError)):
        check_answer(incorrect, expected)
