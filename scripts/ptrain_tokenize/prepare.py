"""Prepares rows for fine-tuning: encodes the files, divides the rows, and records what it did."""

from __future__ import annotations

import bisect
import itertools
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from .corpus import list_corpus
from .errors import InputError
from .examples import Encoded, Encoder
from .lines import Lines
from .packing import pack
from .prepared import PreparedFolder, mode_of_copy
from .request import SPLITS, Request
from .rows import read_rows
from .workers import encode_all

Files = dict[str, list[Path]]  # By split.

SAMPLED_TOKENS = 1024  # So many tell one vocabulary from another.


class Tally:
    """What has been written. It keeps four numbers a row, and the tokens go to the disk."""

    def __init__(self, folder: PreparedFolder) -> None:
        self.folder = folder
        self.offsets = array("q", [0])  # Of each sequence, in the tokens.
        self.firsts = array("q", [0])  # Each row's first sequence.
        self.targets, self.cut = array("q"), array("q")
        self.largest_id = 0
        self.forms: Counter[str] = Counter()
        self.templates: dict[str, None] = {}
        self.end_ids: set[int] = set()
        self.warnings: set[str] = set()

    def add(self, encoded: Encoded) -> None:
        self.folder.append("tokens", encoded.tokens)
        self.folder.append("mask", encoded.mask)
        for length in encoded.lengths:
            self.offsets.append(self.offsets[-1] + length)
        for n_sequences, n_targets, n_cut in encoded.rows:
            self.firsts.append(self.firsts[-1] + n_sequences)
            self.targets.append(n_targets)
            self.cut.append(n_cut)
        self.largest_id = max(self.largest_id, encoded.largest_id)
        self.forms += encoded.forms
        self.templates |= dict.fromkeys(encoded.templates)
        self.end_ids.update(encoded.end_ids)
        self.warnings.update(encoded.warnings)

    def kept(self, rows: range) -> array[int]:
        return array("q", (row for row in rows if self.targets[row]))

    def sequences(self, rows: range) -> range:
        return range(self.firsts[rows.start], self.firsts[rows.stop])

    def count(self, rows: range) -> dict[str, int]:
        sequences, cut = self.sequences(rows), self.cut[rows.start : rows.stop]
        targets = self.targets[rows.start : rows.stop]
        return {
            "rows": len(rows),
            "tokens": self.offsets[sequences.stop] - self.offsets[sequences.start],
            "targets": sum(targets),
            "cut_rows": len(cut) - cut.count(0),
            "cut_tokens": sum(cut),
            "dropped_rows": targets.count(0),
        }


def show_progress(stack: ExitStack, files: list[Path]) -> Callable[[int], object]:
    if not sys.stderr.isatty():
        return lambda _: None
    from tqdm import tqdm

    total = sum(file.stat().st_size for file in files) if all(map(Path.is_file, files)) else None
    tqdm.monitor_interval = 0  # Its thread could hold a lock when the workers are forked.
    bar = tqdm(desc="preparing rows", total=total, unit="B", unit_scale=True, leave=False)
    return stack.enter_context(bar).update  # type: ignore[no-any-return]


def divide(rows: range, kept: array[int], weights: list[float]) -> list[range]:
    """In order. A split that has any weight gets a row, as long as training keeps one."""
    sizes = [0, 0, 0]
    for at, weight in enumerate(weights[1:], 1):
        share = max(round(len(kept) * weight / sum(weights)), weight > 0)
        sizes[at] = max(min(share, len(kept) - 1 - sum(sizes)), 0)
    starts = [len(kept) - sum(sizes[at:]) for at in (1, 2)]
    bounds = [rows.start, *(kept[at] if at < len(kept) else rows.stop for at in starts), rows.stop]
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def group(tally: Tally, rows: range, request: Request) -> Iterable[Iterable[int]]:
    """The sequences of each example."""
    if not request.packing or "packed" in tally.forms:
        return (tally.sequences(range(row, row + 1)) for row in tally.kept(rows))
    lengths = {at: tally.offsets[at + 1] - tally.offsets[at] for at in tally.sequences(rows)}
    return pack(lengths, request.packing, request.seed)


