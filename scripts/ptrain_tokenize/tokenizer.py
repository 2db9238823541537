"""Loads a definition into the tokenizers library, and finds the tokens around a document."""

from __future__ import annotations

import json
from functools import partial
from typing import TYPE_CHECKING, Any

from .definition import Definition
from .errors import InputError
from .settings import content_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer

END_TOKENS = ["<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "<|eos|>", "[EOS]", "<eod>"]


class SplittingTokenizer:
    """Version 1 of the library is told at each call to read special tokens as plain text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.tokenizer, name)
        return partial(found, encode_special_tokens=True) if name.startswith("encode") else found


def load_tokenizer(definition: Definition, name: str, n_workers: int) -> Tokenizer:
    """Works with tokenizers 0.x and 1.x, since transformers holds many users to 0.x."""
    import tokenizers

    is_v1 = hasattr(tokenizers.Tokenizer, "compile")
    if is_v1:
        tokenizers.set_max_threads(n_workers)
    try:
        # Saved truncation, padding and BPE dropout would lose, add or change tokens.
        saved: dict[str, Any] = definition.saved | {"truncation": None, "padding": None}
        if saved.get("model", {}).get("dropout"):
            saved["model"] = saved["model"] | {"dropout": None}
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(saved))
    except Exception as error:  # The library raises no narrower class.
        raise InputError(f'"{name}" cannot be read as a tokenizer.json: {error}') from None
    splits = bool(definition.settings.get("split_special_tokens"))
    if is_v1:
        return SplittingTokenizer(tokenizer.compile()) if splits else tokenizer.compile()
    tokenizer.encode_special_tokens = splits
    return tokenizer


def find_eod(
    tokenizer: Tokenizer, settings: dict[str, Any], given: str | int | None, advice: str
) -> int:
    own = content_of(settings.get("eos_token")) or settings.get("eos_token_id")
    token = own if given is None else given
    if isinstance(token, list):
        token = next(iter(token), None)
    if token is None:
        is_v1 = hasattr(tokenizer, "added_tokens")
        by_number = tokenizer.added_tokens if is_v1 else tokenizer.get_added_tokens_decoder()
        added = [added.content for added in by_number.values()]
        usual = [name for name in END_TOKENS if name in added]
        if len(usual) != 1:
            some = " ".join(usual or added[:8]) or "none"
            raise InputError(f"no eos_token is set (special tokens: {some}). {advice}")
        token = usual[0]
    number = tokenizer.token_to_id(token) if isinstance(token, str) else token
    if not is_token(tokenizer, number):
        raise InputError(f"the tokenizer has no token {token!r}. {advice}")
    return int(number)


def is_token(tokenizer: Tokenizer, number: object) -> bool:
    return type(number) is int and 0 <= number < 2**31 and tokenizer.id_to_token(number) is not None


def find_template_ids(tokenizer: Tokenizer, eod: int) -> tuple[list[int], list[int]]:
    """What the tokenizer's template puts before and after a text, less a final `eod`."""
    # Any text will do whose tokens are not the template's own.
    for text in filter(None, map(tokenizer.id_to_token, [eod, *range(256)])):
        framed, bare = (tokenizer.encode(text, add_special_tokens=on).ids for on in (True, False))
        starts = [at for at in range(len(framed) + 1) if framed[at : at + len(bare)] == bare]
        if len(starts) == 1:
            after = framed[starts[0] + len(bare) :]
            return framed[: starts[0]], after[:-1] if after[-1:] == [eod] else after
    raise InputError("the tokenizer's template does not hold a text once. Pass --no-template.")
