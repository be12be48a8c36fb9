import json
import logging
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tablewatch import SinkError, open_sink
from tests.support.servers import wait_until

RECORD = """
import json, os, sys
json.dump([json.loads(sys.stdin.buffer.read()), dict(os.environ), sys.argv[1:]], open("seen", "w"))
"""


def seen_by_a_command(event, arguments=""):
    open_sink(f"command:{shlex.join([sys.executable, '-Sc', RECORD])} {arguments}")(event)
    return json.loads(Path("seen").read_text())


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_event_is_on_standard_input_and_in_variables(either):
    given, variables, _ = seen_by_a_command(either)
    assert given == json.loads(variables["TABLEWATCH_EVENT"]) == either.to_dict()
    assert variables["TABLEWATCH_DEDUP_ID"] == either.dedup_id
    assert variables["TABLEWATCH_SEQUENCE"] == str(either.sequence)
    assert variables["TABLEWATCH_TABLE"] == getattr(either, "table", "")
    assert variables["TABLEWATCH_PREVIOUS_VERSION"] == ""


def test_nothing_is_expanded_in_arguments(event):
    *_, arguments = seen_by_a_command(event, "$TABLEWATCH_TABLE * '>' '#data' a#b 'x #y'")
    assert arguments == ["$TABLEWATCH_TABLE", "*", ">", "#data", "a#b", "x #y"]


def test_a_table_name_stays_text_in_a_shell(event):
    open_sink("""command:sh -c 'printf %s "$TABLEWATCH_TABLE" > seen'""")(event)
    assert Path("seen").read_bytes().decode() == event.table
    assert not Path("pwned").exists()


def test_an_event_that_no_variable_can_hold_still_arrives(event, group):
    large = replace(group, events=(event,) * 1000)
    given, variables, _ = seen_by_a_command(large)
    assert (given, variables["TABLEWATCH_EVENT"]) == (large.to_dict(), "")
    given, variables, _ = seen_by_a_command(replace(event, operation="a\0b"))
    assert (given["operation"], variables["TABLEWATCH_OPERATION"]) == ("a\0b", r"a\u0000b")


def test_output_goes_to_the_log_without_secrets_or_escapes(event, caplog, capfd, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "correct-horse")
    caplog.set_level(logging.INFO)
    open_sink(r"""command:sh -c 'printf "\033[2J $API_TOKEN \377"'""")(event)
    assert caplog.messages == ["sh: \\u001b[2J *** \ufffd"]
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("script", "reason"),
    [("echo one; echo no room >&2; exit 3", "status 3: no room"), ("kill -9 $$", "signal 9")],
)
def test_a_failed_command_has_not_taken_the_event(either, script, reason):
    with pytest.raises(SinkError, match=reason):
        open_sink(f"command:sh -c '{script}'")(either)


def test_a_script_that_cannot_start_has_not_taken_the_event(event):
    Path("run.sh").write_bytes(b"#!/bin/sh\r\n")
    Path("run.sh").chmod(0o755)
    with pytest.raises(SinkError, match=r"could not be started.*#! line"):
        open_sink("command:./run.sh")(event)


def test_a_slow_command_is_killed_with_its_children(event):
    with pytest.raises(SinkError, match="killed after 1 s"):
        open_sink("command:sh -c 'sleep 600 & echo $! > child; wait' #timeout=1s")(event)
    wait_until(lambda: is_gone(int(Path("child").read_text())), "the child to end", 10)


def test_closing_the_sink_ends_a_running_command(event):
    sink = open_sink("command:sh -c 'sleep 0.2; touch started; sleep 600'")
    with ThreadPoolExecutor(1) as pool:
        delivery = pool.submit(sink, event)
        wait_until(Path("started").exists, "the command")
        sink.close()
        assert isinstance(delivery.exception(), SinkError)
