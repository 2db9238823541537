"""Reads the command line, and turns errors and signals into exit statuses."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from pathlib import Path

from .commands import answer_request, decode, prepare_examples, tokenize
from .definition import define_tokenizer
from .environment import require_packages
from .errors import InputError
from .tokenizer import load_tokenizer


def weights(text: str) -> list[float]:
    return [float(weight) for weight in text.split(",")]


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ptrain-tokenize",
        description="Turns text, JSON Lines or Parquet into a Megatron .bin/.idx pair, or rows "
        "into examples for fine-tuning, and prints the keys that train on them.",
        usage="%(prog)s INPUT... --tokenizer TOKENIZER --output PREFIX [OPTION...]\n"
        "       %(prog)s --examples INPUT... --tokenizer TOKENIZER --seq-length N --output FOLDER\n"
        "       %(prog)s --request FILE --output FOLDER\n"
        "       ptrain samples ... --json | %(prog)s --decode --tokenizer TOKENIZER",
    )
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        type=Path,
        metavar="INPUT",
        help="a file, compressed or not, or a folder",
    )
    add("--tokenizer", help="a tokenizer.json, a model's folder or a hub name")
    add("-o", "--output", metavar="PREFIX", help="writes PREFIX.bin, .idx and .meta.json")
    add("--overwrite", action="store_true", help="replaces them if they exist")
    add("--field", default="text", help="of a JSON line or a Parquet row (default: text)")
    add(
        "--format",
        choices=["jsonl", "text", "lines"],
        help="a document is a JSON line, a file or a line (default: jsonl or text, as recognised)",
    )
    add("--encoding", default="utf-8", help="of files without a byte-order mark (default: utf-8)")
    ends = parser.add_mutually_exclusive_group().add_argument
    ends("--eod", metavar="TOKEN", help="ends each document (default: the tokenizer's eos_token)")
    ends("--eod-id", dest="eod", type=int, metavar="N", help="the same, by number")
    add("--no-template", action="store_true", help="leaves out the tokenizer's BOS and the like")
    cores = len(os.sched_getaffinity(0))
    add("--workers", type=int, default=cores, metavar="N", help="cores to use (default: all)")
    add("--decode", action="store_true", help="prints the text of the samples on standard input")
    add = parser.add_argument_group("fine-tuning").add_argument
    add("--examples", action="store_true", help="prepares the rows of INPUT in the folder --output")
    add("--seq-length", type=int, metavar="N", help="the most tokens that an example keeps")
    add("--validation", action="append", metavar="FILE", help="rows to validate on")
    add("--test", action="append", metavar="FILE", help="rows to test on")
    add("--split", type=weights, metavar="98,2,0", help="or else divides INPUT into the three")
    add("--pairs", action="store_true", default=None, help="the rows are preference pairs, for DPO")
    add("--chat-template", metavar="FILE", help="replaces the tokenizer's")
    add("--request", type=Path, metavar="FILE", help="takes these and more as JSON, as from ptrain")

    args = parser.parse_intermixed_args(words)

    def refuse_given(keys: list[str], cause: str) -> None:
        for key in keys:
            if getattr(args, key) != parser.get_default(key):
                parser.error(f"--{key.replace('_', '-')} {cause}")

    if not args.examples:
        keys = ["seq_length", "validation", "test", "split", "pairs", "chat_template"]
        refuse_given(keys, "goes with --examples")
    if args.examples or args.request:
        refuse_given(["field", "format", "eod", "no_template", "decode"], "is not for fine-tuning")
    if args.request and (args.inputs or args.tokenizer or args.examples or not args.output):
        parser.error("--request names the files and the tokenizer, and needs only --output FOLDER")
    if not args.request and not args.tokenizer:
        parser.error("give --tokenizer")
    if args.examples and (args.seq_length or 0) < 2:
        parser.error("--examples needs --seq-length, of at least 2")
    if args.decode and (args.inputs or args.output):
        parser.error("--decode reads standard input and writes standard output")
    if not args.decode and not ((args.inputs or args.request) and args.output):
        parser.error("give at least one INPUT, and --output PREFIX")
    is_corpus = not (args.decode or args.examples or args.request)
    if is_corpus and args.output.rsplit("/")[-1] in ("", ".", ".."):
        parser.error("--output is a folder and the start of a name, such as data/corpus")
    if not args.decode and re.match(r"[A-Za-z][\w+.-]*://", args.output):
        parser.error("--output is a URL. Name a path, such as where that storage is mounted")
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        "".encode(args.encoding)
    except LookupError as error:
        parser.error(str(error))
    return args


def dispatch(args: argparse.Namespace) -> None:
    if args.request:
        answer_request(args)
    elif args.examples:
        prepare_examples(args)
    else:
        definition = define_tokenizer(args.tokenizer)
        tokenizer = load_tokenizer(definition, args.tokenizer, args.workers)
        if args.decode:
            decode(tokenizer)
        else:
            tokenize(args, tokenizer, definition)


def main(words: list[str]) -> int:
    """Returns one of ptrain's exit statuses."""
    args = parse_arguments(words)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They would go to a log file too.
    is_threaded = not (args.request or args.examples)  # Those fork, which threads do not survive.
    os.environ["TOKENIZERS_PARALLELISM"] = str(is_threaded).lower()
    os.environ["RAYON_NUM_THREADS"] = str(args.workers)
    try:
        require_packages()
        dispatch(args)
        sys.stdout.flush()
    except (InputError, OSError) as error:
        is_refused = isinstance(error, InputError)
        doing = "" if is_refused or args.decode else f'making "{args.output}": '
        print(f"ptrain-tokenize: {doing}{error}", file=sys.stderr)
        return 1 if is_refused else 3
    return 0


def run() -> None:
    # Leaving through an exception removes the drafts.
    for stop in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    sys.exit(main(sys.argv[1:]))
