"""Delta's log: its files, the one parser of their actions, and replay into a snapshot.

Watching, change planning and the target writer all read the log through this package.
"""

from tablewatch_delta._log.actions import (
    Action,
    Domain,
    File,
    MalformedLogError,
    Metadata,
    Protocol,
    Transaction,
    Vector,
)
from tablewatch_delta._log.listing import LOG, Listing, commit_path, list_log, parse_version
from tablewatch_delta._log.replay import Log, Snapshot

__all__ = [
    "LOG",
    "Action",
    "Domain",
    "File",
    "Listing",
    "Log",
    "MalformedLogError",
    "Metadata",
    "Protocol",
    "Snapshot",
    "Transaction",
    "Vector",
    "commit_path",
    "list_log",
    "parse_version",
]
