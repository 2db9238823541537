"""Makes conversations of uneven length, as text or as tokens, to fine-tune on in benchmarks."""

import json
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from peer.launch import ROOT

NO_LOSS = -100


def turn_lengths(draws: random.Random, median: float, most: int) -> list[int]:
    """One to three exchanges, of `most` in all. As in real sets, the lengths are log-normal and a
    reply is longer than its question."""
    while True:
        medians = [median / 2, median] * draws.choice([1, 1, 2, 3])
        lengths = [2 + int(typical * draws.lognormvariate(0, 0.8)) for typical in medians]
        if sum(lengths) <= most:
            return lengths


def as_text(count: int, median_words: int, most_words: int) -> Iterator[dict[str, Any]]:
    """Each turn is a passage of the licence."""
    draws, words = random.Random(1), (ROOT / "COPYING").read_text().split()
    for _ in range(count):
        messages = []
        for turn, length in enumerate(turn_lengths(draws, median_words, most_words)):
            start = draws.randrange(len(words) - length)
            content = " ".join(words[start : start + length])
            messages.append({"role": "assistant" if turn % 2 else "user", "content": content})
        yield {"messages": messages}


def as_tokens(count: int, vocab_size: int, seq_length: int) -> Iterator[dict[str, Any]]:
    draws = random.Random(1)
    for _ in range(count):
        ids: list[int] = []
        labels: list[int] = []
        for turn, length in enumerate(turn_lengths(draws, seq_length / 16, seq_length)):
            ids += (drawn := [int(vocab_size * draws.random() ** 4) for _ in range(length)])
            labels += drawn if turn % 2 else [NO_LOSS] * length
        yield {"input_ids": ids, "labels": labels}


def write(path: Path, rows: Iterator[dict[str, Any]]) -> None:
    with path.open("w") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
