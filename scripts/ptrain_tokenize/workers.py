"""Encodes rows on every core, in order and in bounded memory.

Templates run in Python, which threads cannot share, so the workers are forked processes.
"""

from __future__ import annotations

import itertools
import os
import signal
import threading
from collections import deque
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from .errors import InputError
from .examples import Encoded, Encoder
from .rows import Row

if TYPE_CHECKING:
    from concurrent.futures import Future

BATCH_ROWS = 256
BATCH_CHARS = 1 << 20
MOST_WORKERS = 16  # The one reader feeds no more.

inherited: Encoder  # A worker's copy of its parent's encoder.


def make_batches(rows: Iterator[Row]) -> Iterator[list[Row] | InputError]:
    """An error in reading takes its place in the order, so the first bad row is the one named."""
    batch: list[Row] = []
    size = 0
    try:
        for row in rows:
            batch.append(row)
            size += len(row.content)
            if len(batch) == BATCH_ROWS or size >= BATCH_CHARS:
                yield batch
                batch, size = [], 0
        yield batch
    except InputError as error:
        yield batch
        yield error


def encode_batch(batch: list[Row] | InputError, encoder: Encoder | None = None) -> Encoded:
    if isinstance(batch, InputError):
        raise batch
    return (encoder or inherited).encode_rows(batch)


def start_worker(encoder: Encoder) -> None:
    """The parent answers signals. If it is killed, the worker ends too."""
    from multiprocessing import parent_process

    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    global inherited
    inherited = encoder
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=follow_parent, daemon=True).start()


def encode_all(encoder: Encoder, rows: Iterator[Row], n_workers: int) -> Generator[Encoded]:
    batches = make_batches(rows)
    # A small file needs no workers, and those of a large one inherit the compiled template.
    for batch in itertools.islice(batches, 2 if n_workers > 1 else None):
        yield encode_batch(batch, encoder)
    if (third := next(batches, None)) is None:
        return
    from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
    from multiprocessing import get_context

    n_workers = min(n_workers, MOST_WORKERS)
    pool = ProcessPoolExecutor(n_workers, get_context("fork"), start_worker, (encoder,))
    pending: deque[Future[Encoded]] = deque()
    try:
        for batch in itertools.chain([third], batches):
            pending.append(pool.submit(encode_batch, batch))
            if len(pending) > 3 * n_workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenExecutor:
        raise OSError("a worker was killed, perhaps for lack of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)
