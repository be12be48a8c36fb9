"""The status page, for a host with watches and a web server of its own. See docs/status-page.md."""

from tablewatch._fleet.web.page import status_page
from tablewatch._fleet.web.watch_status import WatchStatus

__all__ = ["WatchStatus", "status_page"]
