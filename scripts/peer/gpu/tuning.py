"""The stage of scripts/gpu-check that races ptrain against transformers and PEFT at fine-tuning.
It needs no network: the weights are random, and the conversations are drawn as tokens."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from peer import conversations, launch, tuning
from peer.gpu import memory
from peer.gpu.stages import PASSED, TOO_SLOW, Options, Outcome, train
from peer.settings import Settings

GOAL = 2.0  # Of ptrain's speed over the rival's.

SMOLLM2_135M: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
}
TINY = SMOLLM2_135M | {
    "hidden_size": 48,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 3,
    "vocab_size": 128,
}


def write_inputs(folder: Path, is_tiny: bool) -> Settings:
    model, rows = folder / "model", folder / "rows.jsonl"
    config = TINY if is_tiny else SMOLLM2_135M
    length, batch, timed_updates = (64, 8, 2) if is_tiny else (2048, 32, 4)
    model.mkdir()
    (model / "config.json").write_text(json.dumps(config))
    subprocess.run([sys.executable, "-m", "peer.weights", model], check=True)
    drawn = conversations.as_tokens(batch * timed_updates, config["vocab_size"], length)
    conversations.write(rows, drawn)
    words = ["--tokenizer", model, "--seq-length", length, "--output", folder / "prepared"]
    launch.prepare_examples(rows, *words)
    return tuning.COMMON | {
        "checkpoint.pretrained_checkpoint": model,
        "model.seq_length": length,
        "dataset.dataset_root": rows,
        "train.train_iters": timed_updates + 1,
        "train.global_batch_size": batch,
        "train.micro_batch_size": 4,
    }


def fine_tuning(options: Options) -> Outcome:
    command, device = [sys.executable, "-m", "peer.sft_loop"], ["--device", options.device]
    table = ["| Fine-tuning | ptrain, tokens/s | Rival | Ratio | Memory ratio |", "|---" * 5 + "|"]
    speeds, ratios = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        inputs = write_inputs(Path(scratch), options.tiny)
        prepared = {"dataset.dataset_root": Path(scratch, "prepared")}
        for mode, keys in tuning.MODES.items():
            print(mode)
            rival = partial(launch.train, command, inputs | keys)
            flags = [*device, "--choice", tuning.read_search(rival(device))]
            theirs, their_bytes = memory.most_taken(partial(rival, flags))
            ours, our_bytes = memory.most_taken(partial(train, options, inputs | keys | prepared))
            tuning.require_same_work(ours.curves, theirs.curves)
            speeds[mode], their_speed = (
                tuning.speed(run.curves, theirs.curves["tokens"]) for run in (ours, theirs)
            )
            ratios[mode] = speeds[mode] / their_speed
            share = f"{our_bytes / their_bytes:.2f}" if our_bytes and their_bytes else "unknown"
            cells = [mode, f"{speeds[mode]:,.0f}", f"{their_speed:,.0f}", f"{ratios[mode]:.2f}"]
            table.append(f"| {' | '.join(cells)} | {share} |")
    print(*table, sep="\n")

    detail = ", ".join(f"{mode} {ratio:.2f}x" for mode, ratio in ratios.items())
    detail += f"; a LoRA update takes {speeds[tuning.FULL] / speeds[tuning.LORA]:.2f} of a full one"
    if options.tiny or options.device != "cuda":
        return Outcome(PASSED, f"{detail}; the goal is for full models on a GPU", "\n".join(table))
    verdict = PASSED if min(ratios.values()) >= GOAL else TOO_SLOW
    return Outcome(verdict, f"{detail}; the goal is {GOAL}x", "\n".join(table))
