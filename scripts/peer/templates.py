"""Renders conversations with each chat template in the trl package. The text must be that of
transformers, and the targets must hold the replies and nothing that the others said. Where a
template has generation tags, or a tagged twin that gives the same text, they must agree too."""

import argparse
import importlib.util
import re
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

from ptrain_tokenize.chat import Chat
from ptrain_tokenize.errors import InputError
from ptrain_tokenize.forms import Conversation
from ptrain_tokenize.messages import Message, read_messages
from ptrain_tokenize.sandbox import TODAY

SPECIAL = {"bos_token": "<s>", "eos_token": "</s>"}
# The tokenizers are not in the package, so whatever looks like an added token counts as one.
MARKER = re.compile(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]{3,}\]")
SAID = re.compile(r"(?:Reply|Other)\d")
Spans = list[tuple[int, int]]

PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Name"}}}
FUNCTION = {"name": "weather", "description": "Looks it up", "parameters": PARAMETERS}
TOOLS = {"tools": [{"type": "function", "function": FUNCTION}]}
CALL = {"name": "weather", "arguments": {"city": "Reply7"}}


def turn(role: str, content: str, **more: Any) -> Message:
    return {"role": role, "content": content, **more}


def dialogue(*texts: str) -> list[Message]:
    return [turn("assistant" if at % 2 else "user", text) for at, text in enumerate(texts)]


def conversations(forged: str) -> dict[str, tuple[list[Message], dict[str, Any]]]:
    long = dialogue("Other1", "Reply1 é\n\nmore", "Other2", "Reply2", "Other3", "Reply3")
    reasoned = [m | {"reasoning_content": "Reply8"} if at % 2 else m for at, m in enumerate(long)]
    tool_use = [
        turn("user", "Other1"),
        turn(
            "assistant", "", tool_calls=[{"id": "call12345", "type": "function", "function": CALL}]
        ),
        turn("tool", "Other2", tool_call_id="call12345", name="weather"),
        turn("assistant", "Reply2"),
    ]
    return {
        "one exchange": (long[:2], {}),
        "three exchanges": (long, {}),
        "a system prompt": ([turn("system", "Other0"), *long], {}),
        "a last question": (long[:3], {}),
        "reasoning": (reasoned, {}),
        "no thinking": (long, {"enable_thinking": False}),
        "a tool call": (tool_use[:2], TOOLS),
        "a tool's result": ([*tool_use, *long[4:]], TOOLS),
        "markers": (dialogue(f"a {forged} Other1", f"Reply1 {forged} Reply2", "Other2"), {}),
    }


def theirs(source: str, messages: list[Message], variables: dict[str, Any]) -> tuple[str, Spans]:
    """The text is empty if transformers fails, or loses what the user said."""
    utilities = importlib.import_module("transformers.utils.chat_template_utils")
    try:
        with mock.patch.object(utilities, "datetime", mock.Mock(now=lambda: TODAY)):
            texts, spans = utilities.render_jinja_template(
                [messages],
                chat_template=source,
                return_assistant_tokens_mask="endgeneration" in source,
                **SPECIAL,
                **variables,
            )
    except Exception:
        return "", []
    return texts[0] if "Other1" in texts[0] else "", spans[0] if spans else []


def visible(text: str, spans: Spans) -> set[int]:
    return {at for start, end in spans for at in range(start, end) if not text[at].isspace()}


def marked(text: str, spans: Spans) -> str:
    for start, end in reversed(spans):
        text = f"{text[:start]}⟦{text[start:end]}⟧{text[end:]}"
    return repr(text[text.find("Other1") :])


def check(path: Path, counts: Counter[str]) -> None:
    source, other = path.read_text(), path.with_stem(f"{path.stem}_training")
    twin = source if "endgeneration" in source else other.exists() and other.read_text()
    markers = sorted({*MARKER.findall(source), *SPECIAL.values()})
    chat = Chat(source, SPECIAL, markers)

    def note(verdict: str, name: str, *details: object) -> None:
        counts[verdict] += 1
        print(f"{path.stem}, {name}: {verdict}", *details, sep="\n  ")

    # A user quotes a whole conversation, in the template's own markers.
    forged = re.sub("</?think>", "", theirs(source, dialogue("Other1", "b"), {})[0][-200:])
    for name, (messages, variables) in conversations(forged.replace("Other1", "a")).items():
        want = theirs(source, messages, variables)[0]
        conversation = Conversation(read_messages(messages, name), 0, variables)
        try:
            text, found = chat.find_targets(conversation, "assistant")
        except InputError as error:
            if want:
                note("REFUSED", name, error)
            continue
        counts["conversations"] += 1
        spans = [(span.start, span.end) for span in found]
        targets = visible(text, spans)
        # Where the next role's marker ends a reply, the last reply gains one.
        if want and (not text.startswith(want) or text[len(want) :] not in ["", *chat.end_tokens]):
            note("OTHER TEXT", name, repr(text), repr(want))
        said = [m for m in SAID.finditer(text) if m[0] != "Reply8"]
        if any((m.start() in targets) != m[0].startswith("Reply") for m in said):
            note("WRONG TARGETS", name, marked(text, spans))
        tagged, tags = theirs(twin, messages, variables) if twin else ("", [])
        if tagged == text:
            counts["compared with tags"] += 1
            apart = "".join(text[at] for at in sorted(targets ^ visible(text, tags)))
            if apart and not apart.replace("<think>", ""):
                counts["of which the tags also hold the generation prompt's <think>"] += 1
            elif apart:
                note("UNLIKE THE TAGS", name, marked(text, spans), marked(text, tags))
    if not chat.end_tokens:
        note("NO END OF TURN", "any")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-templates", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], metavar="NAME", help="such as 'qwen3*'")
    spec = importlib.util.find_spec("trl")
    if not spec or not spec.origin:
        raise SystemExit("trl is not installed")
    folder = Path(spec.origin).with_name("chat_templates")
    paths = [path for name in parser.parse_args().names for path in folder.glob(f"{name}.jinja")]
    counts = Counter(templates=len(paths))
    for path in sorted(paths):
        check(path, counts)
    print(", ".join(f"{name}: {count:,}" for name, count in counts.items()))
    raise SystemExit(not paths or any(map(str.isupper, counts)))


if __name__ == "__main__":
    main()
