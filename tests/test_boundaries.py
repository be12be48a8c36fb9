"""What import-linter cannot say: there is no import circle, and private names stay private."""

import ast
import graphlib

import grimp
import pytest

from tests.support.docs import ROOT

PACKAGES = [*ROOT.glob("*/src/tablewatch*/py.typed"), *ROOT.glob("plugins/*/src/*/py.typed")]
# Public in spite of their underscore: of named tuples, of `os`, and of Kafka's error codes.
DOCUMENTED = {"_asdict", "_fields", "_replace", "_exit", "_ALL_BROKERS_DOWN", "_FATAL"}


@pytest.mark.parametrize("package", [each.parent for each in PACKAGES], ids=lambda path: path.name)
def test_a_package_imports_only_the_public_names_of_others(package):
    imported = set()
    for file in package.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {name.name for name in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{name.name}" for name in node.names}
    ours = {name for name in imported if name.startswith("tablewatch")}
    assert ours
    assert not {name for name in ours if name.split(".")[0] != package.name and "._" in name}


@pytest.mark.parametrize("package", [each.parent for each in PACKAGES], ids=lambda path: path.name)
def test_a_package_has_no_import_circle(package):
    graph = grimp.build_graph(package.name, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


@pytest.mark.parametrize("package", [each.parent for each in PACKAGES], ids=lambda path: path.name)
def test_no_module_reaches_into_anothers_private_members(package):
    """The private names of a library are the business of one module, named `*internals.py`."""
    reached = []
    for file in package.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.attr for node in nodes if is_on_self(node)}
        for node in () if file.name.endswith("internals.py") else nodes:
            names = [node.attr] if isinstance(node, ast.Attribute) and node.attr not in own else []
            if isinstance(node, ast.ImportFrom):
                folder = package.parent.joinpath(*(node.module or "").split("."))
                modules = {each.stem for each in folder.glob("*")}
                names = [each.name for each in node.names if each.name not in modules]
            reached += [f"{file.name}: {name}" for name in names if is_private(name)]
    assert reached == []


def is_on_self(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("self", "cls")


def is_private(name):
    return name[0] == "_" and name[-2:] != "__" and name not in DOCUMENTED
