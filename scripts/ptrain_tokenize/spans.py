"""Finds the assistant's spans in a rendered conversation, in three ways.

None of them searches the text for markers, so what a message says cannot move a span. Probe
conversations show what surrounds a reply, and which of the ways holds for the template.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .errors import InputError
from .messages import Message
from .prefixes import n_shared
from .template import NO_TURN, ChatTemplate, Rendering, Span, TemplateFailure

Render = Callable[[list[Message], bool], Rendering]
Method = Callable[[list[Message], Rendering, Render], list[Span]]


def probe(role: str, number: int, **more: Any) -> Message:
    return {"role": role, "content": f"Probe{role}{number}", **more}


FUNCTION = {"name": "Probefunction", "arguments": {"x": 1}}
CALL = {"id": "Probecall", "type": "function", "function": FUNCTION}
EXCHANGE = [probe("user", 1), probe("assistant", 1)]
DIALOGUE = [*EXCHANGE, probe("user", 2), probe("assistant", 2)]
REASONED = [EXCHANGE[0], probe("assistant", 1, reasoning_content="Hm", thinking="Hm")]
TOOL_USE = [
    EXCHANGE[0],
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    probe("tool", 1, tool_call_id=CALL["id"], name=FUNCTION["name"]),
    probe("assistant", 2),
]


def is_reply(messages: list[Message], turn: int) -> bool:
    return bool(messages[turn]["role"] == "assistant")


def by_tags(messages: list[Message], whole: Rendering, _: Render) -> list[Span]:
    """The template's own generation tags."""
    replies = [turn for turn in range(len(messages)) if is_reply(messages, turn)]
    if whole.traced:
        # A tag outside the loop, as around a final EOS, goes with the last reply.
        return [s._replace(turn=replies[-1]) if s.turn == NO_TURN else s for s in whole.tagged]
    if len(whole.tagged) != len(replies):
        raise InputError("the chat template's generation tags do not match the assistant's turns")
    return [span._replace(turn=turn) for span, turn in zip(whole.tagged, replies, strict=True)]


