"""`tablewatch ui`."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

import click

from tablewatch._cli.options import config_option, open_existing_store, setting_options
from tablewatch._cli.output import json_option, print_json, wants_json
from tablewatch._fleet.config import load_config
from tablewatch._fleet.config.settings import THRESHOLDS


@click.command()
@config_option
@setting_options(["state", *THRESHOLDS])
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9465,
    metavar="N",
    help="The port; 0 takes a free one. [9465]",
)
@json_option
def ui(config_path: str | None, port: int, as_json: bool, **flags: Any) -> None:
    """Serve the read-only status page on 127.0.0.1."""
    # `tablewatch --help` loads this module too.
    from tablewatch._fleet.web.server import serve
    from tablewatch._fleet.web.watches import StatePage

    config = load_config(config_path, flags)
    with open_existing_store(config) as store, suppress(KeyboardInterrupt):
        store.load("", "")  # A wrong state is better said here than in the browser.
        with serve({"/": StatePage(store, config)}, "127.0.0.1", port) as url:
            if wants_json(as_json):
                print_json({"url": url})
            else:
                click.echo(f"The status page is at {url} (Ctrl-C ends it)")
            while True:
                time.sleep(3600)
