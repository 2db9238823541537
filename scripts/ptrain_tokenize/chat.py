"""Turns a conversation into its text and the spans of that text which are targets."""

from __future__ import annotations

import functools
import json
from contextlib import suppress
from typing import Any

from .forms import Conversation
from .messages import Message
from .sandbox import TODAY
from .spans import EXCHANGE, SpanFinder
from .template import ChatTemplate, Rendering, Span, TemplateFailure


def as_text(message: Message) -> Message:
    if isinstance(content := message.get("content"), list):
        return message | {"content": "".join(part["text"] for part in content)}
    return message


def as_parts(message: Message) -> Message:
    if isinstance(content := message.get("content"), str):
        return message | {"content": [{"type": "text", "text": content}]}
    return message


def with_content(message: Message) -> Message:
    return {"content": ""} | message


def with_quoted_arguments(message: Message) -> Message:
    def quoted(call: dict[str, Any]) -> dict[str, Any]:
        if "function" in call:
            return call | {"function": quoted(call["function"])}
        return call | {"arguments": json.dumps(call["arguments"], ensure_ascii=False)}

    calls = message.get("tool_calls")
    return with_content(message | {"tool_calls": list(map(quoted, calls))} if calls else message)


class Chat:
    """One template. `end_tokens` and `warnings` grow as it meets conversations."""

    def __init__(self, source: str, special_tokens: dict[str, str], markers: list[str]) -> None:
        self.template = ChatTemplate(source, special_tokens)
        self.markers = [marker for marker in markers if marker.strip()]
        self.end_tokens: dict[str, None] = {}
        self.warnings: dict[str, None] = {}
        self.finder = functools.lru_cache(maxsize=64)(self.make_finder)
        reads_text, reads_parts = (self.reads(list(map(f, EXCHANGE))) for f in (as_text, as_parts))
        self.adapt = as_text if not reads_parts else dict if reads_text else as_parts
        if "strftime_now" in source:
            self.warn(f"the chat template is told that today is {TODAY:%Y-%m-%d}, so reruns agree")

    def warn(self, warning: str) -> None:
        self.warnings[warning] = None

    def reads(self, messages: list[Message]) -> bool:
        """Whether the template writes their content, and not Python's notation for it."""
        with suppress(TemplateFailure):
            text = self.template.render(messages, {}).text
            return all(m["content"] in text and f"{m['content']}'" not in text for m in EXCHANGE)
        return False

    def render(
        self, variables: dict[str, Any], messages: list[Message], prompts: bool
    ) -> Rendering:
        """Some templates need a tool call to have content, and some its arguments as a string."""
        messages = list(map(self.adapt, messages))
        try:
            return self.template.render(messages, variables, prompts)
        except TemplateFailure:
            for mend in with_content, with_quoted_arguments:
                mended = [self.adapt(mend(message)) for message in messages]
                if mended != messages:
                    with suppress(TemplateFailure):
                        return self.template.render(mended, variables, prompts)
            raise

    def make_finder(self, settings: str, has_tools: bool) -> SpanFinder:
        render = functools.partial(self.render, json.loads(settings))
        finder = SpanFinder(self.template, render, self.markers, has_tools)
        self.end_tokens |= dict.fromkeys(finder.end_tokens)
        if not finder.end_tokens:
            self.warn(
                "the chat template ends a reply with no special token of this tokenizer, so the "
                "model cannot learn to stop. End each reply with {{ eos_token }}."
            )
        return finder

    def find_targets(self, conversation: Conversation, loss_mode: str) -> tuple[str, list[Span]]:
        messages, first, variables = conversation
        replies = [turn for turn, message in enumerate(messages) if message["role"] == "assistant"]
        if not messages or (not replies and loss_mode != "full"):
            return "", []
        calls = any("tool_calls" in message for message in messages)
        if calls and "tool_calls" not in self.template.source:
            self.warn("some rows have tool calls, which the chat template leaves out")
        has_tools = calls or any(message["role"] in ("tool", "ipython") for message in messages)
        settings = {k: v for k, v in variables.items() if k not in ("tools", "documents")}
        finder = self.finder(json.dumps(settings, default=str) if settings else "{}", has_tools)
        render = functools.partial(self.render, variables)
        text, spans = finder.find(messages, render) if replies else (render(messages, False)[0], [])
        if loss_mode == "full":
            return text, [Span(0, len(text), 0)]
        if loss_mode == "last_turn":
            first = max(first, replies[-1])
        # A weight of 0 is OpenAI's way to keep a reply as context alone.
        return text, [s for s in spans if s.turn >= first and messages[s.turn].get("weight") != 0]
