"""Reads the command line, and turns errors and signals into exit statuses."""

from __future__ import annotations

import argparse
import io
import os
import re
import signal
import sys
from pathlib import Path

from .commands import decode, tokenize
from .definition import define_tokenizer
from .environment import require_packages
from .errors import InputError
from .tokenizer import load_tokenizer


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ptrain-tokenize",
        description="Turns text or JSON Lines into a Megatron .bin/.idx pair, and prints the keys "
        "that train on it.",
        usage="%(prog)s INPUT... --tokenizer TOKENIZER --output PREFIX [OPTION...]\n"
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
    add("--tokenizer", required=True, help="a tokenizer.json, a model's folder or a hub name")
    add("-o", "--output", metavar="PREFIX", help="writes PREFIX.bin, .idx and .meta.json")
    add("--overwrite", action="store_true", help="replaces them if they exist")
    add("--field", default="text", help="of a JSON line (default: text)")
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
    add("--workers", type=int, default=cores, metavar="N", help="threads (default: every core)")
    add("--decode", action="store_true", help="prints the text of the samples on standard input")

    args = parser.parse_intermixed_args(words)
    if args.decode and (args.inputs or args.output):
        parser.error("--decode reads standard input and writes standard output")
    if not args.decode and not (args.inputs and args.output):
        parser.error("give at least one INPUT, and --output PREFIX")
    if not args.decode and args.output.rsplit("/")[-1] in ("", ".", ".."):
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


def main(words: list[str]) -> int:
    """Returns one of ptrain's exit statuses."""
    args = parse_arguments(words)
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They would go to a log file too.
    os.environ.update(RAYON_NUM_THREADS=str(args.workers), TOKENIZERS_PARALLELISM="true")
    try:
        require_packages()
        definition = define_tokenizer(args.tokenizer)
        tokenizer = load_tokenizer(definition, args.tokenizer, args.workers)
        if args.decode:
            decode(tokenizer)
        else:
            tokenize(args, tokenizer, definition)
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
