"""A program that is run for each event. No shell is involved."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from typing import IO
from urllib.parse import quote, urlencode

import msgspec

from tablewatch._model.errors import ConfigError
from tablewatch._model.event import Event, GroupEvent
from tablewatch._model.text import printable, redact
from tablewatch._plugins.sink import Sink
from tablewatch._sinks.refusal import refusal
from tablewatch._sinks.urls import digest, parse_options, parse_timeout

log = logging.getLogger("tablewatch")

# Options read like a shell comment at the end of the line.
_URL = re.compile(r"""command:(?://)?(.*?)(?:\s#([^\s'"]*))?""", re.IGNORECASE | re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""", re.DOTALL)
_SHELL_OPERATOR = re.compile(r"(?:^|\s)(\d?[<>]+|[|&;]+(?=\s|$))")
# Linux refuses to start a program that has a variable of 128 KiB.
_LONGEST_VARIABLE = 100_000
_LOGGED_BYTES = 65_536


class CommandSink(Sink):
    def __init__(self, arguments: list[str], folder: str, timeout: float) -> None:
        self._arguments = arguments
        self._folder = folder
        self._timeout = timeout
        self._program = os.path.basename(arguments[0])
        self._running: set[subprocess.Popen[bytes]] = set()
        self.identity = f"command:{self._program}#{digest(*arguments)}"

    def __call__(self, event: Event | GroupEvent) -> None:
        try:
            # With files, a program that reads nothing or prints a lot cannot block on a pipe.
            with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
                given.write(f"{event.to_json()}\n".encode())
                given.seek(0)
                failure = self._run(event, given, output)
                output.seek(max(output.seek(0, os.SEEK_END) - _LOGGED_BYTES, 0))
                lines = redact(output.read().decode(errors="replace")).strip().splitlines()
        except OSError as error:
            raise refusal(
                self,
                event,
                f"it could not be started: {error.strerror}",
                "Check the program, its #! line and line endings, and its working folder.",
            ) from None
        for line in lines:
            log.info("%s: %s", self._program, printable(line))
        if failure:
            last_words = f": {lines[-1][:200]}" if lines else ""
            raise refusal(
                self, event, failure + last_words, "The command must end in time, with status 0."
            )

    def close(self) -> None:
        for process in list(self._running):
            _kill(process)

    def _run(self, event: Event | GroupEvent, given: IO[bytes], output: IO[bytes]) -> str | None:
        """Say what went wrong, if anything."""
        process = subprocess.Popen(
            self._arguments,
            stdin=given,
            stdout=output,
            stderr=output,
            cwd=self._folder,
            env=os.environ | _variables(event),
            start_new_session=True,
        )
        self._running.add(process)
        try:
            status = process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return f"it was killed after {self._timeout:g} s"
        finally:
            _kill(process)
            self._running.discard(process)
        if status < 0:
            return f"it was ended by signal {-status}"
        return f"it exited with status {status}" if status else None


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End a command that still runs, with its children, so that a retry does not overlap it."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _variables(event: Event | GroupEvent) -> dict[str, str]:
    fields = dict.fromkeys(Event.__struct_fields__) | event.to_dict() | {"event": event.to_json()}
    variables = {}
    for name, value in fields.items():
        if not isinstance(value, str):
            value = "" if value is None else msgspec.json.encode(value).decode()
        fits = len(value.encode()) <= _LONGEST_VARIABLE
        variables[f"TABLEWATCH_{name.upper()}"] = value.replace("\0", r"\u0000") if fits else ""
    return variables


def _parse(url: str) -> tuple[str, dict[str, str]]:
    match = _URL.fullmatch(url)
    line, fragment = match.groups("") if match else ("", "")
    return line.strip(), parse_options("command", fragment, timeout="10m", cwd=".")


def _split(line: str) -> list[str]:
    advice = "Write it like command:./notify.sh --flag 'two words'."
    try:
        arguments = shlex.split(line)
    except ValueError:
        raise ConfigError("the sink's command has an open quote", advice) from None
    if not arguments or "\0" in line:
        raise ConfigError("the sink names no command", advice)
    if operator := _SHELL_OPERATOR.search(_QUOTED.sub("_", line)):
        raise ConfigError(
            f"the sink's command has a {operator[1]}, but no shell runs it",
            "Write command:sh -c '...', or quote the character to pass it on.",
        )
    return arguments


def resolve(url: str, folder: str) -> str:
    line, options = _parse(url)
    options["cwd"] = os.path.join(folder, os.path.expanduser(options["cwd"]))
    return f"command:{line} #{urlencode(options, quote_via=quote)}"


def open_sink(url: str) -> Sink:
    line, options = _parse(url)
    program, *arguments = _split(line)
    folder = os.path.abspath(os.path.expanduser(options["cwd"]))
    if os.path.dirname(program):
        program = os.path.normpath(os.path.join(folder, os.path.expanduser(program)))
    # Found out now, a misspelt command does not become the checkpoints' sink.
    if not shutil.which(program):
        # The first word may be NAME=secret.
        raise ConfigError(
            f"the sink's command {program.partition('=')[0]} is not an executable program",
            "Check its path and its permissions. Options go at the end, after a space and a #.",
        )
    return CommandSink([program, *arguments], folder, parse_timeout(options["timeout"]))
