"""What to watch: the list of settings, the TOML file, and the `Config` that flags and file make."""

from tablewatch._fleet.config.load import (
    Config,
    Entry,
    Group,
    Settings,
    load_config,
    open_table,
    reopened,
)

__all__ = ["Config", "Entry", "Group", "Settings", "load_config", "open_table", "reopened"]
