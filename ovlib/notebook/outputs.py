"""Display and storage of a notebook's tables, figures and sentences, labeled with cohort and profile."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Image, display

from ovlib._utils.outputs import write_csv, write_json, write_output, write_text
from ovlib._utils.typesetting import escape_html, format_cells, format_latex_table
from ovlib.errors import InputError, Unavailable


@dataclass(frozen=True, repr=False)
class RichOutput:
    """An object that Jupyter displays as `html`, in which all text is escaped, or as plain `text`."""

    html: str
    text: str

    def _repr_html_(self) -> str:
        # Without these classes, MathJax would typeset any text between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'

    def __repr__(self) -> str:
        return self.text


class NotebookOutputs:
    """The results of one notebook, indexed in `<directory>/items/<notebook>.json` for the report.

    Each method takes an optional `cohort`: the title of the result's data, if not the notebook's cohort.

    Parameters
    ----------
    directory : Path, str or None
        The output directory. If it is None or empty, results are displayed and no file is written.
    cohort_title : str
        Title of the notebook's cohort.
    profile : Profile or str
        The profile, or its name.
    notebook : str
        The notebook's file stem.
    """

    def __init__(self, directory: Path | str | None, cohort_title: str, profile: Any, notebook: str) -> None:
        self.directory = Path(directory) if directory else None
        self.cohort = cohort_title
        self.profile = str(getattr(profile, "name", profile))
        self.notebook = notebook
        self.items: list[dict[str, Any]] = []
        self.findings: dict[str, str] = {}  # the source of each sentence

    def save_table(self, name: str, frame: Any, caption: str, cohort: str | None = None) -> RichOutput:
        """Write `tables/<name>.csv` and `tables/<name>.tex`.

        Parameters
        ----------
        name : str
            The file stem.
        frame : DataFrame or Series
            An unnamed integer index is omitted.
        caption : str
            Plain text.
        cohort : str, optional

        Returns
        -------
        RichOutput
            The captioned table. To show it, end a cell with it or pass it to `display`.
        """
        frame = pd.DataFrame(frame)
        has_index = any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)
        html = format_cells(frame, escape_html).to_html(index=has_index, escape=False, border=0)
        full_caption = f"{caption} [{self._format_source(cohort)}]"
        if paths := self._add_item("table", name, cohort, ["csv", "tex"], caption=caption, html=html):
            csv_frame, empty_levels = frame.copy(), [""] * (frame.columns.nlevels - 1)
            for key, value in (("cohort", cohort or self.cohort), ("profile", self.profile)):
                if key not in [*frame.columns, *frame.index.names]:
                    csv_frame[(key, *empty_levels) if empty_levels else key] = value
            write_csv(csv_frame, paths[0], has_index)
            write_text(format_latex_table(frame, has_index, full_caption), paths[1])
        text = f"{full_caption}\n{frame.to_string(index=has_index)}"
        return RichOutput(self._format_caption(caption, cohort) + html, text)

    def save_figure(self, name: str, figure: Any, caption: str, cohort: str | None = None) -> None:
        """Write `figures/<name>.png` and `figures/<name>.pdf`, then display and close the figure.

        Parameters
        ----------
        name : str
            The file stem.
        figure : Figure or Axes
            The files have the cohort and profile in the lower right corner.
        caption : str
            Plain text.
        cohort : str, optional
        """
        figure = figure.figure
        figure.draw_without_rendering()
        figure.set_layout_engine("none")  # the layout and bounding box are computed once for both files
        box = figure.get_tightbbox()
        style = {"ha": "right", "va": "top", "fontsize": 7.5, "color": "#6A737D", "parse_math": False}
        corner = np.array([box.x1, box.y0 - 0.05]) / figure.get_size_inches()
        label = figure.text(*corner, self._format_source(cohort), **style)
        label_box = label.get_window_extent().transformed(figure.dpi_scale_trans.inverted())
        box = box.union([box, label_box]).padded(0.08)
        png = io.BytesIO()
        figure.savefig(png, format="png", dpi=130, bbox_inches=box)
        width = round(100 * box.width)
        if paths := self._add_item("figure", name, cohort, ["png", "pdf"], caption=caption, width=width):
            with write_output(paths[0]) as temporary_path:
                temporary_path.write_bytes(png.getvalue())
            with write_output(paths[1]) as temporary_path:
                figure.savefig(temporary_path, dpi=130, bbox_inches=box, metadata={"CreationDate": None})
        label.remove()
        plt.close(figure)
        image = Image(png.getvalue(), width=width, alt=caption)
        display(image, RichOutput(self._format_caption(caption, cohort), caption))

    def record_not_run(self, name: str, reason: object, cohort: str | None = None) -> None:
        """Record and display that a result was not computed.

        Parameters
        ----------
        name : str
            The result's file stem, or a short description.
        reason : str or Exception
        cohort : str, optional
        """
        self._add_item("not_run", name, cohort, text=str(reason))
        _display_text(f"Not run: {reason}" if name.isidentifier() else f"Not run ({name}): {reason}")

    @contextmanager
    def skip_if_unavailable(self, name: str, cohort: str | None = None) -> Iterator[None]:
        """Run a block. If it raises `Unavailable`, call `record_not_run` and continue after the block.

        Parameters
        ----------
        name : str
            The result's file stem, or a short description.
        cohort : str, optional
        """
        try:
            yield
        except Unavailable as reason:
            self.record_not_run(name, reason, cohort)

    def record_sentence(self, text: str, cohort: str | None = None) -> None:
        """Record and display a computed sentence.

        Parameters
        ----------
        text : str
            Plain text, not Markdown.
        cohort : str, optional
        """
        self._add_item("sentence", f"sentence_{len(self.items)}", cohort, text=text)
        _display_text(text)

    def record_finding(self, text: str, cohort: str | None = None) -> None:
        """Record and display a computed sentence that `show_findings` repeats.

        Parameters
        ----------
        text : str
            Plain text, not Markdown.
        cohort : str, optional
        """
        self.findings[text] = self._format_source(cohort)
        self.record_sentence(text, cohort)

    def show_findings(self) -> None:
        """Display the findings so far, as one list for each source."""
        for source in dict.fromkeys(self.findings.values()):
            texts = [text for text in self.findings if self.findings[text] == source]
            items = "".join(f"<li>{escape(text)}</li>" for text in texts)
            html = f"<p><b>{escape(source)}:</b></p><ul>{items}</ul>"
            display(RichOutput(html, "\n- ".join([f"{source}:", *texts])))

    def _add_item(
        self, kind: str, name: str, cohort: str | None, suffixes: Iterable[str] = (), **fields: Any
    ) -> list[Path]:
        """Index an item and return its paths. Indexing comes first so that a rerun can delete the files."""
        files = [f"{kind}s/{name}.{suffix}" for suffix in suffixes]
        if files and not re.fullmatch(r"\w[\w.-]*", name):
            raise InputError(f"name must be a file stem of letters, digits and underscores, got {name!r}")
        item = {"kind": kind, "name": name, "cohort": cohort or self.cohort, "files": files, **fields}
        item["profile"] = self.profile
        replaced = [existing for existing in self.items if files and existing["files"] == files]
        if replaced and (other_cohort := replaced[0]["cohort"]) != item["cohort"]:
            raise InputError(f"name {name!r} is already used for cohort {other_cohort!r}; add a suffix to it")
        self.items = [existing for existing in self.items if existing not in replaced] + [item]
        self._write_index()
        return [self.directory / file for file in files] if self.directory else []

    def _write_index(self) -> None:
        if self.directory:
            index = {key: getattr(self, key) for key in ("cohort", "profile", "items")}
            write_json(index, self.directory / "items" / f"{self.notebook}.json")

    def _format_source(self, cohort: str | None) -> str:
        return f"{cohort or self.cohort}, {self.profile} profile"

    def _format_caption(self, caption: str, cohort: str | None) -> str:
        source = escape(self._format_source(cohort))
        return f'<p>{escape(caption)} <span style="opacity: 0.65">[{source}]</span></p>'


def _display_text(text: str) -> None:
    display(RichOutput(f"<p>{escape(text)}</p>", text))
