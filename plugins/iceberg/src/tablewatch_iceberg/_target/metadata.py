"""A target's table metadata as plain JSON, so that whatever else it holds is kept."""

from __future__ import annotations

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._target.schema import walk

Json = dict[str, Any]


@dataclass(frozen=True)
class Update:
    """What one commit does to the metadata."""

    snapshot: Json
    #: The schema that becomes the current one, if it is new.
    schema: Json | None
    properties: Mapping[str, str]
    expired: frozenset[int]


class TargetMetadata:
    def __init__(self, json: Json, origin: Any = None) -> None:
        self.json = json
        #: What its home needs in order to commit on top of it.
        self.origin = origin
        self.properties: dict[str, str] = json.get("properties") or {}
        self.snapshots: dict[Any, Json] = {s["snapshot-id"]: s for s in json.get("snapshots") or ()}
        self.head = self.snapshots.get(json.get("current-snapshot-id"))
        self.ancestry = self.ancestors(json.get("current-snapshot-id"))

    def ancestors(self, id: int | None) -> list[Json]:
        """A snapshot and its ancestors that have not expired, newest first."""
        found: list[Json] = []
        snapshot = self.snapshots.get(id)
        while snapshot and len(found) < len(self.snapshots):
            found.append(snapshot)
            snapshot = self.snapshots.get(snapshot.get("parent-snapshot-id"))
        return found

    @cached_property
    def schema(self) -> Json:
        return self.find("schema", self.json["current-schema-id"])

    @cached_property
    def spec(self) -> Json:
        return self.find("spec", self.json["default-spec-id"])

    @cached_property
    def sort_order(self) -> Json:
        return self.find("order", self.json.get("default-sort-order-id", 0))

    @cached_property
    def fields(self) -> dict[int, tuple[tuple[str, ...], Field]]:
        """The current schema's fields at any depth, with their paths, by id."""
        return {field["id"]: (path, field) for path, field in walk(self.schema["fields"])}

    def find(self, kind: str, id: int) -> Json:
        """A schema, partition spec or sort order. One that is gone has no fields."""
        key = {"schema": "schemas", "spec": "partition-specs", "order": "sort-orders"}[kind]
        found = (each for each in self.json.get(key) or () if each[f"{kind}-id"] == id)
        return next(found, {f"{kind}-id": id, "fields": []})

    def partition_columns(self, spec: Json) -> list[Field]:
        return [self.fields[each["source-id"]][1] for each in spec["fields"]]

    def with_schema(self, schema: Json) -> TargetMetadata:
        more = {
            "schemas": [*self.json["schemas"], schema],
            "current-schema-id": schema["schema-id"],
        }
        last = max(self.json["last-column-id"], _last_id(schema["fields"]))
        return TargetMetadata(self.json | more | {"last-column-id": last})

    def number(self, property: str, default: int) -> int:
        text = self.properties.get(property, "").strip()
        return int(text) if text.isdecimal() else default

    def folder(self, kind: str) -> str:
        """Where new `data` or `metadata` files go."""
        default = f"{self.json['location'].rstrip('/')}/{kind}"
        return self.properties.get(f"write.{kind}.path", default).rstrip("/")

    def updated(self, update: Update, own_location: str) -> TargetMetadata:
        """The next metadata, as a catalog would make it."""
        json = dict((self.with_schema(update.schema) if update.schema else self).json)
        snapshot = update.snapshot
        id, now = snapshot["snapshot-id"], snapshot["timestamp-ms"]
        for key in {"snapshots", "statistics", "partition-statistics"} & json.keys():
            json[key] = [each for each in json[key] if each["snapshot-id"] not in update.expired]
        json["snapshots"] = [*json.get("snapshots", ()), snapshot]
        # A log with a hole would answer time travel wrongly, so it starts after the last one.
        moves = json.get("snapshot-log") or []
        holes = (n + 1 for n, each in enumerate(moves) if each["snapshot-id"] in update.expired)
        move = {"snapshot-id": id, "timestamp-ms": now}
        json["snapshot-log"] = [*moves[max(holes, default=0) :], move]
        refs = json.get("refs") or {}
        json["refs"] = refs | {"main": refs.get("main", {}) | {"snapshot-id": id, "type": "branch"}}
        json["current-snapshot-id"] = id
        json["last-sequence-number"] = snapshot["sequence-number"]
        json["properties"] = self.properties | dict(update.properties)
        earlier = {"metadata-file": own_location, "timestamp-ms": json["last-updated-ms"]}
        json["last-updated-ms"] = now
        following = TargetMetadata(json)
        kept = max(following.number("write.metadata.previous-versions-max", 100), 1)
        json["metadata-log"] = [*json.get("metadata-log", ()), earlier][-kept:]
        return following


def new_metadata(
    columns: Sequence[Field], partition_by: Sequence[str], properties: Mapping[str, str]
) -> TargetMetadata:
    """That of a table without snapshots, which still lacks its location."""
    ids = {column["name"]: column["id"] for column in columns}
    spec = [
        {"source-id": ids[name], "field-id": id, "name": name, "transform": "identity"}
        for id, name in enumerate(partition_by, 1000)
    ]
    return TargetMetadata(
        {
            "format-version": 2,
            "table-uuid": str(uuid.uuid4()),
            "last-sequence-number": 0,
            "last-updated-ms": time.time_ns() // 1_000_000,
            "last-column-id": _last_id(columns),
            "current-schema-id": 0,
            "schemas": [{"type": "struct", "schema-id": 0, "fields": columns}],
            "default-spec-id": 0,
            "partition-specs": [{"spec-id": 0, "fields": spec}],
            "last-partition-id": 999 + len(spec),
            "default-sort-order-id": 0,
            "sort-orders": [{"order-id": 0, "fields": []}],
            "properties": dict(properties),
            "snapshots": [],
        }
    )


def _last_id(columns: Sequence[Field]) -> int:
    return max(int(field["id"]) for _, field in walk(columns))
