"""Stands in for transformers 5's tokenizer classes, where that package is not installed."""

from __future__ import annotations

import itertools
import json
import re
from typing import Any

from .settings import content_of, named_tokens

# transformers' classes, each with the special tokens that it has unless the folder names others.
PLAIN = "plain"
CLASS_TOKENS: dict[str, dict[str, str]] = {
    PLAIN: {},
    "GPT2": dict.fromkeys(["bos_token", "eos_token", "unk_token"], "<|endoftext|>"),
    "Qwen2": dict.fromkeys(["eos_token", "unk_token", "pad_token"], "<|endoftext|>"),
    "Llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "T5": {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"},
    "Bert": {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")},
}
FAMILY_CLASSES = {
    **dict.fromkeys(["llama", "mistral", "mixtral", "deepseek_v3"], PLAIN),
    **dict.fromkeys(["qwen2", "qwen3", "qwen3_moe"], "Qwen2"),
    **{"gpt2": "GPT2", "t5": "T5", "bert": "Bert"},
}
QWEN_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def find_class(saved: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """The class that AutoTokenizer would choose, or None if only transformers can tell."""
    written = re.sub(r"Tokenizer(Fast)?$", "", settings.get("tokenizer_class") or "")
    written = PLAIN if written in ("PreTrained", "TokenizersBackend") else written
    family = settings.get("model_type")
    if family is not None and family not in FAMILY_CLASSES:
        return PLAIN if written == PLAIN else None
    if family in ("mistral", "mixtral", "qwen2"):
        return FAMILY_CLASSES[family]
    if written == "Llama" and '"ByteLevel"' in json.dumps(saved.get("pre_tokenizer")):
        return PLAIN
    chosen = written or FAMILY_CLASSES.get(family or "", PLAIN)
    return chosen if chosen in CLASS_TOKENS else None


def rebuild(saved: dict[str, Any], kind: str, settings: dict[str, Any]) -> None:
    """A named class keeps the file's vocabulary, and builds the steps before it by itself."""
    space = settings.get("add_prefix_space")
    byte_level = {"type": "ByteLevel", "add_prefix_space": bool(space), "trim_offsets": True}
    metaspace = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": "always"}
    if kind in ("GPT2", "Qwen2", "Llama"):
        saved["model"].update(unk_token=None, ignore_merges=False, byte_fallback=kind == "Llama")
    if kind == "GPT2":
        saved.update(normalizer=None, pre_tokenizer=byte_level | {"use_regex": True})
    elif kind == "Qwen2":
        words = {"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated"}
        steps = [words | {"invert": False}, byte_level | {"use_regex": False}]
        saved.update(normalizer={"type": "NFC"})
        saved.update(pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
    elif kind == "Llama":
        scheme = "never" if space is False else "always" if settings.get("legacy") else "first"
        saved.update(normalizer=None)
        saved.update(pre_tokenizer=metaspace | {"prepend_scheme": scheme, "split": False})
    elif kind == "T5":
        steps = [{"type": "WhitespaceSplit"}, metaspace | {"split": True}]
        saved.update(pre_tokenizer={"type": "Sequence", "pretokenizers": steps})
        inner = (saved.get("normalizer") or {}).get("normalizers", [saved.get("normalizer")])
        saved.update(normalizer=next((n for n in inner if n and n["type"] == "Precompiled"), None))
    elif kind == "Bert":
        saved["normalizer"] = {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": settings.get("tokenize_chinese_chars", True),
            "strip_accents": settings.get("strip_accents"),
            "lowercase": settings.get("do_lower_case", True),
        }


def add_tokens(saved: dict[str, Any], kind: str, settings: dict[str, Any]) -> None:
    """Tokens that only the settings name take the next free ids."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    special = [
        *named_tokens(settings).values(),
        *(extra.values() if type(extra) is dict else extra),
    ]
    listed = {int(at): token for at, token in settings.get("added_tokens_decoder", {}).items()}
    own = saved.get("added_tokens", [])
    if "added_tokens_decoder" not in settings:
        names = set(map(content_of, special))
        older = settings["added_tokens"].items()
        listed = {at: {"content": name, "special": name in names} for name, at in older}
        listed |= {token["id"]: token for token in own}
    tokens = {token["content"]: token for token in own if kind == PLAIN}
    tokens |= {listed[at]["content"]: listed[at] for at in sorted(listed)}
    for token in special:
        flags = token if isinstance(token, dict) else {"content": token}
        tokens.setdefault(content_of(token), flags | {"special": True})

    vocab = saved["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {entry[0]: at for at, entry in enumerate(vocab)}
    free = itertools.count(len(vocab))
    saved["added_tokens"] = [
        {"id": ids[name] if name in ids else next(free), "content": name}
        | {flag: token.get(flag, False) for flag in ("single_word", "lstrip", "rstrip", "special")}
        | {"normalized": token.get("normalized", not token.get("special", False))}
        for name, token in tokens.items()
    ]
