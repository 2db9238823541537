"""Checks a row's messages and tools, and gives them the form that chat templates read."""

from __future__ import annotations

import json
from typing import Any

from .errors import InputError
from .rows import parse_json

Message = dict[str, Any]

ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **{"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"},
    **{"model": "assistant", "function_call": "assistant"},
    **{"observation": "tool", "function": "tool", "function_response": "tool"},
}
REASONING_FIELDS = ["reasoning_content", "thinking", "reasoning"]


def brief(value: object) -> str:
    """A value as an error quotes it."""
    text = json.dumps(value, default=repr)
    return text if len(text) <= 60 else text[:57] + "..."


def unquoted(value: Any) -> Any:
    """Tables often hold a nested value as a string of JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        return parse_json(value)
    return value


def read_objects(value: Any, name: str) -> list[dict[str, Any]]:
    value = unquoted(value)
    items = [unquoted(item) for item in value] if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        raise InputError(f'"{name}" must be a list of objects, and is {brief(value)}')
    return items


def read_tool_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function", call)
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"a tool call has no name: {brief(call)}")
    try:
        function = function | {"arguments": unquoted(function.get("arguments") or {})}
    except InputError as error:
        raise InputError(f"the arguments of {brief(function['name'])}: {error}") from None
    return call | {"function": function} if "function" in call else function


def check_content(content: object) -> None:
    if isinstance(content, str):
        return
    if not isinstance(content, list):
        raise InputError(f"its content must be a string or a list of parts: {brief(content)}")
    for part in content:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            raise InputError(f"only text can be trained on, and a part is {brief(part)}")


def read_message(given: dict[str, Any]) -> Message:
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" in message:
        message["role"] = message.pop("from")
        if "value" in message:
            message["content"] = message.pop("value")
    role = message.get("role")
    if not isinstance(role, str) or role.lower() not in ROLES:
        raise InputError(f"its role is {brief(role)}, not system, user, assistant or tool")
    message["role"] = ROLES[role.lower()]
    if role == "function_call":
        calls = read_objects(message.pop("content", None), "value")
        message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    if calls := message.pop("tool_calls", None):
        message["tool_calls"] = list(map(read_tool_call, read_objects(calls, "tool_calls")))
    # transformers gives reasoning under the two names that templates read.
    reasoning = next((message[key] for key in REASONING_FIELDS if key in message), None)
    if reasoning is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": reasoning}
    if "content" not in message:
        if not calls and reasoning is None and "content" not in given:
            raise InputError("it has no content")
    elif message["role"] != "tool" or not isinstance(message["content"], dict):
        check_content(message["content"])
    return message


def read_messages(value: Any, name: str) -> list[Message]:
    messages = []
    for number, given in enumerate(read_objects(value, name), 1):
        try:
            messages.append(read_message(given))
        except InputError as error:
            raise InputError(f'message {number} of "{name}": {error}') from None
    return messages


def read_turns(value: Any, name: str, role: str) -> list[Message]:
    """A plain string is one turn of that role."""
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    return read_messages(value, name)
