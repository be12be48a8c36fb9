"""What import-linter cannot say: no package imports another's private names."""

import ast

import pytest

from tests.support.docs import ROOT

PACKAGES = [*ROOT.glob("*/src/tablewatch*/py.typed"), *ROOT.glob("plugins/*/src/*/py.typed")]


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
