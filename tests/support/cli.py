"""Runs the installed `tablewatch` command as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

TABLEWATCH = str(Path(sys.executable).with_name("tablewatch"))


def run(*arguments, status=0, env=None, **options):
    """Run to the end; check the exit status, and that there was no traceback."""
    done = subprocess.run(
        [TABLEWATCH, *map(str, arguments)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=120,
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == status, done.stderr
    return done


def json_lines(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, **options).stdout.splitlines()]
