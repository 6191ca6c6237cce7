"""The bundled notebooks as `ovlib lab --student` writes them."""

import re
from dataclasses import replace

import nbformat
import pytest
from nbformat.v4 import new_code_cell

from ovlib.report.execution import execute_notebook, list_notebooks
from ovlib.report.lab import run_lab
from tests.notebook.answers import ANSWERS

PLACEHOLDER = "...  # your answer"


@pytest.fixture(scope="module")
def student_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("student")
    assert run_lab(directory, student=True, launch=False) == 0
    return directory


def get_printed_text(cell):
    return "".join(output.get("text", "") for output in cell.get("outputs", []))


@pytest.mark.parametrize("notebook", list_notebooks(), ids=lambda notebook: notebook.number)
def test_student_notebook_checks_missing_correct_and_wrong_answers(
    notebook, student_directory, offline_environment
):
    """Run all cells, and then each exercise again with an answer filled in, as a student does."""
    path = student_directory / notebook.path.name
    document = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in document.cells)
    exercises = [cell.source for cell in document.cells if PLACEHOLDER in cell.source]
    assert len(exercises) == notebook.path.read_text("utf-8").count("# BEGIN SOLUTION") > 0
    # Interactively, the inputs are new each time and a wrong answer raises no error.
    document.cells.append(new_code_cell("import os; del os.environ['OVLIB_HEADLESS']"))
    for source in exercises:
        answers = ANSWERS[re.match(r"(?:def )?(\w+)", source)[1]]
        document.cells += [new_code_cell(source.replace(PLACEHOLDER, answer)) for answer in answers]
    nbformat.write(document, path)

    with offline_environment():
        parameters = {"cohort": "phantom", "profile": "smoke"}
        document, error = execute_notebook(replace(notebook, path=path), parameters, 1, lambda _: None)

    assert error is None
    texts = list(map(get_printed_text, document.cells))
    unanswered, answered = "".join(texts[: -2 * len(exercises)]), texts[-2 * len(exercises) :]
    assert unanswered.count("not answered yet") == len(exercises) and "Correct." not in unanswered
    for correct, wrong in zip(answered[::2], answered[1::2], strict=True):
        assert correct.endswith("Correct.\n")
        assert "Not quite. Hint: " in wrong and "For the arguments" not in wrong
