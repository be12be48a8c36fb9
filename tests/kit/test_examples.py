"""The examples are what docs/plugins.md shows. The `wheels` session installs and runs them."""

import pytest

from tests.support.docs import ROOT, blocks

TUTORIAL = ["pyproject.toml", "tablewatch_journal.py", "test_journal.py"]


def test_the_page_shows_the_examples_as_they_are():
    files = [f"journal_format/{name}" for name in TUTORIAL] + ["delta_refiner/tablewatch_resort.py"]
    files += ["journal_rows/tablewatch_journal_rows.py", "journal_rows/test_journal_rows.py"]
    files += [f"journal_target/{name}_journal_target.py" for name in ("tablewatch", "test")]
    shown = [each.text for each in blocks("docs/plugins.md") if each.directive == "file"]
    assert shown == [(ROOT / "examples" / name).read_text() for name in files]


def test_the_tutorial_takes_under_a_hundred_lines():
    texts = [(ROOT / "examples/journal_format" / name).read_text() for name in TUTORIAL]
    assert sum(text.count("\n") for text in texts) < 100


@pytest.mark.parametrize("part", ["rows", "target"])
def test_an_example_passes_its_conformance_suite(pytester, part):
    folder = ROOT / f"examples/journal_{part}"
    for each in (ROOT / "examples/journal_format", folder):
        pytester.syspathinsert(each)
    pytester.makepyfile(test_it=(folder / f"test_journal_{part}.py").read_text())
    outcomes = pytester.runpytest_inprocess("-p", "no:cacheprovider").parseoutcomes()
    assert outcomes.keys() <= {"passed", "skipped", "warnings"}
    assert outcomes["passed"] > outcomes["skipped"]
