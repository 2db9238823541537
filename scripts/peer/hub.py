"""Finds a published model's folder, without importing PyTorch."""

from pathlib import Path

import huggingface_hub


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    wanted = ["*config.json", "model*.safetensors*", "tokenizer*", "vocab.json", "merges.txt"]
    try:
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{model} is not a folder, and did not download: {error}") from error
