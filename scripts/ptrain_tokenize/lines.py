"""Decompresses and decodes one file into lines, and knows the place of an error in it."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from .environment import ZSTD, import_package
from .errors import InputError

PART_CHARS = 1 << 16  # A longer line is read in parts.
COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY&SY": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": ZSTD,  # pzstd starts with a skippable frame.
}
ZSTD_WINDOW_LOG = 31  # What `zstd --long=31` writes, as some large corpora do.
PARQUET = b"PAR1\x15"
FOREIGN = {
    b"PK\3\4": "a zip archive. Unpack it",
    PARQUET: "Parquet, which cannot be read from a pipe. Name the file",
    b"\x93NUMPY": "a NumPy file, whose packs are a pickle. Save them as Parquet",
    b"\xff\xff\xff\xff": "an Arrow stream. Save it with Dataset.to_parquet",
    b"%PDF-": "a PDF. Extract its text",
    b"version https://git-lfs.": "a Git LFS pointer. Run git lfs pull",
}
MARKED_ENCODINGS = ["utf-8", "utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"]

# Decoding runs ahead of the lines, so a bad byte is only marked, as what no encoding can hold.
codecs.register_error("mark", lambda error: ("\udfff", getattr(error, "end", 0)))


class Lines:
    """A file's lines, unpacked and decoded, which end in LF whatever the file has. A long one comes
    in several parts."""

    def __init__(self, path: Path, encoding: str, advance: Callable[[int], object]) -> None:
        self.path, self.encoding, self.advance = path, encoding, advance
        self.line, self.offset = 1, 0  # Where the latest line starts.
        self.is_compressed = False

    def refuse(self, cause: str) -> InputError:
        unpacked = " once unpacked" if self.is_compressed else ""
        return InputError(f'"{self.path}", line {self.line}, byte {self.offset}{unpacked}: {cause}')

    def unpack(self, file: Any) -> Any:
        for magic, name in COMPRESSIONS.items():
            if re.match(magic, file.peek(16)):
                self.is_compressed = True
                module = import_package(name, f'"{self.path}" is compressed')
                if name != ZSTD:
                    return module.open(file)
                window = module.DecompressionParameter.window_log_max
                return module.open(file, options={window: ZSTD_WINDOW_LOG})
        return file

    def holds_parquet(self) -> bool:
        if not self.path.is_file():
            return False
        # A file that cannot be read is refused, with the place, when its lines are read.
        with suppress(Exception), self.path.open("rb") as file:
            return bool(self.unpack(file).read(len(PARQUET)) == PARQUET)
        return False

    def decode(self, file: Any) -> io.TextIOWrapper:
        file = self.unpack(file)
        head = file.peek(32)
        for start, kind in FOREIGN.items():
            if head.startswith(start):
                raise InputError(f'"{self.path}" is {kind}.')
        marked = (name for name in MARKED_ENCODINGS if head.startswith("\ufeff".encode(name)))
        self.encoding = next(marked, self.encoding)
        return io.TextIOWrapper(file, self.encoding, errors="mark", newline="")

    def count_bytes(self, part: str, offset: int) -> int:
        try:
            if "\0" not in part:
                return len(part.encode(self.encoding))
        except UnicodeEncodeError:
            pass
        good = re.split("[\0\udfff]", part)[0]
        self.offset = offset + len(good.encode(self.encoding))
        nul = " but a NUL" if part.startswith("\0", len(good)) else ""
        raise self.refuse(
            f"this is not {self.encoding} text{nul}. If the file has another encoding, name it: "
            "--encoding cp1252, or --encoding utf-16-le."
        )

    def split(self, text: io.TextIOWrapper, file: io.BufferedReader) -> Iterator[str]:
        offset, last, n_reported, due = 0, "", 0, 0
        while part := text.readline(PART_CHARS):
            offset += self.count_bytes(part, offset)
            previous, last = last, part[-1]
            if offset >= due:
                n_read = file.tell() if file.seekable() else offset
                self.advance(n_read - n_reported)
                n_reported, due = n_read, offset + PART_CHARS
            if previous in "\r\n":  # Files that were joined have a mark on a later line too.
                part = part.lstrip("\ufeff")
            if last not in "\r\n":
                yield part
                continue
            if (previous, part) != ("\r", "\n"):  # Else the rest of a CRLF that was split.
                yield part.rstrip("\r\n") + "\n"
                self.line += 1
            self.offset = offset
        self.advance((file.tell() if file.seekable() else offset) - n_reported)

    def __iter__(self) -> Iterator[str]:
        try:
            with self.path.open("rb") as file, self.decode(file) as text:
                yield from self.split(text, file)
        except InputError:
            raise
        except EOFError:
            raise self.refuse(
                f"the compressed data is truncated: the file ends at byte "
                f"{self.path.stat().st_size}. Copy it again."
            ) from None
        except Exception as error:  # Each decompressor has a class of its own.
            raise self.refuse(f"the file cannot be read: {error}") from None
