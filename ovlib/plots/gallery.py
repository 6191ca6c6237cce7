"""`index.html` of `ovlib predict`: one page for each case, with its prediction and its maps."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from ovlib._utils.outputs import write_text
from ovlib.plots.map_files import SUFFIXES

OUTCOMES = ("mistake", "unfamiliar", "failed", "unlabeled", "correct")  # in the order of the pages


def write_gallery(
    table: pd.DataFrame, trained_on: str, directory: Path, staging: Path, staged_stems: Collection[str]
) -> None:
    """Write `index.html` to `staging`. `table` has a row for each file, with the `stem` of its maps.

    The maps of `staged_stems` are still in `staging`, and the others are already in `directory`.
    """
    table = table.reindex(columns=list(dict.fromkeys([*table, "bag", "label", "validation", "unfamiliar"])))
    cases: dict[tuple, list[dict[str, Any]]] = {}
    for row in table.astype(object).where(table.notna(), None).to_dict("records"):
        location = staging if row["stem"] in staged_stems else directory
        links = {suffix: row["stem"] + suffix for suffix in SUFFIXES}
        row["links"] = {suffix: name for suffix, name in links.items() if (location / name).exists()}
        row["name"] = Path(row["path"]).name
        cases.setdefault((row["patient"], row["bag"], row["predicted"]), []).append(row)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("ovlib.plots", "."), autoescape=True)
    page = environment.get_template("gallery.html").render(
        cases=sorted(map(_describe_case, cases.values()), key=lambda case: case["order"]),
        trained_on=trained_on,
        has_metrics=(staging / "metrics.json").exists(),
    )
    write_text(page.encode(errors="backslashreplace").decode(), staging / "index.html")


def _describe_case(files: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the template's fields. Cases that were scored, and confident mistakes, come first."""
    row = files[0]
    probabilities = {
        column.removeprefix("probability_"): value
        for column, value in row.items()
        if column.startswith("probability_") and value is not None
    }
    is_predicted, is_unfamiliar = row["predicted"] is not None, any(file["unfamiliar"] for file in files)
    is_mistake = is_predicted and row["label"] not in (None, row["predicted"])
    conditions = is_mistake, is_unfamiliar, not is_predicted, row["label"] is None, True
    outcome = conditions.index(True)
    order = outcome, row["validation"] != "scored", -max(probabilities.values(), default=0) * is_mistake
    return row | {
        "files": files,
        "probabilities": probabilities,
        "outcome": OUTCOMES[outcome],
        "order": order,
    }
