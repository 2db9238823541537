"""Writes the folder of prepared examples. docs/formats.md describes its files."""

from __future__ import annotations

import functools
import hashlib
import json
import operator
import os
import shutil
import signal
import stat
from array import array
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .errors import InputError

VERSION = 1
RECORD = "examples.json"
ARRAYS = ["tokens", "mask", "sequences", "members", "examples"]


def mode_of_copy(sources: Iterable[Path]) -> int:
    """A folder's mode that shuts out the group, or others, if any of the sources does."""
    modes = (file.stat().st_mode for file in sources if file.is_file())
    shared = functools.reduce(operator.and_, modes, stat.S_IRGRP | stat.S_IROTH)
    return 0o700 | (0o070 if shared & stat.S_IRGRP else 0) | (0o007 if shared & stat.S_IROTH else 0)


class PreparedFolder:
    """Grows under a temporary name, which `stack` removes unless it is finished. `existing` says
    what becomes of prepared examples that are there already: "refuse", "replace" or "keep"."""

    def __init__(self, stack: ExitStack, path: Path, existing: str, mode: int) -> None:
        self.path, self.existing = path.resolve(), existing
        self.check_name()
        self.draft = Path(f"{self.path}.{os.urandom(4).hex()}.partial")
        stack.callback(shutil.rmtree, self.draft, ignore_errors=True)
        self.draft.mkdir(mode, parents=True)
        self.files = {
            name: stack.enter_context((self.draft / f"{name}.bin").open("x+b")) for name in ARRAYS
        }
        self.digests = {name: hashlib.sha256() for name in ARRAYS}

    def check_name(self) -> None:
        if not self.path.exists():
            return
        names = {entry.name for entry in self.path.iterdir()} if self.path.is_dir() else {""}
        if not names <= {RECORD, *(f"{name}.bin" for name in ARRAYS)}:
            raise InputError(f'"{self.path}" holds something else. Choose another --output.')
        if names and self.existing == "refuse":
            raise InputError(f'"{self.path}" exists. Choose another --output, or pass --overwrite.')

    def append(self, name: str, values: array[int] | bytearray) -> None:
        self.files[name].write(values)
        self.digests[name].update(values)

    def read(self, start: int, end: int) -> tuple[array[int], bytes]:
        """Those tokens, and their mask."""
        tokens, mask = self.files["tokens"], self.files["mask"]
        tokens.flush()
        mask.flush()
        ids = array("i", os.pread(tokens.fileno(), 4 * (end - start), 4 * start))
        return ids, os.pread(mask.fileno(), end - start, start)

    def finish(self, record: dict[str, Any]) -> None:
        digest = hashlib.sha256(b"".join(part.digest() for part in self.digests.values()))
        record = {"ptrain_examples": VERSION, "digest": digest.hexdigest(), **record}
        with (self.draft / RECORD).open("xb") as last:
            last.write(json.dumps(record, indent=1).encode() + b"\n")
            for file in *self.files.values(), last:
                file.flush()
                os.fsync(file.fileno())
        self.check_name()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            if self.existing == "replace" and self.path.exists():
                shutil.rmtree(self.path)
            self.draft.rename(self.path)
        except OSError:
            # Another process finished the same request first, and a run may be reading its files.
            if self.existing != "keep" or not (self.path / RECORD).exists():
                raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
