"""Reads the rows of a file of JSON Lines, a JSON array or Parquet, each with its place."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .corpus import whole_lines
from .errors import InputError
from .lines import PART_CHARS, Lines
from .parquet import read_parquet

DECODER = json.JSONDecoder(strict=False)
NOT_SPACE = re.compile(r"\S")
SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
LONGEST_TOKEN = 16  # An error this near the end of a buffer may be a number or a word cut in two.


class Row(NamedTuple):
    place: str  # As an error names it.
    content: str | dict[str, Any]  # JSON stays text, for a worker to parse.


def parse_json(text: str) -> Any:
    try:
        value = DECODER.decode(text)
        if SURROGATE_ESCAPE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        half = json.dumps(error.object[error.start])
        raise InputError(f"{half} is half a character. Mend the row, or remove it.") from None
    except (ValueError, RecursionError) as error:
        cause = re.sub(r"line 1 | \(char \d+\)", "", str(error))
        raise InputError(f"this is not JSON ({cause})") from None
    return value


def parse_row(row: Row) -> dict[str, Any]:
    """The fields that are not null."""
    fields = parse_json(row.content) if isinstance(row.content, str) else row.content
    if not isinstance(fields, dict):
        raise InputError("this is not a JSON object")
    return {key: value for key, value in fields.items() if value is not None}


class ArrayReader:
    """Cuts a JSON array into its elements, and holds little more than one of them."""

    def __init__(self, lines: Lines, parts: Iterator[str], line: int) -> None:
        self.path, self.parts = lines.path, parts
        self.text, self.at, self.line = "", 0, line  # `line` is that of `at`.

    def place(self) -> str:
        return f'"{self.path}", line {self.line}'

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def read_more(self) -> bool:
        """Doubles what is held, so that a long element is parsed only a few times."""
        held, n_read = [self.text[self.at :]], 0
        for part in self.parts:
            held.append(part)
            n_read += len(part)
            if n_read >= max(PART_CHARS, len(held[0])):
                break
        self.text, self.at = "".join(held), 0
        return n_read > 0

    def peek(self) -> str:
        """Moves to the next character that is not a space, and returns it. Empty at the end."""
        while not (found := NOT_SPACE.search(self.text, self.at)):
            if not self.read_more():
                return ""
        self.advance(found.start())
        return found[0]

    def take(self, *signs: str) -> str:
        if (sign := self.peek()) not in signs:
            found = json.dumps(sign) if sign else "the end of the file"
            raise InputError(f"{self.place()}: expected {' or '.join(signs)} and found {found}")
        self.advance(self.at + 1)
        return sign

    def element(self) -> str:
        while True:
            try:
                start, end = self.at, DECODER.raw_decode(self.text, self.at)[1]
            except json.JSONDecodeError as error:
                n_lines = self.text.count("\n", self.at, error.pos)
                is_near_end = len(self.text) - error.pos < LONGEST_TOKEN
                if (is_near_end or error.msg.startswith("Unterminated")) and self.read_more():
                    continue
                self.line += n_lines
                raise InputError(f"{self.place()}: this is not JSON ({error.msg})") from None
            except (ValueError, RecursionError) as error:
                raise InputError(f"{self.place()}: this is not JSON ({error})") from None
            self.advance(end)
            return self.text[start:end]

    def __iter__(self) -> Iterator[Row]:
        number = itertools.count(1)
        while self.peek():  # Files that were joined hold several arrays.
            self.take("[")
            sign = self.take("]") if self.peek() == "]" else ","
            while sign == ",":
                self.peek()
                yield Row(f"{self.place()}, row {next(number)}", self.element())
                sign = self.take(",", "]")


def read_rows(lines: Lines) -> Iterator[Row]:
    if lines.holds_parquet():
        for number, fields in enumerate(read_parquet(lines), 1):
            yield Row(f'"{lines.path}", row {number}', fields)
        return
    rest = iter(lines)
    first = next((part for part in rest if part.strip()), "")
    parts = itertools.chain([first], rest)
    if first.lstrip().startswith("["):
        yield from ArrayReader(lines, parts, lines.line)
    else:
        yield from (Row(f'"{lines.path}", line {lines.line}', line) for line in whole_lines(parts))
