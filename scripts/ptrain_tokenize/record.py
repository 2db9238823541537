"""PREFIX.meta.json, which tells ptrain what tokenizer made the token files."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from .definition import Definition
from .settings import content_of, named_tokens

RECORD_OPENING = '{"ptrain_corpus": '


def is_record(path: Path) -> bool:
    """A record may be replaced without --overwrite, since it is useless without its token files."""
    if path.suffix != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(RECORD_OPENING)) == RECORD_OPENING.encode()


def make_record(definition: Definition, n_tokens: int, eod: int, added_ids: set[int]) -> str:
    """The first line is all that most runs read. The files are those of a folder that gives these
    ids with no class of its own, so that any model can be exported with them."""
    ids = {token["content"]: token["id"] for token in definition.saved.get("added_tokens", [])}
    named = {key: content_of(token) for key, token in named_tokens(definition.settings).items()}
    named = {key: name for key, name in named.items() if name in ids}
    kept = ("chat_template", "split_special_tokens")
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **named}
    settings |= {key: definition.settings[key] for key in kept if definition.settings.get(key)}
    files = {
        "tokenizer.json": definition.text,
        "tokenizer_config.json": json.dumps(settings, indent=2) + "\n",
    }
    body = json.dumps(files, ensure_ascii=False)
    pad = named.get("pad_token")
    summary = {
        "version": 1,
        "tokens": n_tokens,
        "tokenizer": hashlib.sha256(body.encode()).hexdigest(),
        "eod_id": eod,
        "pad_id": ids[pad] if list(named.values()).count(pad) == 1 else -1,
        "added_ids": sorted(added_ids),
    }
    return f'{RECORD_OPENING}{json.dumps(summary)},\n"files": {body}}}\n'
