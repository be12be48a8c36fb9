import os
import shutil
from types import SimpleNamespace

import pytest

from tests.support.fixtures import log  # noqa: F401
from tests.support.fleet import Fleet


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("TABLEWATCH_CHROMIUM") or shutil.which("chromium")
    assert program, "Install Chromium, or name it in TABLEWATCH_CHROMIUM."
    with sync_playwright() as playwright:
        # No name resolves, so nothing can leave this machine.
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=offline)


@pytest.fixture
def tab(chromium):
    """A page, with the URLs that it asked for and the complaints on its console."""
    with chromium.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.set_default_timeout(90_000)
        tab = SimpleNamespace(page=context.new_page(), requests=[], complaints=[])
        tab.page.on("request", lambda request: tab.requests.append(request.url))
        tab.page.on("console", lambda message: tab.complaints.append(message.text))
        yield tab
