"""Recognises the form of a row from its fields, and reduces it to one of five drafts."""

from __future__ import annotations

import itertools
import re
from typing import Any, NamedTuple

from .errors import InputError
from .messages import Message, brief, read_messages, read_objects, read_turns, unquoted
from .prefixes import n_shared
from .request import BRIDGE_TEMPLATE, FIELD, Request

Fields = dict[str, Any]

CONVERSATION_FIELDS = ["messages", "conversations", "conversation"]
MASK_FIELDS = ["loss_mask", "completion_mask", "assistant_masks"]
NO_LOSS = -100


class Conversation(NamedTuple):
    messages: list[Message]
    n_prompt: int  # The first messages, which are never targets.
    variables: dict[str, Any]  # What else the template reads: tools and chat_template_kwargs.


class Part(NamedTuple):
    text: str
    is_target: bool = False
    is_cut_first: bool = False


class Parts(NamedTuple):
    """Strings that are tokenised apart."""

    parts: list[Part]


class Continuation(NamedTuple):
    """One side of a pair of strings."""

    prompt: str
    reply: str


class Text(NamedTuple):
    text: str


class Tokens(NamedTuple):
    ids: list[int]
    mask: bytes


Draft = Conversation | Parts | Continuation | Text | Tokens


def first_of(fields: Fields, *names: str) -> str | None:
    return next((name for name in names if name in fields), None)


def string(fields: Fields, name: str) -> str:
    if name not in fields:
        raise InputError(f'there is no field "{name}"')
    if type(fields[name]) not in (str, int, float):
        raise InputError(f'"{name}" must be a string, and is {brief(fields[name])}')
    return str(fields[name])


def integers(fields: Fields, name: str, length: int | None = None) -> list[int]:
    values = fields[name]
    if not isinstance(values, list) or not {*map(type, values)} <= {int, bool}:
        raise InputError(f'"{name}" must be a list of integers, and is {brief(values)}')
    if length is not None and len(values) != length:
        raise InputError(f'"{name}" has {len(values)} entries, and "input_ids" has {length}')
    return values


def read_tokenised(fields: Fields) -> Tokens:
    ids = integers(fields, "input_ids")
    mask = [True] * len(ids)
    if "labels" in fields:
        labels = integers(fields, "labels", len(ids))
        mask = [label != NO_LOSS for label in labels]
        if list(itertools.compress(labels, mask)) != list(itertools.compress(ids, mask)):
            raise InputError(f"each label must be {NO_LOSS} or its own input id: do not shift them")
    for name in filter(fields.__contains__, MASK_FIELDS):
        mask = list(map(min, mask, map(bool, integers(fields, name, len(ids)))))
    if "attention_mask" in fields:
        real = integers(fields, "attention_mask", len(ids))
        ids, mask = list(itertools.compress(ids, real)), list(itertools.compress(mask, real))
    return Tokens(ids, bytes(mask))


def read_pack(fields: Fields) -> list[Draft]:
    """Bridge's mask is shifted: its entry i governs token i + 1."""
    ids = integers(fields, "input_ids")
    shifted = integers(fields, "loss_mask", len(ids)) if "loss_mask" in fields else [1] * len(ids)
    mask = bytes([0, *map(bool, shifted)])
    bounds = [*integers(fields, "seq_start_id"), len(ids)]
    if bounds[0] != 0 or bounds != sorted(bounds):
        raise InputError(f'"seq_start_id" must rise from 0, and is {brief(bounds[:-1])}')
    return [Tokens(ids[start:end], mask[start:end]) for start, end in itertools.pairwise(bounds)]


def join_instruction(fields: Fields) -> str:
    """Alpaca's instruction with its input, which Dolly calls the context."""
    names = filter(fields.__contains__, ["instruction", "input", "context"])
    return "\n\n".join(filter(None, (string(fields, name) for name in names)))


