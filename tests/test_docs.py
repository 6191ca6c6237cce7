import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

from ovlib import audit

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_api_page_examples_run():
    names = {}
    for code in re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.DOTALL
    ):
        exec(code, names)
    assert names["model"].explain(names["bags"][1])["selected"].tolist() == [True, False, False, False, False]
    assert sorted(names["result"].predictions["patient"]) == sorted(names["study"].patients)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_dotted_names_resolve(page):
    packages = "|".join(path.name for path in ROOT.glob("ovlib/*") if path.name != "study")
    names = re.findall(rf"`(?:ovlib\.|(?=(?:{packages})\.))([\w.]+)[`(]", page.read_text(encoding="utf-8"))
    for name in names:
        if not name.endswith((".py", ".csv", ".html")):
            assert resolve_name(f"ovlib.{name}") is not None


def test_readme_opens_with_the_recorded_findings():
    text = " ".join((ROOT / "README.md").read_text(encoding="utf-8").split())
    assert [line for line in audit.format_findings(audit.load_reference("claims")) if line not in text] == []
