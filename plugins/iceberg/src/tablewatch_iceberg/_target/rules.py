"""What an Iceberg table asks of a writer: kept, passed on to the engine, or refused by name."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

from tablewatch import ConfigError, TableError
from tablewatch_iceberg._metadata.definition import Field
from tablewatch_iceberg._metadata.manifests import Content
from tablewatch_iceberg._target.manifests import Entry, avro_name
from tablewatch_iceberg._target.metadata import Json, TargetMetadata
from tablewatch_iceberg._target.schema import walk

_PARTITION_TYPES = ("boolean", "date", "decimal", "int", "long", "string", "timestamp")
_ROLL_BACK = "Roll it back to before that, or apply to a new target."


def check_table(metadata: TargetMetadata, written_schema: int | None) -> None:
    """`written_schema` is the one that the state was stored with."""
    if (version := metadata.json["format-version"]) != 2:
        _refuse(f"format version {version}", "Apply to a new target.")
    if "encryption.key-id" in metadata.properties:
        _refuse("the property encryption.key-id", "Apply to a new target.")
    check_spec(metadata, metadata.spec)
    # Engines find a column by its name, so they would read the values of the one that is gone.
    written = [] if written_schema is None else metadata.find("schema", written_schema)["fields"]
    then = {path: field["id"] for path, field in walk(written)}
    now = {path: id for id, (path, _) in metadata.fields.items()}
    for path in then | now:
        if path[:1] in then and path[:1] in now and then.get(path) != now.get(path):
            raise TableError(
                f"another writer added, dropped or replaced {'.'.join(path)!r} in the target",
                "Undo that, or apply to a new target.",
            )


def check_spec(metadata: TargetMetadata, spec: Json) -> None:
    for field in spec["fields"]:
        path, source = metadata.fields.get(field["source-id"], ((), {}))
        if field["transform"] != "identity" or len(path) != 1 or not _can_partition(source):
            _refuse(
                f"the partition field {field['name']} ({field['transform']})",
                "Drop that field from its partition spec and compact it, or apply to a new target.",
            )


def check_files(metadata: TargetMetadata, entries: Collection[Entry]) -> None:
    files = [entry.file for entry in entries]
    # Those that a compaction has left behind apply to no file, and go with the next commit.
    equality = [
        each.sequence for each in entries if each.file["content"] == Content.EQUALITY_DELETES
    ]
    newest = max(equality, default=0)
    if any(each.sequence < newest for each in entries if each.file["content"] == Content.DATA):
        _refuse("equality delete files", "Compact all of its files, or roll it back.")
    if any(file["file_format"].upper() != "PARQUET" for file in files):
        _refuse("files that are not Parquet", "Compact it with write.format.default=parquet.")
    # Engines find columns by name, and Iceberg's own writers respell some names in their files.
    names = (path[-1] for path, _ in metadata.fields.values())
    data = (file["file_path"] for file in files if file["content"] == Content.DATA)
    if (name := next((each for each in names if avro_name(each) != each), None)) and any(
        not path.rpartition("/")[2].startswith("part-") for path in data
    ):
        _refuse(f"another writer's files, which respell the name {name!r}", _ROLL_BACK)


def check_partitions(columns: Sequence[Field], partition_by: Sequence[str]) -> None:
    by_name = {column["name"]: column for column in columns}
    for name in partition_by:
        if not _can_partition(by_name.get(name, {})):
            raise ConfigError(
                f"the target cannot be partitioned by {name!r}",
                "Name a column of text, whole numbers, decimals, booleans, dates or timestamps.",
            )


def check_evolution(metadata: TargetMetadata, columns: Sequence[Field]) -> list[str]:
    """Refuse to replace a field that something depends on, and name the others that are."""
    kept = {field["id"] for _, field in walk(columns)}
    specs = metadata.json["partition-specs"]
    uses = {
        "its sort order": [each["source-id"] for each in metadata.sort_order["fields"]],
        "a partition spec": [each["source-id"] for spec in specs for each in spec["fields"]],
        "its identifier fields": metadata.schema.get("identifier-field-ids") or (),
        "its required fields": [id for id, (_, f) in metadata.fields.items() if f.get("required")],
    }
    lost = {id: ".".join(path) for id, (path, _) in metadata.fields.items() if id not in kept}
    for use, ids in uses.items():
        if used := [lost[id] for id in ids if id in lost]:
            raise TableError(
                f"Iceberg cannot widen {used[0]!r} that way, and the target has it in {use}",
                "Take it out of there, or cast it in the source to the type that it had.",
            )
    return list(lost.values())


def required_paths(fields: Sequence[Field], parent: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    found = []
    for field in fields:
        path, type = (*parent, field["name"]), field["type"]
        if field.get("required"):
            found.append(path)
        if isinstance(type, str):
            continue
        if type["type"] == "struct":
            found += required_paths(type["fields"], path)
        elif any(_requires(each) for _, each in walk([{**field, "required": False}])):
            _refuse(f"a required field inside {'.'.join(path)!r}", "Make it optional.")
    return found


def _requires(field: Field) -> bool:
    type = field["type"] if isinstance(field["type"], dict) else {}
    return bool(field.get("required") or type.get("element-required") or type.get("value-required"))


def _can_partition(column: Field) -> bool:
    type = column.get("type")
    return isinstance(type, str) and type.startswith(_PARTITION_TYPES)


def _refuse(what: str, advice: str) -> NoReturn:
    raise TableError(f"the target now has {what}, which tablewatch cannot write", advice)
