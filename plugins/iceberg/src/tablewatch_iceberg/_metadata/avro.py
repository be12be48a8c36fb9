"""Avro files, read without logical types: writers disagree on those of partition values."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from tablewatch import ChangeSetError
from tablewatch.plugin import describe_error

_Result = TypeVar("_Result")


class AvroFile:
    """`path` only names the file in errors. fastavro is imported late, as most polls need none."""

    def __init__(self, path: str, content: bytes) -> None:
        import fastavro

        self._path = path
        with self._errors():
            self._blocks: Any = fastavro.block_reader(io.BytesIO(content))
            self.header: Mapping[str, str] = self._blocks.metadata
            self.schema, self._parsed = _schemas(self.header["avro.schema"])

    def __iter__(self) -> Iterator[Any]:
        from fastavro import schemaless_reader

        with self._errors():
            for block in self._blocks:
                for _ in range(block.num_records):
                    yield schemaless_reader(block.bytes_, self._parsed)

    def converted(
        self, convert: Callable[[Any], _Result], seen: dict[str, dict[bytes, tuple[bytes, _Result]]]
    ) -> Iterator[_Result]:
        """`convert` of each record, or what `seen` has from another file with the same record.

        A manifest list repeats most of its parent's, so a series of them is decoded only once.
        """
        from fastavro import schemaless_reader

        known = seen.setdefault(self.header["avro.schema"], {})
        with self._errors():
            for block in self._blocks:
                data, start = block.bytes_.getvalue(), 0
                for _ in range(block.num_records):
                    # A record starts with its manifest's path, which finds it; its bytes confirm.
                    key = data[start : data.find(b".avro", start, start + 1024) + 1]
                    found = known.get(key)
                    if found is None or not data.startswith(found[0], start):
                        block.bytes_.seek(start)
                        result = convert(schemaless_reader(block.bytes_, self._parsed))
                        found = known[key] = data[start : block.bytes_.tell()], result
                    start += len(found[0])
                    yield found[1]

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ChangeSetError:
            raise
        except Exception as error:
            name = self._path.rpartition("/")[2]
            raise ChangeSetError(
                f"its file {name} cannot be decoded: {describe_error(error)}",
                "Check the table with its own engine.",
            ) from None


@lru_cache(maxsize=64)
def _schemas(text: str) -> tuple[Any, Any]:
    from fastavro import parse_schema

    schema = _physical(msgspec.json.decode(text))
    return schema, parse_schema(schema)


def _physical(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_physical(each) for each in schema]
    if isinstance(schema, dict):
        dropped = ("logicalType", "default")
        return {key: _physical(value) for key, value in schema.items() if key not in dropped}
    return schema
