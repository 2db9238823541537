"""Encodes documents of any length in bounded memory, on several threads and in order."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from .errors import InputError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

PIECE_CHARS = 1 << 16  # A longer document is encoded in pieces.
CONTEXT_CHARS = 256  # The text that is compared on either side of a cut between two pieces.
BATCH_CHARS = 1 << 18  # A batch has this much text for each worker.


class Piece(NamedTuple):
    text: str
    n_repeated: int  # Its first tokens, which are only context from the piece before.
    is_last: bool


def find_cut(tokenizer: Tokenizer, text: str, near: int) -> tuple[int, int] | None:
    """A place that no token straddles, and the number of tokens in the context before it."""
    places = range(near, near - CONTEXT_CHARS, -1)
    word_ends = (at for at in places if text[at].isspace() and not text[at - 1].isspace())
    for at in itertools.chain(word_ends, places):
        # In a long run such as ====, tokens fall by where it starts, which may be out of sight. So
        # the cut must hold from two starts.
        for start in at - CONTEXT_CHARS + 1, at - CONTEXT_CHARS:
            before, around = (
                tokenizer.encode(text[start:end], add_special_tokens=False).ids
                for end in (at, at + CONTEXT_CHARS)
            )
            if around[: len(before)] != before:
                break
        else:
            return at, len(before)
    return None


def cut_document(tokenizer: Tokenizer, parts: Iterable[str]) -> Iterator[Piece]:
    """Pieces whose tokens are the whole document's. They overlap, since many tokenizers treat the
    start of a text differently."""
    text, n_repeated, near = "", 0, PIECE_CHARS
    for part in parts:
        for start in range(0, len(part), PIECE_CHARS):
            text += part[start : start + PIECE_CHARS]
            while len(text) >= near + CONTEXT_CHARS:
                if cut := find_cut(tokenizer, text, near):
                    yield Piece(text[: cut[0]], n_repeated, False)
                    text, n_repeated, near = text[cut[0] - CONTEXT_CHARS :], cut[1], 0
                near += PIECE_CHARS
    yield Piece(text, n_repeated, True)


def make_batches(pieces: Iterable[Piece], n_chars: int) -> Iterator[list[Piece]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + 64  # Even an empty piece takes memory.
        if size >= n_chars:
            yield batch
            batch, size = [], 0
    yield batch


def encode_pieces(
    tokenizer: Tokenizer, pieces: Iterable[Piece], n_workers: int
) -> Iterator[tuple[list[int], bool]]:
    """The library's threads encode each batch, while the calling thread reads and writes."""
    encode_batch = getattr(tokenizer, "encode_batch_fast", tokenizer.encode_batch)

    def encode(batch: list[Piece]) -> Iterator[tuple[list[int], bool]]:
        try:
            done = encode_batch([piece.text for piece in batch], add_special_tokens=False)
        except Exception as error:  # The library raises no narrower class.
            raise InputError(f"the tokenizer cannot encode the text: {error}") from None
        return ((done[i].ids[piece.n_repeated :], piece.is_last) for i, piece in enumerate(batch))

    with ThreadPoolExecutor(2) as pool:
        pending: deque[Future[Iterator[tuple[list[int], bool]]]] = deque()
        for batch in make_batches(pieces, BATCH_CHARS * n_workers):
            pending.append(pool.submit(encode, batch))
            if len(pending) > 2:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