def show(encoder: Encoder, ids: array[int], mask: bytes) -> list[dict[str, Any]]:
    """A sequence as text, in pieces that are all targets or none."""

    def decode(end: int) -> str:
        if encoder.absence:
            return "".join(f"{token} " for token in ids[:end])
        known = [token for token in ids[:end] if encoder.tokenizer.id_to_token(token) is not None]
        text: str = encoder.tokenizer.decode(known, skip_special_tokens=False)
        return text.replace("\0", "\\x00")  # A NUL would end the text in C.

    # A piece that is decoded alone may lose its first space.
    ends = [at for at in range(1, len(mask)) if mask[at] != mask[at - 1]] + [len(mask)]
    whole, bounds = decode(len(mask)), [0, *(len(decode(end)) for end in ends)]
    return [
        {"text": whole[bounds[at] : bounds[at + 1]], "target": bool(mask[end - 1])}
        for at, end in enumerate(ends)
    ]


def sample_vocabulary(encoder: Encoder, tally: Tally) -> list[tuple[int, str]]:
    """What some of the ids stand for, which ptrain compares with the model's tokenizer."""
    if encoder.absence:
        return []
    ids, _ = tally.folder.read(0, min(tally.offsets[-1], SAMPLED_TOKENS))
    named = ((at, encoder.tokenizer.id_to_token(at)) for at in sorted({*ids, *tally.end_ids}))
    return [(at, name) for at, name in named if name is not None]


def encode_files(
    stack: ExitStack, files: Files, tally: Tally, encoder: Encoder, encoding: str, n_workers: int
) -> list[range]:
    """Returns the rows of each split."""
    request = encoder.request
    advance = show_progress(stack, list(itertools.chain(*files.values())))
    limit = request.max_train_samples
    splits = []
    for split in SPLITS:
        first, n_kept = len(tally.targets), 0
        rows = (row for file in files[split] for row in read_rows(Lines(file, encoding, advance)))
        with closing(encode_all(encoder, rows, n_workers)) as batches:
            for encoded in batches:
                tally.add(encoded)
                n_kept += sum(n_sequences > 0 for n_sequences, _, _ in encoded.rows)
                if split == "train" and not request.split and limit and n_kept >= limit:
                    break
        splits.append(range(first, len(tally.targets)))

    kept = tally.kept(splits[0])
    if not kept:
        raise InputError(
            f"none of the {len(splits[0]):,} training rows has a target within its first "
            f"{request.most_tokens:,} tokens. Raise model.seq_length, or check that the rows hold "
            "replies."
            if splits[0]
            else f'"{request.files["train"][0]}" holds no rows'
        )
    if request.split:
        splits = divide(splits[0], kept, request.split)
    if limit and limit < bisect.bisect_left(kept, splits[0].stop):
        splits[0] = range(kept[limit])
    return splits


def prepare(
    request: Request, output: Path, existing: str, encoding: str, n_workers: int
) -> dict[str, Any]:
    """Returns the record of the folder that it writes."""
    files = {
        split: [file for path in paths for file in list_corpus(path, output.resolve())]
        for split, paths in request.files.items()
    }
    with ExitStack() as stack:
        mode = mode_of_copy(itertools.chain(*files.values()))
        folder = PreparedFolder(stack, output, existing, mode)
        encoder, tally = Encoder(request), Tally(folder)
        splits = encode_files(stack, files, tally, encoder, encoding, n_workers)

        members, examples, counts = array("q"), array("q", [0]), {}
        for split, rows in zip(SPLITS, splits, strict=True):
            first = len(examples) - 1
            for sequences in group(tally, rows, request):
                members.extend(sequences)
                examples.append(len(members))
            counts[split] = {"first": first, "examples": len(examples) - 1 - first}
            counts[split] |= tally.count(rows)
        folder.append("sequences", tally.offsets)
        folder.append("members", members)
        folder.append("examples", examples)

        is_packed = request.packing or "packed" in tally.forms
        shown = members[: 2 if request.pairs else 1]
        end_ids = sorted(tally.end_ids)
        default = encoder.templates.get("default")
        record = {
            "kind": "pairs" if request.pairs else "packs" if is_packed else "single",
            "seq_length": request.seq_length,
            "tokens": tally.offsets[-1],
            "sequences": len(tally.offsets) - 1,
            "members": len(members),
            "examples": len(examples) - 1,
            "largest_id": tally.largest_id,
            "longest": max(end - start for start, end in itertools.pairwise(tally.offsets)),
            "splits": counts,
            "forms": tally.forms,
            "shown": [show(encoder, *folder.read(*tally.offsets[at : at + 2])) for at in shown],
            "chat_template": (default or next(iter(tally.templates))) if tally.templates else None,
            "end_of_turn_ids": end_ids,
            "end_of_turn_tokens": [encoder.tokenizer.id_to_token(number) for number in end_ids],
            "vocabulary": sample_vocabulary(encoder, tally),
            "warnings": sorted(tally.warnings),
        }
        folder.finish(record)
    return record
