"""Copy the outputs of a default `ovlib reproduce` into `notebooks/`. `make notebooks` runs both.

The outputs are those on the phantom, so that no real tissue is committed. The findings on `ebhi` follow the
phantom's. Usage: `python scripts/refresh_notebooks.py RESULTS_DIRECTORY`.
"""

import base64
import hashlib
import io
import sys
from importlib import metadata
from pathlib import Path

import nbformat
from PIL import Image

from ovlib._utils.outputs import read_json
from ovlib.report.execution import list_notebooks
from ovlib.report.notebook_pages import clean_notebook

MAX_PLOT_BYTES = 250_000  # a larger PNG shows tissue, for which JPEG is several times smaller
OMITTED_FIGURE = "This figure shows real tissue, so it is not stored. Run the notebook, or see the report."


def list_code_cells(document: nbformat.NotebookNode) -> list[nbformat.NotebookNode]:
    return [cell for cell in document.cells if cell.cell_type == "code"]


def compute_code_digest(document: nbformat.NotebookNode) -> str:
    """Hash the code cells and ovlib's version, on which the outputs depend."""
    sources = [metadata.version("ovlib"), *(cell.source for cell in list_code_cells(document))]
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()[:16]


def compress_image(output: nbformat.NotebookNode) -> None:
    """Replace the PNG of `output`, in place, by a JPEG or a PNG of 256 colors."""
    png, buffer = base64.b64decode(output.data.pop("image/png")), io.BytesIO()
    image, suffix = (
        Image.open(io.BytesIO(png)).convert("RGB"),
        "png" if len(png) <= MAX_PLOT_BYTES else "jpeg",
    )
    (image.quantize() if suffix == "png" else image).save(buffer, suffix, optimize=True, quality=82)
    output.data[f"image/{suffix}"] = base64.b64encode(buffer.getvalue()).decode()
    output.metadata[f"image/{suffix}"] = output.metadata.pop("image/png", {})


def copy_outputs(
    document: nbformat.NotebookNode, phantom: nbformat.NotebookNode, ebhi: nbformat.NotebookNode
) -> None:
    """Give `document` the outputs of its two executed copies, in place."""
    cells = zip(*map(list_code_cells, (document, phantom, ebhi)), strict=True)
    for count, (cell, phantom_cell, ebhi_cell) in enumerate(cells, 1):
        tags = cell.metadata.get("tags", [])
        if "parameters" not in tags and not cell.source == phantom_cell.source == ebhi_cell.source:
            raise ValueError(f"code cell {count} has changed since the run")
        cell.outputs, cell.execution_count = phantom_cell.outputs, count
        if "real-tissue" in tags:
            cell.outputs = [nbformat.v4.new_output("stream", name="stdout", text=OMITTED_FIGURE)]
        if "findings" in tags:
            cell.outputs += [output for output in ebhi_cell.outputs if output not in phantom_cell.outputs]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
            if "image/png" in output.get("data", {}):
                compress_image(output)
    document.metadata.setdefault("ovlib", {})["code_digest"] = compute_code_digest(document)


def refresh_notebooks(directory: Path) -> None:
    run = read_json(directory / "run.json")
    if (run["profile"], run["seed"]) != ("quick", 0):
        sys.exit(f"{directory} must have the quick profile and seed 0")
    for notebook in list_notebooks():
        document, copies = nbformat.read(notebook.path, 4), []
        for cohort in ("phantom", "phantom" if notebook.is_recorded else "ebhi"):
            if run["cohorts"][cohort]["notebooks"][notebook.name]["status"] != "done":
                sys.exit(f"{notebook.name} did not finish on {cohort}")
            copies.append(
                clean_notebook((directory / cohort / "notebooks" / notebook.path.name).read_text("utf-8"))
            )
        copy_outputs(document, *copies)
        nbformat.write(document, notebook.path)


if __name__ == "__main__":
    refresh_notebooks(Path(sys.argv[1]))
