"""The notebooks as they are committed, with the outputs of `make notebooks`."""

import json
import re
from copy import deepcopy

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from ovlib.report.execution import list_notebooks
from ovlib.report.lab import SOLUTION_BLOCK
from scripts.refresh_notebooks import compute_code_digest, copy_outputs, list_code_cells

NOTEBOOKS = list_notebooks()


@pytest.fixture(params=NOTEBOOKS, ids=lambda notebook: notebook.number)
def document(request):
    return nbformat.read(request.param.path, 4)


def has_image(cell):
    return any(key.startswith("image/") for output in cell.outputs for key in output.get("data", {}))


def test_outputs_are_of_the_current_code(document):
    assert document.metadata.ovlib.code_digest == compute_code_digest(document), "run `make notebooks`"


def test_outputs_have_findings_and_no_error_or_local_path(document):
    cells = list_code_cells(document)
    (findings,) = (cell for cell in cells if "findings" in cell.metadata.get("tags", []))
    assert findings.outputs
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
        text = output.get("text") or output.data.get("text/plain", "")
        assert not re.search(r"(?<![\w/])(/[\w.-]+){2}|[A-Z]:\\|Not run", text), text


def test_widgets_have_a_picture_and_real_tissue_has_none(document):
    assert 'cohort = "phantom"' in document.cells[1].source
    for cell in list_code_cells(document):
        if "show_interactive_plot(" in cell.source:
            assert has_image(cell)
        for text in re.findall(r"\[([^][]+), quick profile\]", json.dumps(cell.outputs)):
            assert text not in ("public samples", "ebhi")


def test_notebook_links_resolve(document):
    markdown = "\n".join(cell.source for cell in document.cells if cell.cell_type == "markdown")
    targets = set(re.findall(r"\]\((?!http)([^)#]+)", markdown))
    assert targets and targets <= {notebook.path.name for notebook in NOTEBOOKS}


def test_notebooks_are_under_ten_megabytes():
    assert sum(notebook.path.stat().st_size for notebook in NOTEBOOKS) < 10_000_000


def test_ten_exercises_take_several_lines():
    sources = [cell.source for notebook in NOTEBOOKS for cell in nbformat.read(notebook.path, 4).cells]
    solutions = [match[2] for source in sources for match in SOLUTION_BLOCK.finditer(source)]
    assert sum(len(solution.splitlines()) >= 3 for solution in solutions) >= 10


def test_copy_outputs_takes_only_findings_from_real_cohort_and_rejects_edited_code():
    def make_run(text):
        tags = [[], ["real-tissue"], ["findings"]]
        output = new_output("stream", name="stdout", text=text)
        return new_notebook(cells=[new_code_cell("1", metadata={"tags": t}, outputs=[output]) for t in tags])

    document = make_run("stale")
    copy_outputs(document, make_run("phantom"), make_run("ebhi"))
    plain, tissue, findings = ([output.text for output in cell.outputs] for cell in document.cells)
    assert (plain, findings) == (["phantom"], ["phantom", "ebhi"]) and "not stored" in tissue[0]

    edited = deepcopy(document)
    edited.cells[0].source = "2"
    assert compute_code_digest(edited) != document.metadata["ovlib"]["code_digest"]
    with pytest.raises(ValueError, match="cell 1 has changed"):
        copy_outputs(edited, make_run("phantom"), make_run("ebhi"))
