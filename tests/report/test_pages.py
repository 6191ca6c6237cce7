"""The report and the rendered notebooks: their links, and their layout in a browser."""

import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import quote, unquote

import pytest

from ovlib.report.execution import list_notebooks

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
WIDTHS = [390, 1366]  # a phone and a laptop


def find_layout_problems(pages, profile_directory):
    if not BROWSER:
        pytest.skip("needs chromium or google-chrome on PATH")
    request = quote(json.dumps({"urls": [page.as_uri() for page in pages], "widths": WIDTHS}))
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    flags += ["--no-first-run", "--hide-scrollbars", "--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={profile_directory}", "--virtual-time-budget=60000"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    url = f"{Path(__file__).with_name('measure_layout.html').as_uri()}#{request}"
    dom = subprocess.run(
        [BROWSER, *flags, url], capture_output=True, text=True, check=True, timeout=600
    ).stdout
    return json.loads(html.unescape(re.search(r'<pre id="result">(.*?)</pre>', dom)[1]))


def find_broken_links(page):
    text = page.read_text("utf-8")
    for url in re.findall(r'(?:href|src)="(?!https?:|data:)([^"]*)"', text):
        path, _, anchor = unquote(html.unescape(url)).partition("#")
        target = page.parent / path if path else page
        if not target.is_file() or (anchor and f'id="{anchor}"' not in unquote(target.read_text("utf-8"))):
            yield f"{page.name}: {url}"


@pytest.fixture(scope="module")
def pages(run_notebook):
    """Each notebook's page, and the report of that notebook alone."""
    directories = [run_notebook(notebook.number).directory for notebook in list_notebooks()]
    return [page for directory in directories for page in sorted(directory.parent.rglob("*.html"))]


def test_pages_have_no_broken_link_or_local_path(pages, tmp_path_factory):
    assert len(pages) == 2 * len(list_notebooks())
    assert [link for page in pages for link in find_broken_links(page)] == []
    local_paths = (str(tmp_path_factory.getbasetemp().parent), str(Path(__file__).parents[2]))
    assert [page for page in pages if any(path in page.read_text("utf-8") for path in local_paths)] == []


def test_pages_hide_nothing_on_a_phone_or_a_laptop(pages, tmp_path):
    assert find_layout_problems(pages, tmp_path) == []


def test_checks_detect_overflow_and_broken_links(tmp_path):
    page, wide = tmp_path / "page.html", '<div style="width: 600px">wide</div>'
    page.write_text(
        f'<!doctype html><main>{wide}<div style="overflow: auto">{wide}</div><a href="#absent"></a></main>'
    )
    assert list(find_broken_links(page)) == ["page.html: #absent"]
    problems = [
        problem.partition(" at ")[2] for problem in find_layout_problems([page], tmp_path / "profile")
    ]
    assert problems == ["390 px: the page scrolls sideways", "390 px: div is cut off: wide"]
