"""Imports go one way between packages, and every imported library is declared."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib import import_module, metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"errors"},
    {"_utils"},
    {"slides", "features", "stats"},
    {"models"},
    {"baselines", "cohorts"},
    {"plots"},
    {"study"},
    {"audit"},
    {"notebook", "report"},
    {"cli"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("ovlib/**/*.py")
}


def list_imports(module):
    """Return the dotted names that `module` imports, those inside functions included."""
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return names


def list_cross_package_imports():
    """Return (module, its package, imported name, that name's package) for imports between packages."""
    return [
        (module, module.split(".")[1], name, name.split(".")[1])
        for module in MODULES.keys() - {"ovlib", "ovlib.__main__"}
        for name in list_imports(module)
        if name.startswith("ovlib.") and name.split(".")[1] != module.split(".")[1]
    ]


def test_packages_import_only_from_lower_layers():
    violations = [
        (module, name)
        for module, source, name, target in list_cross_package_imports()
        if LAYER_INDICES[target] >= LAYER_INDICES[source]
        or (source == "models" and target in ("slides", "features"))
    ]
    assert violations == []


def test_packages_do_not_import_private_modules_of_other_packages():
    imports = list_cross_package_imports()
    assert [(module, name) for module, _, name, _ in imports if "._" in name.removeprefix("ovlib._")] == []


def test_modules_have_no_import_cycle():
    def resolve_module(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {module: set(map(resolve_module, list_imports(module))) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_imported_libraries_are_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = sum(project["optional-dependencies"].values(), project["dependencies"])

    def normalize_name(requirement):
        return re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-")

    declared = set(map(normalize_name, requirements))
    distributions = metadata.packages_distributions()
    imported = {name.split(".")[0] for module in MODULES for name in list_imports(module)}
    undeclared = [
        name
        for name in imported - sys.stdlib_module_names - {"ovlib"}
        if declared.isdisjoint(map(normalize_name, distributions.get(name, [name])))
    ]
    assert undeclared == []


@pytest.mark.parametrize("package", sorted(LAYER_INDICES.keys() - {"errors", "_utils"}))
def test_exported_names_resolve_and_have_docstrings(package):
    module = import_module(f"ovlib.{package}")
    assert module.__all__
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
