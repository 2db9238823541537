"""Reads the rows of a Parquet file, a few at a time."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from .environment import import_package
from .errors import InputError
from .lines import Lines

BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20  # Without a buffer, the library reads a row group's whole column at once.


def without_nulls(value: Any) -> Any:
    """A column of structs has every field that any row has, and null where a row lacks it."""
    if isinstance(value, dict):
        kept = {key: without_nulls(item) for key, item in value.items() if item is not None}
        # A message's content may be null, but not absent.
        return (
            kept | {"content": None}
            if "role" in kept and value.get("content", "") is None
            else kept
        )
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [without_nulls(item) for item in value]
    return value


def read_parquet(lines: Lines, column: str | None = None) -> Iterator[dict[str, Any]]:
    """Yields each row, with all its columns or with that one."""
    library = import_package("pyarrow.parquet", f'"{lines.path}" is Parquet')
    n_bytes, n_reported = lines.path.stat().st_size, 0
    try:
        with ExitStack() as stack:
            source: Any = stack.enter_context(lines.path.open("rb"))
            if lines.is_compressed:  # Parquet is read from its end, so it must be unpacked first.
                packed, source = source, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(lines.unpack(packed), source)
            file = library.ParquetFile(source, buffer_size=BUFFER_BYTES, pre_buffer=False)
            if column and column not in (names := file.schema_arrow.names):
                raise InputError(
                    f'"{lines.path}" has no column "{column}". --field may be {names[:12]}'
                )
            n_rows = 0
            columns = [column] if column else None
            for batch in file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False):
                yield from map(without_nulls, batch.to_pylist(maps_as_pydicts="strict"))
                n_rows += len(batch)
                n_read = n_bytes * n_rows // file.metadata.num_rows
                lines.advance(n_read - n_reported)
                n_reported = n_read
    except InputError:
        raise
    except Exception as error:  # The library and each decompressor have classes of their own.
        raise InputError(f'"{lines.path}" cannot be read as Parquet: {error}') from None
