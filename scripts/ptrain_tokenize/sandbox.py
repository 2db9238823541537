"""The Jinja environment of chat templates: what transformers gives them, and nothing to abuse."""

from __future__ import annotations

import json
import signal
from collections.abc import Sized
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment, SecurityError
from jinja2.utils import Namespace

# Today's date would give other tokens each day. This is the one that Llama 3's templates default to.
TODAY = datetime(2024, 7, 26)
RENDER_SECONDS = 10  # Of CPU time, for one conversation.
LARGEST_PRODUCT = 1 << 24


class PublicNamespace(Namespace):
    """Python would act on special names that a template stored in a namespace."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        Namespace.__init__(self)
        for name, value in dict(*args, **kwargs).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise SecurityError(f"a namespace may not hold {name!r}")
        Namespace.__setitem__(self, name, value)


class Dictionaries(SimpleNamespace):
    """Stands for `dict`, whose unbound methods would change the messages."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> dict[Any, Any]:
        return dict(*args, **kwargs)


def raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own sorts the keys and escapes HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**"])

    def __init__(self, extension: type[Extension]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[extension, loopcontrols])
        self.filters["tojson"] = to_json
        self.globals.update(
            raise_exception=raise_exception,
            strftime_now=lambda form: TODAY.strftime(form),
            namespace=PublicNamespace,
            dict=Dictionaries(fromkeys=dict.fromkeys),
        )
        signal.signal(signal.SIGVTALRM, lambda *_: raise_exception("it takes too long"))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        a, b = (len(side) if isinstance(side, Sized) else abs(side) for side in (left, right))
        repeats = isinstance(left, Sized) or isinstance(right, Sized)
        if (operator == "**" and b > 64) or (repeats and a * b > LARGEST_PRODUCT):
            raise SecurityError(f"the result of {operator} is too large")
        return super().call_binop(context, operator, left, right)


def render_in_time(template: Template, variables: dict[str, Any]) -> str:
    signal.setitimer(signal.ITIMER_VIRTUAL, RENDER_SECONDS)
    try:
        return template.render(variables)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
