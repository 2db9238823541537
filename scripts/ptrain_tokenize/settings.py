"""Reads what the files beside a tokenizer.json say about the tokenizer."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from .errors import InputError

MODEL_KEYS = ["model_type", "tokenizer_class", "eos_token_id", "vocab_size"]  # Of config.json.
TOKEN_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]


def read_object(path: Path) -> dict[str, Any]:
    """A file that does not exist gives an empty object."""
    try:
        return {**json.loads(path.read_bytes())} if os.path.lexists(path) else {}
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f'"{path}" cannot be read as a JSON object: {error}') from None


def read_settings(folder: Path) -> dict[str, Any]:
    """Merges the files as transformers does: the two older ones yield to added_tokens_decoder."""
    settings = read_object(folder / "tokenizer_config.json")
    special = read_object(folder / "special_tokens_map.json")
    if "added_tokens_decoder" in settings:
        settings = special | settings
    else:
        settings |= special | {"added_tokens": read_object(folder / "added_tokens.json")}
    if (template := folder / "chat_template.jinja").exists():
        settings["chat_template"] = template.read_text("utf-8")
    model = read_object(folder / "config.json")
    return {key: model[key] for key in MODEL_KEYS if model.get(key) is not None} | settings


def content_of(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def named_tokens(settings: dict[str, Any]) -> dict[str, Any]:
    """The special tokens, such as eos_token, in the order in which transformers adds them."""
    keys = [*TOKEN_ROLES, *(key for key in settings if key.endswith("_token"))]
    return {key: settings[key] for key in keys if isinstance(content_of(settings.get(key)), str)}
