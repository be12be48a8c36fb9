"""The status page as a browser gets it."""

import html
import json
import re
import subprocess
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from tests.support.cli import TABLEWATCH


@contextmanager
def ui(*arguments):
    """Run `tablewatch ui`, and give its URL."""
    command = [TABLEWATCH, "ui", "--port=0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.terminate()
    assert process.returncode == 0


def fetch(url, method="GET", **headers):
    """The status and the body."""
    try:
        with urlopen(Request(url, headers=headers, method=method), timeout=60) as reply:
            return reply.status, reply.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def words(page):
    """A page's text, with single spaces."""
    main = page.partition("<main>")[2]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def listed(page):
    """The names of the tables that a page links to, in order."""
    return list(map(html.unescape, re.findall(r'<a href="\?table=[^"&]*">([^<]*)</a>', page)))
