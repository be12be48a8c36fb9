"""Whatever is public is kept for good, so it is listed in surface.txt."""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_nothing_public_is_removed_changed_or_added_unawares(tmp_path):
    # In its own process, because importing Airflow configures it.
    listing = subprocess.run(
        [sys.executable, HERE / "list_surface.py"],
        env=os.environ
        | {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    now = set(listing.stdout.splitlines())
    pinned = set((HERE / "surface.txt").read_text().splitlines())
    assert sorted(pinned - now) == [], "programs rely on these: put them back"
    assert sorted(now - pinned) == [], "make these private, or add them to surface.txt for good"
