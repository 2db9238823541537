"""Turns --tokenizer into the definition that transformers would use for that name."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any, NamedTuple

from .classes import CLASS_TOKENS, add_tokens, find_class, rebuild
from .errors import InputError
from .settings import read_object, read_settings

TOKENIZER_FILES = [
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("config.json", "chat_template.jinja", "vocab.json", "vocab.txt", "merges.txt", "*.model"),
]
AS_IT_IS = "To take a tokenizer.json as it is, name that file in --tokenizer."


class Definition(NamedTuple):
    """A tokenizer as transformers would make it of a folder."""

    saved: dict[str, Any]  # In the form of a tokenizer.json.
    settings: dict[str, Any]  # What the folder's other files say.
    text: str  # `saved` as JSON, or the folder's own file if that gives the same ids.


def download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    if name.endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name, re.ASCII):
        raise InputError(f'the tokenizer "{name}" does not exist')
    try:
        return Path(snapshot_download(name, allow_patterns=TOKENIZER_FILES))
    except Exception as error:  # The hub's errors share no other class.
        raise InputError(f'"{name}" is no file or folder, and the hub failed: {error}') from None


def ask_transformers(folder: Path, settings: dict[str, Any]) -> Definition:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer

    try:
        made = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        text = made.backend_tokenizer.to_str()
    except Exception as error:  # The library raises no narrower class.
        raise InputError(
            f'transformers cannot make a fast tokenizer of "{folder}": {error}\n{AS_IT_IS}'
        ) from None
    return Definition(json.loads(text), settings | made.special_tokens_map, text)


def apply_settings(folder: Path, saved: dict[str, Any], settings: dict[str, Any]) -> Definition:
    """What transformers 5 does, for the classes of the families that ptrain trains and two more."""
    kind = find_class(saved, settings)
    if kind is None or not saved:
        raise InputError(
            f'only transformers can tell the ids of the tokenizer in "{folder}". Install it:\n'
            f"  {shlex.quote(sys.executable)} -m pip install transformers\n{AS_IT_IS}"
        )
    settings = CLASS_TOKENS[kind] | settings
    try:
        rebuild(saved, kind, settings)
        add_tokens(saved, kind, settings)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'"{folder}" cannot be read as a tokenizer: {error!r}') from None
    return Definition(saved, settings, json.dumps(saved, ensure_ascii=False))


def id_fields(saved: dict[str, Any]) -> object:
    """The parts of a tokenizer.json that decide the ids."""
    template = saved.get("post_processor") or {}
    is_idle = template.get("type") == "TemplateProcessing" and not template["special_tokens"]
    steps = [saved.get(key) for key in ("added_tokens", "normalizer", "pre_tokenizer", "model")]
    return steps, {} if is_idle else template


def define_tokenizer(name: str, is_hurried: bool = False) -> Definition:
    """A file is taken as it is. In a folder, the settings and the class change what it says.
    `is_hurried` saves the seconds of importing transformers, where classes.py knows the class."""
    path = Path(name) if Path(name).exists() else download(name)
    file = path / "tokenizer.json" if path.is_dir() else path
    settings = read_settings(file.parent) if file.name == "tokenizer.json" else {}
    saved = read_object(file)
    content = file.read_bytes() if saved else b""
    as_it_is = Definition(saved, settings, content.decode(json.detect_encoding(content)))
    if not path.is_dir():
        return as_it_is
    has_class = settings.get("tokenizer_class") or settings.get("model_type")
    is_known = is_hurried and saved and find_class(saved, settings)
    if has_class and not is_known and importlib.util.find_spec("transformers"):
        made = ask_transformers(path, settings)
    elif saved or has_class:
        made = apply_settings(path, read_object(file), settings)
    else:
        raise InputError(f'"{name}" holds no tokenizer.json')
    is_same = saved and id_fields(made.saved) == id_fields(saved)
    return made._replace(text=as_it_is.text) if is_same else made