class SpanFinder:
    """Serves conversations that share their chat_template_kwargs, and all or none use tools.
    `render` applies those, and `markers` are the tokenizer's added tokens."""

    def __init__(
        self, template: ChatTemplate, render: Render, markers: list[str], has_tools: bool
    ) -> None:
        self.render, self.markers = render, tuple(sorted(markers, key=len, reverse=True))
        self.eos = template.defaults.get("eos_token")
        self.closers: dict[bool, str] = {}  # By whether the reply calls a tool.
        self.end_tokens: list[str] = []
        self.headers = self.find_headers((EXCHANGE, 1), (DIALOGUE, 1))
        self.headers_after_tools: list[str] = []
        if has_tools:
            with suppress(TemplateFailure):
                self.headers_after_tools = self.find_headers((TOOL_USE, 3))
        probes = [EXCHANGE, DIALOGUE]
        for more in [probe("system", 1), *DIALOGUE], *([TOOL_USE] if has_tools else []):
            with suppress(TemplateFailure):
                render(more, False)
                probes.append(more)
        for method in by_tags, self.by_loops, self.by_prefixes:
            if all(self.holds(method, messages) for messages in probes):
                self.method: Method = method
                break
        else:
            raise InputError(
                "the assistant's turns cannot be found in what the chat template writes. Put "
                "{% generation %} and {% endgeneration %} around each reply and its end-of-turn "
                "token, and name that template in tokenizer.chat_template."
            )
        self.find_closers(has_tools)
        self.end_tokens = self.find_end_tokens(has_tools)

    def shared_start(self, a: str, b: str) -> str:
        """The common prefix, in whole markers and words: <think> and </think> share nothing."""
        unit = "|".join([*(re.escape(m) for m in self.markers if m in a or m in b), r"<[^<>\s]*>"])
        units = [re.findall(unit + r"|\w+|.", text, re.DOTALL) for text in (a, b)]
        return "".join(units[0][: n_shared(*units)])

    def find_headers(self, *probes: tuple[list[Message], int]) -> list[str]:
        """What may open a reply and is no target, longest first: the generation prompt, and as much
        of it as the template repeats before that turn of each probe."""
        headers, openings = set(), []
        for messages, turn in probes:
            prompt = self.render(messages[:turn], True).text
            text, traced, _ = self.render(messages, False)
            for start, end, _ in [span for span in traced if span.turn == turn][:1]:
                openings.append(text[start:end].partition(messages[turn]["content"])[0])
                given = prompt[start:] if prompt.startswith(text[:start]) else ""
                headers |= {given, self.shared_start(given, openings[-1])}
        if openings[1:] and not any(h.strip() and openings[0].startswith(h) for h in headers):
            # With no generation prompt to go by, the header is what opens every reply.
            headers.add(self.shared_start(openings[0], openings[-1]).rstrip(" "))
        return sorted(filter(str.strip, headers), key=len, reverse=True)

    def by_loops(self, messages: list[Message], whole: Rendering, _: Render) -> list[Span]:
        """What the template's loop writes for a reply, less the header. This needs one rendering,
        and holds however the template rewrites earlier turns."""
        text, spans = whole.text, []
        for start, end, turn in whole.traced:
            if not is_reply(messages, turn):
                continue
            follows_tool = turn > 0 and messages[turn - 1]["role"] == "tool"
            for header in self.headers_after_tools * follows_tool + self.headers:
                # The first pass may also write a BOS or a default system prompt.
                at = text.find(header, start, end if turn == 0 else min(end, start + len(header)))
                if at >= 0:
                    start = at + len(header)
                    break
            spans.append(Span(start, len(text) if text[end:].strip() == self.eos else end, turn))
        return spans

    def by_prefixes(self, messages: list[Message], whole: Rendering, render: Render) -> list[Span]:
        """A reply lies between the earlier turns with a generation prompt, and the turns through
        it. This serves a template that builds its text in macros or variables."""
        spans: list[Span] = []
        for turn in range(1, len(messages)):
            if not is_reply(messages, turn):
                continue
            if turn + 1 < len(messages) and is_reply(messages, turn + 1):
                continue  # Templates may join replies, so the last of a run stands for it.
            first = next((t + 1 for t in range(turn, -1, -1) if not is_reply(messages, t)), 1)
            earlier = render(messages[:first], False).text.removesuffix(self.eos or "")
            prompt = render(messages[:first], True).text
            through = render(messages[: turn + 1], False).text
            if not whole.text.startswith(through):
                through = through.removesuffix(self.eos or "")
            if not through.startswith(prompt):
                n = n_shared(earlier, prompt)
                prompt = prompt[:n] + self.shared_start(prompt[n:], through[n:])
            if not (whole.text.startswith(through) and through.startswith(prompt)):
                raise InputError(
                    f"the chat template rewrites the turns up to message {turn + 1}, and its loop "
                    "cannot be traced. Put {% generation %} tags in it."
                )
            spans.append(Span(len(prompt), len(through), turn))
        return spans

    def holds(self, method: Method, messages: list[Message]) -> bool:
        """Whether each reply lies in its own span, and no other message in any."""
        whole = self.render(messages, False)
        try:
            spans = method(messages, whole, self.render)
        except InputError:
            return False
        for turn, message in enumerate(messages):
            if content := message["content"]:
                owners = {s.turn for s in spans if content in whole.text[s.start : s.end]}
                if owners != ({turn} if is_reply(messages, turn) else set()):
                    return False
        return EXCHANGE[0]["content"] in whole.text

    def marker_at(self, text: str, at: int) -> str:
        return next((marker for marker in self.markers if text.startswith(marker, at)), "")

    def last_marker(self, text: str) -> str:
        return next(filter(text.rstrip().endswith, self.markers), "")

    def find_closers(self, has_tools: bool) -> None:
        """GLM has no end-of-turn token: the marker of the next role ends a reply."""
        for calls, messages in [(False, DIALOGUE), (True, TOOL_USE)][: 1 + has_tools]:
            with suppress(TemplateFailure):
                whole = self.render(messages, False)
                spans = self.method(messages, whole, self.render)
                end = max((span.end for span in spans if span.turn == 1), default=0)
                ending = whole.text[:end].rpartition(EXCHANGE[1]["content"])[2]
                if self.closers if calls else not any(m in ending for m in self.markers):
                    self.closers[calls] = self.marker_at(whole.text, end)

    def find_end_tokens(self, has_tools: bool) -> list[str]:
        """The tokens at which generation is to stop."""

        def reply(messages: list[Message]) -> str:
            with suppress(TemplateFailure):
                text, spans = self.find(messages, self.render)
                return "".join(text[start:end] for start, end, turn in spans if turn == 1)
            return ""

        ends = [self.last_marker(reply(EXCHANGE))]
        # gpt-oss ends an earlier reply with the token that otherwise ends its reasoning.
        earlier = self.last_marker(reply(DIALOGUE))
        if earlier not in reply(REASONED).partition(EXCHANGE[1]["content"])[0]:
            ends.append(earlier)
        if has_tools:
            ends.append(self.last_marker(reply(TOOL_USE[:2])))
        return list(dict.fromkeys(filter(None, ends)))

    def find(self, messages: list[Message], render: Render) -> tuple[str, list[Span]]:
        """The text, and the replies in it. `render` also applies the row's own tools."""
        whole = render(messages, False)
        text, spans = whole.text, self.method(messages, whole, render)
        for at, (start, end, turn) in enumerate(spans):
            calls = "tool_calls" in messages[turn]
            if self.closers:
                if end == len(text) and self.last_marker(text) != self.eos:
                    # Without its closer, the last reply would never teach the model to stop.
                    text += self.closers.get(calls, self.closers[False])
                spans[at] = Span(start, end + len(self.marker_at(text, end)), turn)
            elif calls and self.last_marker(text[start:end]) not in self.end_tokens:
                # Gemma 4 stops a call with the token that opens the tool's result.
                marker = self.marker_at(text, end)
                spans[at] = Span(start, end + len(marker) * (marker in self.end_tokens), turn)
        return text, spans
