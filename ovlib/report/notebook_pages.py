"""Rendering executed notebooks as HTML without scripts or network resources. LaTeX becomes MathML."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any
from xml.etree.ElementTree import tostring

import nbformat
from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from latex2mathml.converter import convert_to_element
from nbconvert import HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

TEMPLATES = Environment(
    loader=PackageLoader("ovlib.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"
ABSOLUTE_PATH = re.compile(r'"(?:[A-Za-z]:)?[/\\](?:.*[/\\])?(.*)"')
PROGRESS_BAR = re.compile(r"\[\d[\d:]*[<,][^\]\n]*(/s|s/\w+)[^\]\n]*\]")  # tqdm's "[00:01<00:02, 9it/s]"
LATEX_SUBSTITUTIONS = {  # syntax that latex2mathml does not support, and its equivalent
    r"\{aligned\}": "{align*}",
    r"\\tag\{": r"\\qquad\\tag{",
    r"\\operatorname\*": r"\\operatorname",
    r"\{arg\\,m": "{argm",
    r"\\arg(?![a-z])": r"\\operatorname{arg}",
    r"(?<!\\left)(?<!\\right)\\[lr]Vert": r"\\|",
}


def clean_notebook(source: str) -> nbformat.NotebookNode:
    """Parse an executed notebook, without papermill's cell of parameters, progress bars or widgets."""
    document = nbformat.reads(source, as_version=4)
    _merge_parameter_cells(document)
    for cell in document.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _clean_output(output)]
    return document


def render_notebook_page(source: str, name: str, links: Mapping[str, str], **header: Any) -> str:
    """Render the notebook JSON `source` as HTML. `links` maps file names, `name` among them, to URLs."""
    document, names = clean_notebook(source), sorted(links)
    index = names.index(name)
    neighbors = {"Previous": names[:index][-1:], "Next": names[index + 1 :][:1]}
    header["navigation"] = {
        f"{text}: {other[:2]}": links[other] for text, others in neighbors.items() for other in others
    }
    body = _get_exporter().from_notebook_node(document, resources={"links": links})[0]
    code_style = HtmlFormatter(style="default").get_style_defs(".highlight")
    return TEMPLATES.get_template("notebook.html").render(body=body, code_style=code_style, **header)


def _merge_parameter_cells(document: nbformat.NotebookNode) -> None:
    """Copy the values of papermill's injected cell into the `parameters` cell, and remove the former.

    An absolute path is shortened to its last component, since a page may be published.
    """
    tagged = {tag: cell for cell in document.cells for tag in cell.metadata.get("tags", [])}
    if "parameters" in tagged and (injected := tagged.get("injected-parameters")):
        assignments = {
            line.partition(" = ")[0]: ABSOLUTE_PATH.sub(r'".../\1"', line)
            for line in injected.source.splitlines()
        }
        lines = (line.partition("  # ") for line in tagged["parameters"].source.splitlines())
        tagged["parameters"].source = "\n".join(
            assignments.get(code.partition(" = ")[0], code) + marker + comment
            for code, marker, comment in lines
        )
        document.cells.remove(injected)


def _clean_output(output: nbformat.NotebookNode) -> bool:
    """Remove progress bars from `output` in place. Return False if it is a widget or is left empty."""
    if output.output_type != "stream":
        return WIDGET_MIME_TYPE not in output.get("data", {})
    lines = re.split(r"(?<=[\r\n])", output.text)
    output.text = "".join(line for line in lines if not (PROGRESS_BAR.search(line) or line.endswith("\r")))
    return bool(output.text.replace("\x1b[A", "").strip())


class _Exporter(HTMLExporter):
    @pass_context
    def markdown2html(self, context: Any, source: str) -> str:
        attachments = context.get("cell", {}).get("attachments", {})
        renderer = _Renderer(escape=False, attachments=attachments, anchor_link_text=" ")
        renderer.links = context["resources"]["links"]
        return MarkdownWithMath(renderer=renderer).render(source)


@cache
def _get_exporter() -> HTMLExporter:
    return _Exporter(template_name="basic", exclude_input_prompt=True, exclude_output_prompt=True)


class _Renderer(IPythonRenderer):
    links: Mapping[str, str]

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """Render a link, or only its text if the target file is not in the report."""
        target, separator, anchor = url.removeprefix("./").partition("#")
        if target and ":" not in target:
            if target not in self.links:
                return text
            url = self.links[target] + separator + anchor
        return super().link(text, url, title)

    def inline_math(self, body: str) -> str:
        return self._render_mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return self._render_mathml(body, "block")

    def latex_environment(self, name: str, body: str) -> str:
        return self._render_mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block")

    def _render_mathml(self, latex: str, display: str) -> str:
        supported = latex
        for pattern, replacement in LATEX_SUBSTITUTIONS.items():
            supported = re.sub(pattern, replacement, supported)
        try:
            element = convert_to_element(supported, display=display)
        except Exception:  # latex2mathml's exceptions have no common base class
            return f"<code>{self.escape_html(latex)}</code>"
        return tostring(element, encoding="unicode").replace("&amp;#x", "&#x")
