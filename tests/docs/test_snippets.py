"""Runs the README's and the docs' code as a reader would, page by page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.docs import ROOT, blocks

PAGES = sorted(
    page.relative_to(ROOT).as_posix() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)


def write_orders(path):
    rows = {"id": [1, 2, 3], "status": ["new", "new", "paid"], "amount": [10.0, 25.5, 7.25]}
    write_deltalake(path, pa.table(rows))
    write_deltalake(path, pa.table({"id": [4], "status": ["new"], "amount": [99.0]}), mode="append")
    DeltaTable(path).update(new_values={"status": "paid"}, predicate="id = 1")


def as_script(page):
    """One Python script, so that a page's Python blocks share their names."""
    lines = ["import pathlib as _pathlib, subprocess as _subprocess"]
    for block in blocks(page):
        if block.directive == "file":
            lines += [
                f"_file = _pathlib.Path({block.argument!r})",
                "_file.parent.mkdir(parents=True, exist_ok=True)",
                f"_file.write_text({block.text!r}, encoding='utf-8')",
            ]
        elif not block.directive and block.language == "python":
            lines.append(block.text)
        elif not block.directive and block.language == "sh":
            shell = ["bash", "-euo", "pipefail", "-c", block.text]
            lines.append(f"_subprocess.run({shell!r}, check=True)")
    return "\n".join(lines)


def has_code(page):
    return any(not each.directive and each.language in ("sh", "python") for each in blocks(page))


@pytest.mark.parametrize("page", [page for page in PAGES if has_code(page)])
def test_every_snippet_of_a_page_runs(page, tmp_path):
    write_orders(tmp_path / "orders")
    (tmp_path / "page.py").write_text(as_script(page), encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "AIRFLOW_HOME": str(tmp_path / "airflow")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_no_snippet_is_left_unrun(page):
    for block in blocks(page):
        assert block.language not in ("", "bash", "shell", "console", "py"), block.text
        if block.directive == "runs in":
            runner = (ROOT / block.argument).read_text(encoding="utf-8")
            if block.argument.endswith(".py"):
                assert page in runner, f"{block.argument} does not take its block from {page}"
            else:
                assert all(
                    line.partition("#")[0].strip() in runner for line in block.text.split("\n")
                )


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", (ROOT / page).read_text(encoding="utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        file = (ROOT / page).parent / target if target else ROOT / page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(encoding="utf-8"), re.M)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, f"{target}#{anchor}"
