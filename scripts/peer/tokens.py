"""Token files: text as bytes, or Megatron's .bin/.idx in int32."""

import random
import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

INDEX_MAGIC = b"MMIDIDX\0\0"
INDEX_VERSION = 1
INDEX_INT32 = 4


def draw(vocab_size: int, count: int) -> list[int]:
    """By Zipf's law, so that there is something to learn and the curve depends on the updates."""
    frequencies = [1 / (token + 1) for token in range(vocab_size)]
    return random.Random(0).choices(range(vocab_size), frequencies, k=count)


def write_index(prefix: Path, lengths: Sequence[int]) -> None:
    """A sequence for each document."""
    count = len(lengths)
    header = struct.pack("<QBQQ", INDEX_VERSION, INDEX_INT32, count, count + 1)
    offsets = [4 * start for start in accumulate(lengths[:-1], initial=0)]
    arrays = struct.pack(f"<{count}i{2 * count + 1}q", *lengths, *offsets, *range(count + 1))
    Path(f"{prefix}.idx").write_bytes(INDEX_MAGIC + header + arrays)


def write_indexed(prefix: Path, tokens: Sequence[int], end_token: int | None = None) -> None:
    ends = [place for place, token in enumerate(tokens[:-1], 1) if token == end_token]
    write_index(prefix, [end - start for start, end in pairwise([0, *ends, len(tokens)])])
    Path(f"{prefix}.bin").write_bytes(struct.pack(f"<{len(tokens)}i", *tokens))


def write_blank(prefix: Path, count: int) -> None:
    """All zeros, in a file that takes no room."""
    write_index(prefix, [count])
    with Path(f"{prefix}.bin").open("wb") as file:
        file.truncate(4 * count)


def read(path: Path) -> list[int]:
    """Takes a text file, or a prefix that write_indexed() was given."""
    if path.is_file():
        return list(path.read_bytes())
    return [token for (token,) in struct.iter_unpack("<i", Path(f"{path}.bin").read_bytes())]


def split(tokens: list[int], weights: str) -> dict[str, list[int]]:
    """Cuts a document as `dataset.split` says. Python rounds half to even, as Megatron needs."""
    train, valid, test = map(float, weights.split(","))
    first, second = (
        round(part / (train + valid + test) * len(tokens)) for part in (train, train + valid)
    )
    return {"train": tokens[:first], "valid": tokens[first:second], "test": tokens[second:]}
