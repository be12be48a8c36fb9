"""The `tablewatch` command. Each subcommand comes from a hook, and loads only when it is run."""

from __future__ import annotations

import signal
import sys

import click

from tablewatch._cli.output import log, set_up_logging, silence_stdout
from tablewatch._model.errors import ConfigError, PluginError, TablewatchError
from tablewatch._model.text import describe_error, printable
from tablewatch._plugins.packages import COMMAND_PACKAGES
from tablewatch._plugins.registry import registry_of


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except click.ClickException as error:
            # click quotes arguments as they are, and a shell's glob can bring any file name.
            vars(error)["message"] = "\n".join(map(printable, error.message.split("\n")))
            raise

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(registry_of().commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        supplied = registry_of().commands
        if cmd_name not in supplied:
            if cmd_name in COMMAND_PACKAGES:
                raise registry_of().missing(f"command {cmd_name}", cmd_name, supplied)
            return None
        try:
            return supplied[cmd_name].load()
        except Exception as error:
            failure = PluginError(
                f"the command {cmd_name} cannot be loaded ({describe_error(error)})",
                "Repair its plugin, which `tablewatch plugins` names.",
            )

            def fail() -> None:
                raise failure

            # It fails only when run, so that --help still lists the other commands.
            return click.Command(cmd_name, callback=fail, help="(cannot be loaded)")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tablewatch", prog_name="tablewatch")
def cli() -> None:
    """Publish an event for each new data version of a lakehouse table.

    Exit status: 0 done, changed or not; 1 a table, store or sink failed; 2 wrong usage or config.
    """


def main() -> None:
    set_up_logging()
    # Unwinds like Ctrl-C, so that temporary files and connections are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cli(prog_name="tablewatch")
    except TablewatchError as error:
        log.error("%s", error)
        silence_stdout()
        sys.exit(2 if isinstance(error, ConfigError) else 1)
