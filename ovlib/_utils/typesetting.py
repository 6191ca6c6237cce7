"""Formatting and escaping of tables for HTML and LaTeX."""

import re
from collections.abc import Callable, Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    # Unbraced, these would be parsed as an argument of the \\ that ends the previous row.
    **{character: "{" + character + "}" for character in "[]*"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "\n": " "},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"−": "$-$", "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$"},
    **{"κ": r"$\kappa$", "ν": r"$\nu$", "φ": r"$\phi$", "ψ": r"$\psi$"},
}


def escape_html(text: str) -> str:
    """Escape `text`, and prevent line breaks in a short numeric cell such as a value with its interval."""
    is_numeric = re.fullmatch(r"[+-]?\d.* .*", text) and len(text) < 25
    return f'<span style="white-space: nowrap">{escape(text)}</span>' if is_numeric else escape(text)


def escape_latex(text: str) -> str:
    """Escape LaTeX's special characters, and convert mathematical symbols to commands."""
    return text.translate(str.maketrans(LATEX_ESCAPES))


def format_latex_table(frame: pd.DataFrame, has_index: bool, caption: str) -> str:
    """Return a LaTeX table for `\\input`, scaled down if it exceeds the line width."""
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table}",
        rf"\caption{{{escape_latex(caption)}}}",
        r"\smallskip\centering",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        format_cells(frame, escape_latex).to_latex(index=has_index, escape=False).strip() + "}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def format_cells(frame: pd.DataFrame, escape_text: Callable[[str], str]) -> pd.DataFrame:
    """Return `frame` with all cells and labels as escaped strings. Floats have up to three decimals."""

    def format_value(value: Any, decimal_count: int) -> str:
        if pd.api.types.is_scalar(value) and pd.isna(value):
            return "–"
        if isinstance(value, float | np.floating):
            value = f"{value:.2g}" if 1e-12 < abs(float(value)) < 0.001 else f"{value:z.{decimal_count}f}"
        return escape_text(str(value))

    def format_label(value: Any) -> str | None:
        return None if value is None else escape_text(str(value))

    def count_decimals(values: Iterable) -> int:
        floats = np.array([value for value in values if isinstance(value, float | np.floating)])
        exact = (n for n in range(3) if np.allclose(floats, floats.round(n), 1e-7, 1e-12, equal_nan=True))
        return next(exact, 3)

    cells = frame.astype(object)
    min_decimal_count = min(1, count_decimals(cells.to_numpy().ravel()))
    for index, (_, column) in enumerate(frame.astype(object).items()):
        decimal_count = max(min_decimal_count, count_decimals(column))
        cells.isetitem(index, [format_value(value, decimal_count) for value in column])
    cells = cells.rename(index=format_label, columns=format_label)
    cells = cells.rename_axis(index=format_label, columns=format_label)
    if cells.index.nlevels > 1:  # inner index levels become columns, to avoid LaTeX's multirow package
        cells = cells.reset_index(list(range(1, cells.index.nlevels)), allow_duplicates=True)
        cells.index = cells.index.where(cells.index != cells.index.insert(0, "")[:-1], "")
    if cells.columns.names == [None]:  # merge the index name into the header row
        return cells.rename_axis(index=None, columns=cells.index.name)
    return cells
