"""The Jinja environment of chat templates: what transformers gives them, and nothing to abuse."""

from __future__ import annotations

import json
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2.exceptions import SecurityError, TemplateError
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from .errors import InputError

# Today's date would give other tokens each day. Llama 3's templates default to this one.
TODAY = datetime(2024, 7, 26)
# What a template may use for one conversation.
CPU_SECONDS = 10.0
MEMORY_BYTES = 1 << 30


class OutOfTime(BaseException):
    """Jinja would swallow an Exception in places."""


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


def interrupt(*_: object) -> NoReturn:
    raise OutOfTime


class Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, extension: type[Extension]) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=[extension, loopcontrols])
        self.filters["tojson"] = to_json
        self.globals.update(
            raise_exception=raise_exception,
            strftime_now=lambda form: TODAY.strftime(form),
            namespace=PublicNamespace,
            dict=Dictionaries(fromkeys=dict.fromkeys),
        )
        signal.signal(signal.SIGVTALRM, interrupt)


@contextmanager
def limits() -> Iterator[None]:
    """Jinja's sandbox keeps a template from Python, and this keeps it from filling the machine."""
    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    with open("/proc/self/statm", "rb", buffering=0) as file:  # noqa: PTH123 - Path is slower.
        most = int(file.read(64).split()[0]) * resource.getpagesize() + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (soft if 0 <= soft < most else most, hard))
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    except OutOfTime:
        raise InputError(f"the chat template takes more than {CPU_SECONDS:g} s") from None
    except MemoryError:
        raise InputError(f"the chat template takes more than {MEMORY_BYTES >> 20} MiB") from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
