"""The metrics, class table and plots that `evaluate` and `predict` write for labeled predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from ovlib import stats
from ovlib._utils.outputs import write_csv, write_json, write_output, write_text
from ovlib._utils.typesetting import format_latex_table
from ovlib.plots.metrics import plot_confusion, plot_roc
from ovlib.plots.style import use_style
from ovlib.plots.tables import tabulate_classes

METRIC_FILES = (
    *("metrics.json", "classes.csv", "classes.tex"),
    *("confusion.png", "confusion.pdf", "roc.png", "roc.pdf"),
)


def write_metric_files(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None,
    title: str,
    details: dict[str, Any],
    directory: Path,
) -> None:
    """Write `METRIC_FILES`. `details` follow the metrics in `metrics.json`."""
    write_json(stats.summarize_predictions(predictions, classes) | details, directory / "metrics.json")
    by_class = stats.summarize_classes(predictions, classes)
    write_csv(by_class, directory / "classes.csv", index=True)

    title, names = _escape_surrogates(title), {name: _escape_surrogates(name) for name in classes}
    caption = f"{title}: each class against the rest, with 95% confidence intervals."
    write_text(
        format_latex_table(tabulate_classes(by_class.rename(names)), True, caption), directory / "classes.tex"
    )
    predictions = predictions.replace({"label": names, "predicted": names}).rename(columns=_escape_surrogates)
    with rc_context({"pdf.fonttype": 42}):  # editable text; journals reject the default Type 3 fonts
        use_style()
        confusion, roc = (Figure(figsize=(5.4, 4.6), layout="constrained") for _ in range(2))
        plot_confusion(predictions, list(names.values()), confusion.subplots())
        plot_roc(predictions, list(names.values()), names.get(positive or ""), roc.subplots())
        for name, figure in (("confusion", confusion), ("roc", roc)):
            figure.suptitle(title, fontsize=10, parse_math=False)
            for suffix, metadata in ((".png", None), (".pdf", {"CreationDate": None})):
                with write_output(directory / (name + suffix)) as temporary_path:
                    figure.savefig(temporary_path, dpi=130, metadata=metadata)


def _escape_surrogates(text: str) -> str:
    """Escape the undecodable bytes of a file name, which Matplotlib rejects."""
    return text.encode(errors="backslashreplace").decode()
