"""Encodes rows as sequences of tokens with their targets, cut to length."""

from __future__ import annotations

import bisect
from array import array
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from .definition import Definition, define_tokenizer
from .environment import import_package
from .errors import InputError
from .forms import Continuation, Conversation, Draft, Forms, Parts, Text, Tokens
from .prefixes import n_shared
from .request import Request
from .rows import Row, parse_row
from .settings import content_of, named_tokens
from .tokenizer import find_eod, find_template_ids, load_tokenizer

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from .chat import Chat


class Sequence(NamedTuple):
    ids: list[int]
    mask: bytes | bytearray
    n_cut: int = 0


@dataclass
class Encoded:
    """Some rows' sequences, end to end."""

    tokens: array[int] = field(default_factory=lambda: array("i"))
    mask: bytearray = field(default_factory=bytearray)
    lengths: list[int] = field(default_factory=list)
    # For each row: its sequences, which are none if it is dropped; its targets; the tokens cut.
    rows: list[tuple[int, int, int]] = field(default_factory=list)
    largest_id: int = 0
    forms: Counter[str] = field(default_factory=Counter)
    templates: list[str] = field(default_factory=list)
    end_ids: list[int] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Encoder:
    def __init__(self, request: Request) -> None:
        self.request, self.options = request, request.preprocessing
        self.chats: dict[str, Chat] = {}
        self.has_used_eos = False
        # Rows that are tokenised need no tokenizer, so its absence is an error only at the others.
        self.absence: InputError | None = None
        self.definition = Definition({}, {}, "")
        try:
            if request.tokenizer is None:
                raise InputError(
                    "text needs a tokenizer, and no base model has one. Name its folder in "
                    "tokenizer.tokenizer_model."
                )
            self.definition = define_tokenizer(request.tokenizer, is_hurried=True)
            self.loaded = load_tokenizer(self.definition, request.tokenizer, n_workers=1)
        except InputError as error:
            self.absence = error
        self.templates = self.named_templates()
        joins = not self.absence and self.encode("x y") == self.encode("x") + self.encode("y")
        self.forms = Forms(request, has_template=bool(self.templates), joins_words=joins)

    @property
    def tokenizer(self) -> Tokenizer:
        if self.absence:
            raise self.absence
        return self.loaded

    def named_templates(self) -> dict[str, str]:
        given = self.request.chat_template or self.definition.settings.get("chat_template") or {}
        if isinstance(given, list):
            return {entry["name"]: entry["template"] for entry in given}
        return {"default": given} if isinstance(given, str) else given

    def encoding(self, text: str) -> Any:
        tokenizer = self.tokenizer
        try:
            return tokenizer.encode(text, add_special_tokens=False)
        except Exception as error:  # The library raises no narrower class.
            raise InputError(f"the tokenizer cannot encode the text: {error}") from None

    def encode(self, text: str) -> list[int]:
        return list(self.encoding(text).ids)

    def special(self, role: str) -> int:
        name = content_of(self.definition.settings.get(f"{role}_token"))
        if (number := name and self.tokenizer.token_to_id(name)) is None:
            raise InputError(f"add_{role} is set, and the tokenizer has no {role}_token")
        return int(number)

    @cached_property
    def eos(self) -> int:
        advice = "Name the token that ends a text as eos_token in tokenizer_config.json."
        return find_eod(self.tokenizer, self.definition.settings, None, advice)

    @cached_property
    def opening(self) -> list[int]:
        if self.options.add_bos is None:
            return find_template_ids(self.tokenizer, self.eos)[0]
        return [self.special("bos")] if self.options.add_bos else []

    def opened(self, ids: list[int]) -> list[int]:
        """A text that was rendered elsewhere has its BOS already."""
        return ids if ids[: len(self.opening)] == self.opening else self.opening + ids

    def closed(self, ids: list[int]) -> list[int]:
        self.has_used_eos |= self.options.add_eos
        return [*ids, self.eos] if self.options.add_eos and ids[-1:] != [self.eos] else ids

    def chat_for(self, conversation: Conversation) -> Chat:
        uses_tools = "tools" in conversation.variables and "tool_use" in self.templates
        name = "tool_use" if uses_tools else "default"
        if name not in self.chats:
            if name not in self.templates:
                raise self.absence or InputError(
                    "the tokenizer has no chat template, as is usual for a base model. Name one in "
                    "tokenizer.chat_template."
                )
            import_package("jinja2", "a chat template is Jinja")
            from .chat import Chat

            named = named_tokens(self.definition.settings)
            special = {key: content_of(token) for key, token in named.items()}
            added = [token["content"] for token in self.definition.saved.get("added_tokens", [])]
            self.chats[name] = Chat(self.templates[name], special, added)
        return self.chats[name]

    def overlap(self, text: str, encoding: Any, start: int, end: int) -> range:
        """The tokens that share a character with text[start:end]."""
        every = range(len(encoding))
        if hasattr(encoding, "token_to_chars"):
            chars = encoding.token_to_chars
            first = bisect.bisect_right(every, start, key=lambda token: chars(token)[1])
            return range(first, bisect.bisect_left(every, end, key=lambda token: chars(token)[0]))
        # Version 1 of the library keeps no offsets.
        ids, through = list(encoding.ids), self.encode(text[:end])
        last = n_shared(through, ids)
        return range(n_shared(self.encode(text[:start]), ids), last + (last < len(through)))

    def encode_conversation(self, conversation: Conversation) -> Sequence:
        text, spans = self.chat_for(conversation).find_targets(conversation, self.options.loss_mode)
        encoding = self.encoding(text)  # The template writes the BOS, if there is to be one.
        mask = bytearray(len(encoding))
        for start, end, _ in spans:
            if start < end:
                tokens = self.overlap(text, encoding, start, end)
                mask[tokens.start : tokens.stop] = b"\1" * len(tokens)
        return Sequence(list(encoding.ids), mask)

    def encode_parts(self, draft: Parts) -> Sequence:
        """As in Bridge, an overlong row may first lose tokens of its prompt."""
        pieces = [self.encode(part.text) for part in draft.parts]
        separator = [self.special("sep")] if self.options.add_sep else []

        def join() -> tuple[list[int], list[int]]:
            prompt = [token for piece in pieces[:-1] for token in piece]
            return self.opened(prompt) + separator, self.closed(pieces[-1])

        prompt, reply = join()
        n_whole = len(prompt) + len(reply)
        excess = n_whole - self.request.most_tokens
        for at, part in enumerate(draft.parts):
            if part.is_cut_first and excess > 0:
                # One token stays, from which the reply's first is predicted.
                n = min(excess, max(len(pieces[at]) - 1, 0))
                is_left = self.options.truncation_method == "left"
                pieces[at] = pieces[at][n:] if is_left else pieces[at][: len(pieces[at]) - n]
                excess -= n
                prompt, reply = join()
        mask = bytes([self.options.loss_mode == "full"]) * len(prompt) + b"\1" * len(reply)
        return Sequence(prompt + reply, mask, n_whole - len(mask))

    def encode_pair(self, sides: list[Continuation]) -> list[Sequence]:
        """As in TRL, the targets start where either side's tokens leave the prompt's."""
        prompt = self.opened(self.encode(sides[0].prompt))
        wholes = [self.closed(self.opened(self.encode(s.prompt + s.reply))) for s in sides]
        n = min(n_shared(prompt, ids) for ids in wholes)
        return [Sequence(ids, bytes(n) + b"\1" * (len(ids) - n)) for ids in wholes]

    def encode_draft(self, draft: Draft) -> Sequence:
        if isinstance(draft, Conversation):
            return self.encode_conversation(draft)
        if isinstance(draft, Parts):
            return self.encode_parts(draft)
        if isinstance(draft, Text):
            ids = self.closed(self.opened(self.encode(draft.text))) if draft.text else []
            return Sequence(ids, b"\1" * len(ids))
        assert isinstance(draft, Tokens)
        if min(draft.ids, default=0) < 0:
            raise InputError(f"{min(draft.ids)} is no token")
        return Sequence(*draft)

    def add_row(self, row: Row, out: Encoded) -> None:
        form, drafts = self.forms.read(parse_row(row))
        sides = [draft for draft in drafts if isinstance(draft, Continuation)]
        whole = self.encode_pair(sides) if sides else list(map(self.encode_draft, drafts))
        most = self.request.most_tokens
        kept = [sequence for sequence in whole if 1 in sequence.mask[1:most]]
        if self.request.pairs and len(kept) < 2:
            kept = []
        n_targets = n_cut = 0
        for ids, mask, n_lost in kept:
            n_cut += n_lost + max(len(ids) - most, 0)
            ids, mask = ids[:most], b"\0" + mask[1:most]
            out.largest_id = max(out.largest_id, max(ids))
            if out.largest_id >= (n_ids := self.request.vocab_size or 2**31):
                raise InputError(f"token {out.largest_id} is beyond the model's {n_ids:,} tokens")
            out.tokens.fromlist(ids)
            out.mask += mask
            out.lengths.append(len(ids))
            n_targets += mask.count(1)
        out.rows.append((len(kept), n_targets, n_cut))
        out.forms[form] += 1

    def encode_rows(self, rows: list[Row]) -> Encoded:
        out = Encoded()
        for row in rows:
            try:
                self.add_row(row, out)
            except InputError as error:
                raise InputError(f"{row.place}: {error}") from None
        for chat in self.chats.values():
            out.templates.append(chat.template.source)
            out.end_ids += map(self.tokenizer.token_to_id, chat.end_tokens)
            out.warnings += chat.warnings
        out.end_ids += [self.eos] if self.has_used_eos else []
        return out
