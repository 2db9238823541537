"""What the command does: tokenize a corpus, prepare examples, and decode samples."""

from __future__ import annotations

import argparse
import json
import re
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from .corpus import list_corpus, read_documents
from .definition import Definition
from .encoding import cut_document, encode_pieces
from .errors import InputError
from .lines import Lines
from .prepare import prepare
from .record import make_record
from .request import parse_request
from .settings import read_object
from .tokenizer import find_eod, find_template_ids, is_token
from .writer import UINT16_VOCABULARY, Writer, write_documents

if TYPE_CHECKING:
    from tokenizers import Tokenizer


def note_uses(
    encoded: Iterable[tuple[list[int], bool]], unused: set[int]
) -> Iterator[tuple[list[int], bool]]:
    """Passes the pieces on, and takes their tokens out of `unused`."""
    for piece in encoded:
        if not unused.isdisjoint(piece[0]):
            unused.difference_update(piece[0])
        yield piece


def tokenize(args: argparse.Namespace, tokenizer: Tokenizer, definition: Definition) -> None:
    from tqdm import tqdm

    settings = definition.settings
    advice = "Name the token that ends a document with --eod TOKEN or --eod-id NUMBER."
    eod = find_eod(tokenizer, settings, args.eod, advice)
    before, after = ([], []) if args.no_template else find_template_ids(tokenizer, eod)
    ids = {*tokenizer.get_vocab().values(), *before, *after}
    vocab_size = 1 + max(ids)
    prefix = Path(re.sub(r"\.(bin|idx)$", "", args.output)).absolute()
    files = [file for path in args.inputs for file in list_corpus(path, prefix)]
    total = sum(file.stat().st_size for file in files) if all(map(Path.is_file, files)) else None

    with ExitStack() as stack:
        writer = Writer(stack, prefix, vocab_size < UINT16_VOCABULARY, args.overwrite)
        bar = tqdm(total=total, unit="B", unit_scale=True, disable=None, leave=False)
        stack.callback(bar.close)
        pieces = (
            piece
            for lines in (Lines(file, args.encoding, bar.update) for file in files)
            for parts in read_documents(lines, args.format, args.field)
            for piece in cut_document(tokenizer, parts)
        )
        added = {token["id"] for token in definition.saved.get("added_tokens", [])}
        unused = added - {*before, *after, eod}
        encoded = note_uses(encode_pieces(tokenizer, pieces, args.workers), unused)
        n_empty = write_documents(writer, encoded, before, [*after, eod])
        if not writer.n_documents:
            raise InputError("the input holds no text, so nothing was written")
        writer.finish(make_record(definition, writer.n_tokens, eod, added - unused))

    frame = [*map(tokenizer.id_to_token, before), "TEXT", *map(tokenizer.id_to_token, after)]
    print(
        f"wrote {writer.n_tokens:,} tokens in {writer.n_documents:,} document(s), each as "
        f"{' '.join(frame)} {tokenizer.id_to_token(eod)}"
        + (f"; left out {n_empty:,} empty ones" if n_empty else ""),
        file=sys.stderr,
    )
    # Another number would contradict the model's embedding, which may have rows to spare, or none
    # for an added token that the corpus does not use.
    rows = settings.get("vocab_size")
    if isinstance(rows, int):
        vocab_size = max(rows, 1 + max(ids - unused))
    print(f"dataset:\n  data_path: {json.dumps(str(prefix), ensure_ascii=False)}\n  eod_id: {eod}")
    print(f"model:\n  vocab_size: {vocab_size}")


def inert(text: str) -> str:
    """The text is not to steer the terminal."""
    return re.sub(r"[\0-\b\v-\x1f\x7f-\x9f]", lambda code: f"\\x{ord(code[0]):02x}", text)


def answer_request(args: argparse.Namespace) -> None:
    """ptrain prints the record itself."""
    if not args.request.exists():
        raise InputError(f'"{args.request}" does not exist')
    request = parse_request(read_object(args.request))
    existing = "replace" if args.overwrite else "keep"
    prepare(request, Path(args.output), existing, args.encoding, args.workers)


def prepare_examples(args: argparse.Namespace) -> None:
    keys = ["tokenizer", "chat_template", "seq_length", "split", "pairs"]
    files = {"train": args.inputs, "validation": args.validation, "test": args.test}
    request = parse_request({"files": files} | {key: getattr(args, key) for key in keys})
    output, existing = Path(args.output).absolute(), "replace" if args.overwrite else "refuse"
    record = prepare(request, output, existing, args.encoding, args.workers)
    said = ["the first example, with its targets in ⟦ ⟧:"]
    for pieces in record["shown"]:
        said += ["".join(f"⟦{p['text']}⟧" if p["target"] else p["text"] for p in pieces)]
    said += [
        "{}: {rows:,} rows, {tokens:,} tokens, {targets:,} targets; {cut_rows:,} rows lost "
        "{cut_tokens:,} tokens, and {dropped_rows:,} had no target".format(split, **counts)
        for split, counts in record["splits"].items()
        if counts["rows"]
    ]
    said += [f"warning: {warning}" for warning in record["warnings"]]
    print(inert("\n".join(said)), file=sys.stderr)
    print(f"dataset:\n  dataset_root: {json.dumps(str(output), ensure_ascii=False)}")
    print(f"model:\n  seq_length: {args.seq_length}")


def decode(tokenizer: Tokenizer) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # A pager may stop reading.
    for number, line in enumerate(sys.stdin.buffer, 1):
        if line.isspace():
            continue
        try:
            sample = json.loads(line)
            tokens = list(sample["tokens"])
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f'standard input, line {number}: there is no "tokens" list. '
                "Pipe in the output of `ptrain samples --json`."
            ) from None
        for token in tokens:
            if not is_token(tokenizer, token):
                raise InputError(
                    f"standard input, line {number}: the tokenizer has no token {token!r}. "
                    "Name the one that made the data."
                )
        about = {key: value for key, value in sample.items() if key != "tokens"}
        text = tokenizer.decode(tokens, skip_special_tokens=False)
        print(f"--- {json.dumps(about)}\n{inert(text) if sys.stdout.isatty() else text}")
