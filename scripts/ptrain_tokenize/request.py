"""What to prepare for fine-tuning, and how. ptrain sends it as JSON; docs/rows.md has it."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError

SPLITS = ["train", "validation", "test"]
BRIDGE_TEMPLATE = "{input} {output}"
FIELD = re.compile(r"\{([^{}]+)\}")

# Each key's type, or the values that it may have.
Schema = dict[str, type | list[str]]
REQUEST: Schema = {
    **dict.fromkeys(["files", "preprocessing", "dataset_kwargs", "packing"], dict),
    **dict.fromkeys(["seq_length", "vocab_size", "max_train_samples", "seed"], int),
    **{"tokenizer": str, "chat_template": str, "split": list, "pairs": bool},
}
PACKING: Schema = dict.fromkeys(
    ["packed_sequence_size", "max_single_sequence_length", "pad_seq_to_mult"], int
)
BOTH_FORMS: Schema = {
    **dict.fromkeys(["add_bos", "add_sep", "add_eos"], bool),
    **{"prompt_template": str, "truncation_method": ["right", "left"]},
}
PREPROCESSING: Schema = {
    **BOTH_FORMS,
    **dict.fromkeys(["_target_", "prompt_column", "completion_column", "separator"], str),
    "kind": ["chat", "prompt_completion"],
    "loss_mode": ["assistant", "last_turn", "completion", "full"],
    "strip_whitespace": bool,
}
DATASET_KWARGS: Schema = {
    **BOTH_FORMS,
    **dict.fromkeys(["answer_only_loss", "chat", "use_hf_tokenizer_chat_template"], bool),
    "label_key": str,
    "truncation_field": str,
    "chat_loss_mode": ["assistant", "last_turn", "full"],
}
# These shape Bridge's batches, and change no token or target.
IDLE_KWARGS = [
    "pad_to_max_length",
    "pad_seq_length_to_mult",
    "get_attention_mask_from_fusion",
    "pad_cu_seqlens",
    "return_cu_seqlen",
]
CLASS_KINDS = {
    "ChatSFTPreprocessingConfig": "chat",
    "PromptCompletionSFTPreprocessingConfig": "prompt_completion",
}


@dataclass
class Preprocessing:
    """Bridge's two preprocessing classes and its older dataset_kwargs, as one."""

    kind: str | None = None  # None leaves each row to its own form.
    loss_mode: str = "assistant"
    prompt_column: str = "prompt"
    completion_column: str = "completion"
    prompt_template: str = "{prompt}"
    separator: str = ""
    strip_whitespace: bool = False
    add_bos: bool | None = None  # None does what the tokenizer asks for.
    add_sep: bool = False
    add_eos: bool = True
    truncation_method: str | None = None  # The end of the prompt to cut. None cuts the row's end.
    row_template: str | None = None  # The older prompt_template, which names any columns.
    truncation_field: str = "input"
    tool_schemas: Any = None


@dataclass
class Packing:
    packed_sequence_size: int
    max_single_sequence_length: int | None = None
    pad_seq_to_mult: int = 1


@dataclass
class Request:
    files: dict[str, list[Path]]
    seq_length: int
    tokenizer: str | None = None
    split: list[float] | None = None
    chat_template: str | None = None
    vocab_size: int | None = None
    pairs: bool = False
    max_train_samples: int | None = None
    seed: int = 1234
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    packing: Packing | None = None

    @property
    def most_tokens(self) -> int:
        """The length at which a sequence is cut."""
        if not self.packing:
            return self.seq_length
        size = self.packing.packed_sequence_size
        return min(self.seq_length, size, self.packing.max_single_sequence_length or size)


def check_keys(given: dict[str, Any], schema: Schema, section: str) -> dict[str, Any]:
    """Returns the keys that are not null."""
    given = {key: value for key, value in given.items() if value is not None}
    for key, value in given.items():
        kind = schema.get(key)
        if kind is None:
            raise InputError(f"{section}{key} is not supported. The keys are {', '.join(schema)}.")
        if value not in kind if isinstance(kind, list) else type(value) is not kind:
            wanted = " or ".join(kind) if isinstance(kind, list) else f"of type {kind.__name__}"
            raise InputError(f"{section}{key} is {json.dumps(value)}, and must be {wanted}")
        if kind is int and key != "seed" and value < 1:
            raise InputError(f"{section}{key} is {value}, and must be at least 1")
    return given


