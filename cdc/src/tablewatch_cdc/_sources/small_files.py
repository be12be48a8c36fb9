"""Many small text files, read as one: a reader takes milliseconds to start, whatever the size.

The records lose their places by this, so it is not for options that ask about those, and a batch
that is refused is read again a file at a time.
"""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterable

from tablewatch.plugin import FileInfo
from tablewatch_cdc._model.options import Options
from tablewatch_cdc._sources.content import InputFile, named_columns
from tablewatch_cdc._sources.csv_layout import find_layout
from tablewatch_cdc._sources.readers import CSV, JSON, format_by_name

#: Fewer are not worth it.
FEWEST = 50
_SMALL_BYTES = 16 << 10


def can_join(options: Options) -> bool:
    per_file = options.feed, options.snapshot_at, options.csv_columns
    by_place = options.assignments, options.where, named_columns(options) & {"_file", "_row"}
    return not any((*per_file, *by_place))


def is_small(file: FileInfo) -> bool:
    return file.size <= _SMALL_BYTES and file.name.lower().endswith((".csv", ".json", ".jsonl"))


def joined(name: str, texts: Iterable[bytes], options: Options) -> InputFile | None:
    """Files of the format that `name` has, as one. None unless that surely has their records."""
    format, whole, header = format_by_name(name), io.BytesIO(), None
    for text in texts:
        text = text.removeprefix(codecs.BOM_UTF8)
        if format == JSON:
            if not (text.lstrip().startswith(b"{") and text.rstrip().endswith(b"}")):
                return None
            whole.write(text + b"\n")
            continue
        first, end, rest = text.partition(b"\n")
        # A quote that one file leaves open must not be closed by the next.
        if not end or first != (header or first) or first.count(b'"') % 2 or rest.count(b'"') % 2:
            return None
        ending = b"\r\n" if first.endswith(b"\r") else b"\n"
        whole.write((rest if header else text) + ending)
        header = first
    file = InputFile.of_stream(name, lambda to: to.write(whole.getbuffer()))
    file.name = name
    if format == CSV:
        layout = find_layout(file, header or b"", options)
        return file if layout and not layout.above and b"\r" not in (header or b"")[:-1] else None
    return file
