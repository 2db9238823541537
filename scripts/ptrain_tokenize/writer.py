"""Writes Megatron's .bin and .idx files."""

from __future__ import annotations

import os
import shutil
import signal
import struct
import tempfile
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from .errors import InputError
from .record import is_record

SEQUENCE_TOKENS = 1 << 30  # The index holds lengths as int32.
UINT16_VOCABULARY = 65500  # Megatron's limit, so that both write the same bytes.


def output_paths(prefix: Path) -> list[Path]:
    return [Path(f"{prefix}.{suffix}") for suffix in ("bin", "idx", "meta.json")]


class Writer:
    """Writes the three files under temporary names, and renames them once they are complete.
    `stack` removes any that are left."""

    def __init__(self, stack: ExitStack, prefix: Path, is_uint16: bool, overwrite: bool) -> None:
        self.paths = output_paths(prefix)
        self.overwrite = overwrite
        self.check_names()
        self.typecode, self.index_code, self.token_bytes = ("H", 8, 2) if is_uint16 else ("i", 4, 4)
        self.n_tokens = self.n_sequences = self.n_documents = self.sequence_start = 0

        prefix.parent.mkdir(parents=True, exist_ok=True)
        self.drafts = [Path(f"{path}.{os.urandom(4).hex()}.partial") for path in self.paths]
        for draft in self.drafts:
            stack.callback(draft.unlink, missing_ok=True)
        self.files = [stack.enter_context(draft.open("xb")) for draft in self.drafts]
        self.bin, self.idx, self.record = self.files
        # The three arrays of the index grow with the corpus, so they too wait on the disk.
        self.lengths, self.offsets, self.bounds = (
            stack.enter_context(tempfile.TemporaryFile(dir=prefix.parent))  # noqa: SIM115
            for _ in range(3)
        )
        self.bounds.write(struct.pack("<q", 0))

    def check_names(self) -> None:
        for path in self.paths:
            if path.is_dir():
                raise InputError(f'"{path}" is a folder. Choose another --output.')
            if os.path.lexists(path) and not self.overwrite and not is_record(path):
                raise InputError(f'"{path}" exists. Choose another --output, or pass --overwrite.')

    def end_sequence(self) -> None:
        self.lengths.write(struct.pack("<i", self.n_tokens - self.sequence_start))
        self.offsets.write(struct.pack("<q", self.sequence_start * self.token_bytes))
        self.sequence_start = self.n_tokens
        self.n_sequences += 1

    def add(self, tokens: list[int]) -> None:
        if self.n_tokens - self.sequence_start >= SEQUENCE_TOKENS:
            self.end_sequence()
        self.bin.write(array(self.typecode, tokens))
        self.n_tokens += len(tokens)

    def end_document(self) -> None:
        self.end_sequence()
        self.bounds.write(struct.pack("<q", self.n_sequences))
        self.n_documents += 1

    def finish(self, record: str) -> None:
        self.record.write(record.encode())
        counts = self.n_sequences, self.n_documents + 1
        self.idx.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, self.index_code, *counts))
        for waiting in self.lengths, self.offsets, self.bounds:
            waiting.seek(0)
            shutil.copyfileobj(waiting, self.idx)
        for file in self.files:
            file.flush()
            os.fsync(file.fileno())
        self.check_names()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            # The index goes first and comes last, so it never lies beside other tokens.
            self.paths[1].unlink(missing_ok=True)
            for at in 0, 2, 1:
                self.drafts[at].replace(self.paths[at])
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def write_documents(
    writer: Writer, encoded: Iterable[tuple[list[int], bool]], before: list[int], after: list[int]
) -> int:
    """Returns the number of documents that are left out for having no tokens."""
    n_empty, has_begun = 0, False
    for tokens, is_last in encoded:
        if tokens:
            writer.add(tokens if has_begun else before + tokens)
            has_begun = True
        if is_last and has_begun:
            writer.add(after)
            writer.end_document()
            has_begun = False
        elif is_last:
            n_empty += 1
    return n_empty
