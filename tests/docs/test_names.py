"""Every public name is in the docs. The names are those of the pinned surface."""

import re

import pytest

from tests.support.docs import ROOT

SURFACE = (ROOT / "tests/public_surface/surface.txt").read_text(encoding="utf-8")
FOR_PLUGINS = r"tablewatch\.(?:plugin|rows|targets|testing)\."
FOR_USERS = rf"(?!{FOR_PLUGINS})tablewatch(?:_\w+|\.lineage|\.spark|\.web)?\."


def code_in(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return " ".join(each for _, each in re.findall(r"(```|`)(.+?)\1", text, re.S))


@pytest.mark.parametrize(
    ("prefix", "page"),
    [
        (FOR_USERS, "docs/python.md"),
        (r"tablewatch\.(?:ChangeSet|Watch)\.(?=\w+\(\))", "docs/python.md"),
        (FOR_PLUGINS, "docs/plugins.md"),
    ],
    ids=["users", "methods", "plugins"],
)
def test_every_public_name_is_on_its_page(prefix, page):
    names = set(re.findall(rf"^(?:class )?{prefix}(\w+)", SURFACE, re.M))
    assert names
    assert names - set(re.findall(r"\w+", code_in(page))) == set()
