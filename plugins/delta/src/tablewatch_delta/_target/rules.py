"""What a Delta table asks of a writer: kept, passed on to the engine, or refused by name."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NoReturn

import msgspec

from tablewatch import ConfigError, TableError
from tablewatch.targets import Rules
from tablewatch_delta._log import Metadata, Protocol
from tablewatch_delta._target.schema import Field, Path, struct_fields, walk

VECTORS, ENABLE_VECTORS = "deletionVectors", "delta.enableDeletionVectors"
#: The writer version from which each is implied, in a protocol that lists no features.
_LEGACY = {
    "appendOnly": 2,
    "invariants": 2,
    "checkConstraints": 3,
    "changeDataFeed": 4,
    "generatedColumns": 4,
    "columnMapping": 5,
    "identityColumns": 6,
}
_FEATURES = {
    *_LEGACY,
    "allowColumnDefaults",
    "domainMetadata",
    "inCommitTimestamp",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    # Some engines add it with deletion vectors. It asks nothing until a column is a variant.
    "variantType",
    "variantType-preview",
    VECTORS,
}
_LENGTH = "__CHAR_VARCHAR_TYPE_STRING"
_CHECKED = {"delta.invariants", "delta.generationExpression", _LENGTH}
_UNDO = "Restore the version before that, or apply to a new target."


def is_on(metadata: Metadata, name: str) -> bool:
    return setting(metadata, name) == "true"


def setting(metadata: Metadata, name: str) -> str | None:
    """A property's value. Engines differ in the letter case of both."""
    settings = (metadata.configuration or {}).items()
    return next((str(v).strip().lower() for k, v in settings if k.lower() == name.lower()), None)


def check_table(metadata: Metadata, protocol: Protocol) -> None:
    if protocol.min_writer_version > 7 or protocol.min_reader_version > 3:
        _refuse(f"writer version {protocol.min_writer_version}", "Upgrade tablewatch-delta.")
    if unknown := protocol.features - _FEATURES:
        _refuse(f"the table feature {min(unknown)}", "Drop that feature, or apply to a new target.")
    if setting(metadata, "delta.columnMapping.mode") not in (None, "none"):
        _refuse("the property delta.columnMapping.mode (column mapping)", _UNDO)
    if is_on(metadata, "delta.appendOnly"):
        _refuse("the property delta.appendOnly", "Set it to false.")
    # It expires the transaction by which the state is found.
    if setting(metadata, "delta.setTransactionRetentionDuration"):
        _refuse("the property delta.setTransactionRetentionDuration", "Unset it.")


def row_rules(metadata: Metadata, columns: Sequence[Field]) -> Rules:
    checks = {
        f"the constraint {name}": str(condition)
        for name, condition in (metadata.configuration or {}).items()
        if name.lower().startswith("delta.constraints.")
    }
    reachable = struct_fields(columns)
    for path, field in walk(columns):
        notes, name = field.get("metadata") or {}, ".".join(path)
        if any(key.startswith("delta.identity.") for key in notes):
            _refuse(f"the identity column {name!r}", _UNDO)
        if field["type"] == "variant":
            _refuse(f"the variant column {name!r}", _UNDO)
        inside = isinstance(field["type"], dict) and _LENGTH in notes
        if inside or (path not in reachable and (not field["nullable"] or _CHECKED & notes.keys())):
            _refuse(f"a rule inside the list or map {path[0]!r}", "Take that rule away.")
        if text := notes.get("delta.invariants"):
            checks[f"the invariant of {name!r}"] = msgspec.json.decode(text)["expression"][
                "expression"
            ]
        if text := notes.get("delta.generationExpression"):
            checks[f"the generated column {name!r}"] = f"{_quoted(path)} <=> ({text})"
        if length := re.search(r"\d+", notes.get(_LENGTH, "")):
            checks[f"the length of {name!r}"] = (
                f"coalesce(length({_quoted(path)}), 0) <= {length[0]}"
            )
    for name in metadata.partition_columns or ():
        checks |= _partition_checks(name, reachable.get((name,), {}).get("type"))
    required = [path for path, field in reachable.items() if not field["nullable"]]
    return Rules(required, checks, is_on(metadata, "delta.enableChangeDataFeed"))


def raised(protocol: Protocol | None, needed: Collection[str]) -> Protocol:
    """The lowest protocol that also has some features, which readers need too."""
    if protocol is None:
        return Protocol(3, 7, sorted(needed), sorted(needed)) if needed else Protocol(1, 2)
    if protocol.features.issuperset(needed):
        return protocol
    implied = {name for name, since in _LEGACY.items() if since <= protocol.min_writer_version < 7}
    writers = {*needed, *implied, *protocol.features}
    readers = {*needed, *(protocol.reader_features or ()), *writers & {"columnMapping"}}
    return Protocol(3, 7, sorted(readers), sorted(writers))


def _partition_checks(name: str, type: object) -> dict[str, str]:
    if not isinstance(type, str) or type in ("binary", "float", "double"):
        raise ConfigError(
            f"the target cannot be partitioned by {name!r}",
            "Name a column of text, whole numbers, decimals, booleans, dates or timestamps.",
        )
    column = _quoted((name,))
    if type == "string":
        # Both would be read back as null.
        rule = f"{column} IS NULL OR {column} NOT IN ('', '__HIVE_DEFAULT_PARTITION__')"
        return {f"Delta's rule that the partition column {name!r} holds no empty text": rule}
    if type == "date" or type.startswith("timestamp"):
        rule = f"{column} IS NULL OR year({column}) BETWEEN 1 AND 9999"
        return {f"Delta's rule that the partition column {name!r} is in the years 1 to 9999": rule}
    return {}


def _quoted(path: Path) -> str:
    return ".".join(f"`{name.replace('`', '``')}`" for name in path)


def _refuse(what: str, advice: str) -> NoReturn:
    raise TableError(f"the target now uses {what}, which tablewatch cannot write", advice)
