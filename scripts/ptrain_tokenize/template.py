"""Renders a chat template, and traces which message each stretch of the text came from.

The template's syntax tree gains outputs that mark each pass of its loops, and each generation tag.
Marks are put only where output goes straight to the result, so the template never sees one and the
text is unchanged. They are lone surrogates, which no row may hold, so a message cannot forge one.
"""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

from .errors import InputError
from .messages import Message
from .sandbox import Sandbox, limits

LOOP, END_LOOP, PASS, ITEM, NAMED, TAG, END_TAG, END_NUMBER = map(chr, range(0xD800, 0xD808))
MARK = re.compile(f"([{ITEM}{NAMED}][0-9]+{END_NUMBER}|[{LOOP}{END_LOOP}{PASS}{TAG}{END_TAG}])")
NO_TURN = -1


class TemplateFailure(InputError):  # noqa: N818
    """The template raised an error, or refused the conversation."""


class Span(NamedTuple):
    start: int
    end: int
    turn: int  # The index of its message, or NO_TURN.


class Rendering(NamedTuple):
    text: str
    traced: list[Span]  # What the loops wrote for each message.
    tagged: list[Span]  # What lies within generation tags.


class Turn(dict[str, Any]):
    """A message that knows its index. The sandbox hides a name that starts with an underscore."""

    __slots__ = ("_index",)

    def __init__(self, message: Message, index: int) -> None:
        super().__init__(message)
        self._index = index


def mark_turn(value: object, mark: str, otherwise: str) -> str:
    return f"{mark}{value._index}{END_NUMBER}" if type(value) is Turn else otherwise


class GenerationTag(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def constant(mark: str) -> nodes.Output:
    return nodes.Output([nodes.TemplateData(mark)])


def naming(target: nodes.Node, mark: str, otherwise: str) -> nodes.Output:
    """Writes the index of the message that `target` has just been bound to."""
    if not isinstance(target, nodes.Name):
        return constant(otherwise)
    words = [nodes.Const(mark), nodes.Const(otherwise)]
    name = nodes.Name(target.name, "load")
    return nodes.Output([nodes.Filter(name, "mark_turn", words, [], None, None)])


def add_marks(body: list[nodes.Node], is_in_loop: bool = False) -> list[nodes.Node]:
    """Leaves macros and block assignments alone, since the template reads their output."""
    marked: list[nodes.Node] = []
    for node in body:
        before, after = [], []
        if isinstance(node, nodes.For) and not node.recursive:
            node.body = [naming(node.target, ITEM, PASS), *add_marks(node.body, True)]
            before, after = [constant(LOOP)], [constant(END_LOOP)]
        elif isinstance(node, nodes.If):
            for branch in node, *node.elif_:
                branch.body = add_marks(branch.body, is_in_loop)
            node.else_ = add_marks(node.else_, is_in_loop)
        elif isinstance(node, nodes.Scope):
            node.body = add_marks(node.body, is_in_loop)
            before, after = [constant(TAG)], [constant(END_TAG)]
        elif isinstance(node, nodes.Assign) and isinstance(node.node, nodes.Getitem) and is_in_loop:
            after = [naming(node.target, NAMED, "")]
        marked += [*before, node, *after]
    return marked


def extend(spans: list[Span], span: Span) -> None:
    if spans and spans[-1][1:] == (span.start, span.turn):
        span = Span(spans.pop().start, span.end, span.turn)
    spans.append(span)


def read_marks(marked: str) -> Rendering:
    """A pass belongs to the message that it loops over. In a loop over indices, it belongs to the
    first message that it names. Otherwise it belongs to the owner of the pass around it."""
    pieces = MARK.split(marked)
    traced: list[Span] = []
    tagged: list[Span] = []
    outer: list[tuple[int, bool]] = []
    turn, is_owned, is_tagged, at = NO_TURN, True, False, len(pieces[0])
    for mark, text in zip(pieces[1::2], pieces[2::2], strict=True):
        kind = mark[0]
        if kind == ITEM or (kind == NAMED and not is_owned):
            turn, is_owned = int(mark[1:-1]), True
        elif kind == LOOP:
            outer.append((turn, is_owned))
        elif kind == PASS:
            turn, is_owned = outer[-1][0], False
        elif kind == END_LOOP:
            turn, is_owned = outer.pop()
        elif kind != NAMED:
            is_tagged = kind == TAG
        if text:
            span = Span(at, at + len(text), turn)
            at = span.end
            if turn != NO_TURN:
                extend(traced, span)
            if is_tagged:
                extend(tagged, span)
    return Rendering("".join(pieces[::2]), traced, tagged)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: dict[str, str]) -> None:
        self.source = source
        self.defaults = {"tools": None, "documents": None, **special_tokens}
        sandbox = Sandbox(GenerationTag)
        sandbox.filters["mark_turn"] = mark_turn
        try:
            with limits():  # Compiling evaluates constant expressions.
                tree = sandbox.parse(source)
                tree.body = add_marks(tree.body)
                tree.set_lineno(1).set_environment(sandbox)
                self.compiled = sandbox.from_string(tree)
        except TemplateSyntaxError as error:
            raise InputError(f"the chat template, line {error.lineno}: {error.message}") from None
        except (SyntaxError, RecursionError, ValueError) as error:
            raise InputError(f"the chat template cannot be compiled: {error}") from None

    def render(
        self, messages: list[Message], variables: dict[str, Any], prompts: bool = False
    ) -> Rendering:
        """With `prompts`, the text ends in the generation prompt."""
        turns = [Turn(message, index) for index, message in enumerate(messages)]
        given = {**self.defaults, **variables, "messages": turns, "add_generation_prompt": prompts}
        with limits():
            try:
                return read_marks(self.compiled.render(given))
            except MemoryError:
                raise
            except Exception as error:  # A template can raise anything.
                cause = repr(str(error) or type(error).__name__)[:400]
                raise TemplateFailure(f"the chat template fails: {cause}") from None