def read_preprocessing(given: dict[str, Any]) -> dict[str, Any]:
    keys = check_keys(given, PREPROCESSING, "dataset.preprocessing.")
    if target := keys.pop("_target_", None):
        if (name := target.rpartition(".")[2]) not in CLASS_KINDS:
            raise InputError(f"dataset.preprocessing is a {name}, not {' or '.join(CLASS_KINDS)}")
        keys["kind"] = CLASS_KINDS[name]
    if "{prompt}" not in keys.get("prompt_template", "{prompt}"):
        raise InputError("dataset.preprocessing.prompt_template must hold {prompt}")
    if keys.get("kind") == "prompt_completion":
        return {"strip_whitespace": True, "truncation_method": "right"} | keys
    return keys


def read_dataset_kwargs(given: dict[str, Any]) -> dict[str, Any]:
    keys = check_keys(given, DATASET_KWARGS, "dataset.dataset_kwargs.")
    if not keys.pop("use_hf_tokenizer_chat_template", True) and keys.get("chat"):
        raise InputError(
            "dataset.dataset_kwargs.use_hf_tokenizer_chat_template is false, which asks for NeMo's "
            "own chat format. Write that format as tokenizer.chat_template."
        )
    if keys.pop("chat", False):
        keys["kind"] = "chat"
    if mode := keys.pop("chat_loss_mode", None):
        keys["loss_mode"] = mode
    if not keys.pop("answer_only_loss", True):
        keys["loss_mode"] = "full"
    if "prompt_template" in keys or "label_key" in keys:
        # Bridge reads a typed-out \n in the template as a line break.
        template = keys.pop("prompt_template", BRIDGE_TEMPLATE).replace("\\n", "\n")
        label = keys.pop("label_key", "output")
        if not template.endswith(f"{{{label}}}"):
            raise InputError(
                f"dataset.dataset_kwargs.prompt_template must end in {{{label}}}, the label_key"
            )
        keys["row_template"] = template
    return keys


def read_template(given: str) -> str:
    """`given` is Jinja, or the path of a file that holds it."""
    if os.path.isfile(given):  # noqa: PTH113 - Path.is_file raises on a long text.
        try:
            return Path(given).read_text("utf-8-sig")
        except (OSError, ValueError) as error:
            raise InputError(f'the chat template "{given}" cannot be read: {error}') from None
    if "{{" not in given and "{%" not in given:
        raise InputError(f'the chat template "{given}" is neither a file nor Jinja')
    return given


def parse_request(given: dict[str, Any]) -> Request:
    keys = check_keys(given, REQUEST, "")
    files = check_keys(keys.get("files", {}), dict.fromkeys(SPLITS, list), "files.")
    keys["files"] = {split: [Path(str(name)) for name in files.get(split, [])] for split in SPLITS}
    if not keys["files"]["train"] or keys.get("seq_length", 0) < 2:
        raise InputError("the request needs files.train, and a seq_length of at least 2")
    if (weights := keys.get("split")) is not None:
        are_weights = all(type(weight) in (int, float) and 0 <= weight < 1e18 for weight in weights)
        if not (are_weights and 1 <= len(weights) <= 3 and weights[0] > 0):
            raise InputError(f"the split is {weights}, and must be weights such as 98,2,0")
        if keys["files"]["validation"] or keys["files"]["test"]:
            raise InputError("a split divides the training files, so give it or the other files")
    if "chat_template" in keys:
        keys["chat_template"] = read_template(keys["chat_template"])

    older = {k: v for k, v in keys.pop("dataset_kwargs", {}).items() if k not in IDLE_KWARGS}
    tools = older.pop("tool_schemas", None)
    newer, older = read_preprocessing(keys.get("preprocessing", {})), read_dataset_kwargs(older)
    if newer and older:
        raise InputError("dataset.preprocessing and dataset.dataset_kwargs are both set. Keep one.")
    keys["preprocessing"] = Preprocessing(**(newer or older), tool_schemas=tools)
    if keys.get("pairs") and (keys["preprocessing"].loss_mode == "full" or "packing" in keys):
        raise InputError("preference pairs take neither a loss on the prompt nor offline packing")
    if "packing" in keys:
        packing = check_keys(keys["packing"], PACKING, "dataset.offline_packing_specs.")
        keys["packing"] = Packing(**{"packed_sequence_size": keys["seq_length"]} | packing)
    return Request(**keys)
