"""Records in the form that Debezium 3 writes through Kafka Connect's JSON converter."""

import json
from base64 import b64encode

UNAVAILABLE = "__debezium_unavailable_value"


def postgres(op, row, lsn, second=None, *, commit=None, table="customers", before=None):
    """`commit` is where the commit before its own ended."""
    sequence = json.dumps([commit and str(commit), str(lsn)], separators=(",", ":"))
    source = {"connector": "postgresql", "schema": "public", "lsn": lsn, "sequence": sequence}
    return _record(op, row, before, lsn if second is None else second, table, source)


def mysql(op, row, file, pos, second, *, number=0, before=None):
    source = {"connector": "mysql", "file": f"binlog.{file:06}", "pos": pos, "row": number}
    return _record(op, row, before, second, "customers", source)


def _record(op, row, before, second, table, source):
    images = {"before": row, "after": None} if op == "d" else {"before": before, "after": row}
    source = source | {"db": "shop", "table": table, "ts_ms": second * 1000}
    return images | {"source": source, "op": op, "ts_ms": 1}


def wrapped(record, **columns):
    """Each column is a type's name, or a whole schema."""
    fields = [
        ({"type": each} if isinstance(each, str) else each) | {"field": name}
        for name, each in columns.items()
    ]
    images = [{"type": "struct", "fields": fields, "field": side} for side in ("before", "after")]
    return {"schema": {"type": "struct", "fields": images}, "payload": record}


def time_of(type, name):
    return {"type": type, "name": f"io.debezium.time.{name}"}


def decimal_of(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    name = "org.apache.kafka.connect.data.Decimal"
    return {"type": "bytes", "name": name, "parameters": parameters}


def unscaled(number):
    return b64encode(number.to_bytes(number.bit_length() // 8 + 1, signed=True)).decode()


def write(path, *records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path
