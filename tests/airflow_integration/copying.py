"""A consumer that keeps a table's ids in a JSON file. Airflow imports this."""

import json


def merge(changes, path, only=None):
    """`only` stops after so many rows, as a load that fails midway does."""
    ids = set() if changes.is_full else set(json.loads(path.read_text()))
    for row in changes.read().read_all().to_pylist()[:only]:
        (ids.discard if row["_change_type"] == "delete" else ids.add)(row["id"])
    path.write_text(json.dumps(sorted(ids)))
