"""Lists the input files, and reads their documents."""

from __future__ import annotations

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import InputError
from .lines import Lines
from .parquet import read_parquet
from .writer import output_paths

JSON_LINES_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(gz|bz2|xz|zstd?))?$", re.IGNORECASE)
NOTE_NAME = re.compile(r"README|LICEN[CS]E|_SUCCESS$")


def list_files(path: Path) -> Iterator[Path]:
    if not path.exists():
        raise InputError(f'"{path}" does not exist')
    if not path.is_dir():
        yield path
        return
    for entry in sorted(path.iterdir(), key=os.fsencode):
        if not entry.name.startswith("."):
            yield from list_files(entry)


def list_corpus(path: Path, prefix: Path) -> list[Path]:
    """Leaves out the notes that come with a folder of rows, and an earlier run's output."""
    files = list(list_files(path))
    if not path.is_dir():
        return files
    if any(JSON_LINES_NAME.search(file.name) or file.suffix == ".parquet" for file in files):
        files = [file for file in files if not NOTE_NAME.match(file.name)]
    output = [path.resolve() for path in output_paths(prefix)]
    return [file for file in files if file.resolve() not in output]


def whole_lines(parts: Iterable[str]) -> Iterator[str]:
    """Joins the parts of each line, and drops blank lines and line ends."""
    held: list[str] = []
    for part in itertools.chain(parts, "\n"):
        held.append(part)
        if part.endswith("\n"):
            line, held = "".join(held)[:-1], []
            if line and not line.isspace():
                yield line


def parse_record(line: str, field: str, lines: Lines) -> str:
    try:
        if line.lstrip().startswith("["):
            raise lines.refuse("this is a list. `jq -c '.[]'` makes JSON Lines of one.")
        record = json.loads(line, strict=False)
    except (ValueError, RecursionError) as error:
        cause = re.sub(r"line 1 | \(char \d+\)", "", str(error))
        raise lines.refuse(
            f"this is not JSON ({cause}). Each line must hold one whole object; for plain text, "
            "pass --format text."
        ) from None
    if not isinstance(record, dict):
        raise lines.refuse("this is not a JSON object. For plain text, pass --format text.")
    if field not in record:
        fields = ", ".join(map(json.dumps, list(record)[:12])) or "none"
        raise lines.refuse(f'there is no field "{field}". Choose one with --field: {fields}')
    text = record[field]
    if not isinstance(text, str):
        raise lines.refuse(f'the field "{field}" is not a string: {json.dumps(text)[:40]}')
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = json.dumps(text[error.start])
        raise lines.refuse(f"{half} is half a character. Mend the line, or remove it.") from None
    return text


def read_documents(lines: Lines, form: str | None, field: str) -> Iterator[Iterable[str]]:
    """Yields each document as its parts, which must be used up before the next document."""
    if lines.holds_parquet():
        for number, row in enumerate(read_parquet(lines, field), 1):
            if not isinstance(row.get(field), str):
                raise InputError(f'"{lines.path}", row {number}: "{field}" is not a string')
            yield [row[field]]
        return
    rest, head = iter(lines), []
    for part in rest:
        head.append(part)
        if part.strip():
            break
    start = "".join(head).lstrip()
    if not start:
        return
    if form is None:
        is_named = JSON_LINES_NAME.search(lines.path.name)
        form = "jsonl" if is_named or re.match(r'(\[\s*)?\{\s*"', start) else "text"
    parts = itertools.chain(head, rest)
    if form == "text":
        yield parts
        return
    for line in whole_lines(parts):
        yield [parse_record(line, field, lines) if form == "jsonl" else line]
