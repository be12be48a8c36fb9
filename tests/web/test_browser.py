"""`tablewatch ui` in Chromium."""

import re
from urllib.parse import urlencode

import pytest

from tests.support.delta import Log
from tests.support.fleet import Fleet
from tests.support.web import ui

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)>"
# For each piece of text, its colour and the first background behind it, as red, green and blue.
COLOURS = """() => {
  const pen = document.createElement("canvas").getContext("2d", {willReadFrequently: true});
  const rgb = colour => {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
    return [...pen.getImageData(0, 0, 1, 1).data.slice(0, 3)];
  };
  const behind = each => {
    const colour = getComputedStyle(each).backgroundColor;
    return colour == "rgba(0, 0, 0, 0)" ? behind(each.parentElement) : colour;
  };
  return [...document.querySelectorAll("body *")]
    .filter(each => [...each.childNodes].some(node => node.nodeType == 3 && node.data.trim()))
    .map(each => [each.outerHTML, rgb(getComputedStyle(each).color), rgb(behind(each))]);
}"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The URLs of the list, and of a table whose watch `slow` is two commits behind."""
    lake = tmp_path_factory.mktemp("lake")
    orders, fleet = Log(lake / "orders"), Fleet(lake)
    Log(lake / MARKUP)
    Log(lake / ("long_" * 40))
    slow = "[[watch]]\ntable = 'orders'\nname = 'slow'\nmax_commit_age = '1s'"
    fleet.write("*", text=slow)
    fleet.once()
    fleet.sink.before = lambda event: event.name == "slow" and 1 / 0
    for minute in (1, 2, 3):
        orders.write(timestamp=1772357400000 + 60_000 * minute)
        fleet.once(status=1)
    with ui("--config", fleet.path) as url:
        yield url, f"{url}?{urlencode({'table': orders.path.as_uri()})}"


def luminance(colour):
    linear = [c / 3294.6 if c < 11 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_from_the_list_by_search_to_a_tables_chart(site, tab):
    page = tab.page
    page.goto(site[0])
    rows = page.locator("tbody tr")
    assert re.match(r"\s*failing\s+stale\s+orders", rows.first.inner_text())
    assert page.get_by_role("link", name=MARKUP).is_visible()
    page.get_by_role("searchbox").fill("ORDERS")
    page.get_by_role("searchbox").press("Enter")
    page.wait_for_url("**?q=ORDERS")
    assert rows.count() == 2
    rows.first.get_by_role("link").click()
    page.wait_for_url("**?table=**")

    def middles(selector):
        boxes = [each.bounding_box() for each in page.locator(selector).all()]
        return [box["x"] + box["width"] / 2 for box in boxes]

    commits = middles(".lane.data .commit")
    assert len(commits) == 4
    assert commits[-1] - commits[0] > 700
    assert middles(".stand circle") == pytest.approx([commits[1], commits[3]], abs=1)
    assert len(tab.requests) == 3
    assert all(url.startswith(site[0]) for url in tab.requests)
    assert tab.complaints == []


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_can_be_read_in_either_theme(site, tab, theme):
    tab.page.emulate_media(color_scheme=theme)
    for url in site:
        tab.page.goto(url)
        colours = tab.page.evaluate(COLOURS)
        assert len(colours) > 20
        for element, text, behind in colours:
            assert (luminance(behind) < 0.5) == (theme == "dark"), element
            darker, lighter = sorted([luminance(text), luminance(behind)])
            # WCAG's least contrast for ordinary text.
            assert (lighter + 0.05) / (darker + 0.05) >= 4.5, element


@pytest.mark.parametrize("width", [320, 740])
def test_nothing_sticks_out_of_a_narrow_screen(site, tab, width):
    tab.page.set_viewport_size({"width": width, "height": 700})
    for url in site:
        tab.page.goto(url)
        edges = tab.page.locator("body *").evaluate_all(
            "all => all.map(each => each.getBoundingClientRect().right)"
        )
        assert max(edges) <= width
