"""The examples are what docs/plugins.md shows. The `wheels` session installs and runs them."""

from tests.support.docs import ROOT, blocks

TUTORIAL = ["pyproject.toml", "tablewatch_journal.py", "test_journal.py"]


def test_the_page_shows_the_examples_as_they_are():
    files = [f"journal_format/{name}" for name in TUTORIAL] + ["delta_refiner/tablewatch_resort.py"]
    files += ["journal_rows/tablewatch_journal_rows.py", "journal_rows/test_journal_rows.py"]
    shown = [each.text for each in blocks("docs/plugins.md") if each.directive == "file"]
    assert shown == [(ROOT / "examples" / name).read_text() for name in files]


def test_the_tutorial_takes_under_a_hundred_lines():
    texts = [(ROOT / "examples/journal_format" / name).read_text() for name in TUTORIAL]
    assert sum(text.count("\n") for text in texts) < 100


def test_the_change_reader_example_passes_its_suite(pytester):
    for folder in ("journal_format", "journal_rows"):
        pytester.syspathinsert(ROOT / "examples" / folder)
    pytester.makepyfile(test_rows=(ROOT / "examples/journal_rows/test_journal_rows.py").read_text())
    pytester.runpytest_inprocess("-p", "no:cacheprovider").assert_outcomes(passed=8, skipped=2)