class Forms:
    """`joins_words` says that the tokenizer supplies the space before a text by itself."""

    def __init__(self, request: Request, has_template: bool, joins_words: bool) -> None:
        self.wants_pairs, self.options = request.pairs, request.preprocessing
        self.has_template, self.joins_words = has_template, joins_words

    def conversation(
        self, fields: Fields, prompt: list[Message], reply: list[Message]
    ) -> Conversation:
        messages = prompt + reply
        if fields.get("system") and not any(turn["role"] == "system" for turn in messages[:1]):
            messages.insert(0, {"role": "system", "content": string(fields, "system")})
        variables = unquoted(fields.get("chat_template_kwargs") or {})
        if not isinstance(variables, dict):
            raise InputError(f'"chat_template_kwargs" must be an object, and is {brief(variables)}')
        tools = fields.get("tools") or self.options.tool_schemas
        if tools := tools and read_objects(tools, "tools"):
            variables = {"tools": tools} | variables
        if documents := fields.get("documents"):
            variables = {"documents": documents} | variables
        return Conversation(messages, len(messages) - len(reply), variables)

    def exchange(self, fields: Fields, prompt: Any, reply: Any) -> Conversation:
        earlier = read_turns(prompt, "prompt", "user")
        return self.conversation(fields, earlier, read_turns(reply, "completion", "assistant"))

    def spaced(self, text: str) -> str:
        return text.removeprefix(" ") if self.joins_words else text

    def completion(self, fields: Fields, prompt: str, reply: str) -> Draft:
        options = self.options
        if options.kind == "chat":
            return self.exchange(fields, prompt, reply)
        if options.strip_whitespace:
            prompt, reply = prompt.strip(" "), reply.strip(" ")
        prompt = options.prompt_template.replace("{prompt}", prompt)
        reply = self.spaced(options.separator) + reply
        is_cut_first = options.truncation_method is not None
        return Parts([Part(prompt, is_cut_first=is_cut_first), Part(reply, is_target=True)])

    def templated(self, fields: Fields, template: str) -> Parts:
        """Bridge's older form. Each column, with the spaces before it, is tokenised apart."""
        parts = []
        for piece in filter(None, re.split(r"( *\{[^{}]+\})", template)):
            text, name = self.spaced(piece), None
            if found := FIELD.search(text):
                name = found[1]
                text = text[: found.start()] + string(fields, name).strip(" ")
            parts.append(Part(text, is_cut_first=name in self.options.truncation_field.split(",")))
        return Parts([*parts[:-1], parts[-1]._replace(is_target=True)])

    def alpaca(self, fields: Fields, reply: str) -> Draft:
        prompt = join_instruction(fields)
        if not self.has_template or self.options.kind == "prompt_completion":
            return self.completion(fields, prompt + "\n\n", reply)
        history = fields.get("history", [])
        if not isinstance(history, list) or any(
            type(h) is not list or len(h) != 2 for h in history
        ):
            raise InputError(f'"history" must list [prompt, reply], and is {brief(history)}')
        texts = [*itertools.chain(*history), prompt, reply]
        roles = itertools.cycle(["user", "assistant"])
        turns = [{"role": next(roles), "content": text} for text in texts]
        return self.conversation(fields, [], read_messages(turns, "history"))

    def pair(self, fields: Fields) -> list[Draft]:
        if "instruction" in fields:
            fields = {"prompt": join_instruction(fields)} | fields
        names = self.options.prompt_column, *CONVERSATION_FIELDS, "question", "input"
        name = first_of(fields, *names)
        prompt, sides = fields[name] if name else "", [fields["chosen"], fields["rejected"]]
        is_chat = self.options.kind == "chat" or (self.has_template and fields.get("system"))
        if not is_chat and all(isinstance(v, str) for v in [prompt, *sides]):
            if not name:
                prompt = sides[0][: n_shared(*sides)].removesuffix(" ")
                sides = [side[len(prompt) :] for side in sides]
            return [Continuation(prompt, side) for side in sides]

        chosen = read_turns(sides[0], "chosen", "assistant")
        rejected = read_turns(sides[1], "rejected", "assistant")
        earlier = read_turns(prompt, name, "user") if name else []
        if chosen and chosen[0]["role"] != "assistant":
            # UltraFeedback, among others, has a prompt and repeats it at the start of both sides.
            if isinstance(prompt, str) or chosen[: len(earlier)] == earlier:
                earlier = []
            n = n_shared(chosen[:-1], rejected[:-1])
            earlier, chosen, rejected = earlier + chosen[:n], chosen[n:], rejected[n:]
        if not earlier:
            raise InputError('the pair has no prompt: add "prompt", or start both sides with it')
        return [self.conversation(fields, earlier, reply) for reply in (chosen, rejected)]

    def single(self, fields: Fields) -> tuple[str, Draft]:
        options = self.options
        prompt, reply = options.prompt_column, options.completion_column
        template = options.row_template
        if "input_ids" in fields:
            return "tokenised", read_tokenised(fields)
        # Bridge's default columns are two of Alpaca's three, and would lose the instruction.
        is_alpaca = "instruction" in fields and (prompt, reply) == ("input", "output")
        if template and template != BRIDGE_TEMPLATE and options.kind != "chat":
            return "prompt_template", self.templated(fields, template)
        has_columns = prompt in fields and reply in fields and not is_alpaca
        name = first_of(fields, *CONVERSATION_FIELDS)
        if name and not (has_columns and options.kind == "prompt_completion"):
            if isinstance(fields[name], dict):
                raise InputError(f'"{name}" must be a list of objects, and is one object')
            return "messages", self.conversation(fields, [], read_messages(fields[name], name))
        if has_columns:
            if isinstance(fields[prompt], list) or isinstance(fields[reply], list):
                return "prompt/completion", self.exchange(fields, fields[prompt], fields[reply])
            texts = string(fields, prompt), string(fields, reply)
            return "prompt/completion", self.completion(fields, *texts)
        if "instruction" in fields and (name := first_of(fields, "output", "response")):
            return "Alpaca", self.alpaca(fields, string(fields, name))
        if "input" in fields and "output" in fields:
            if options.kind:
                texts = string(fields, "input"), string(fields, "output")
                return "input/output", self.completion(fields, *texts)
            return "input/output", self.templated(fields, BRIDGE_TEMPLATE)
        if "text" in fields:
            return "text", Text(string(fields, "text"))
        if "chosen" in fields and "rejected" in fields:
            raise InputError("this is a preference pair. Set dpo.beta to train on pairs.")
        raise InputError(
            f"the fields {brief(list(fields))} are no known form. A row has messages; {prompt} and "
            f"{reply}; instruction and output; text; or input_ids. For other names, set "
            "dataset.preprocessing.prompt_column and completion_column."
        )

    def read(self, fields: Fields) -> tuple[str, list[Draft]]:
        """The form's name, and a draft for each sequence of the row."""
        if self.wants_pairs:
            if "chosen" not in fields or "rejected" not in fields:
                raise InputError(f'DPO needs "chosen" and "rejected", not {brief(list(fields))}')
            return "preference", self.pair(fields)
        if "input_ids" in fields and "seq_start_id" in fields:
            return "packed", read_pack(fields)
        form, draft = self.single(fields)
        return form, [draft]
