"""The stage of scripts/gpu-check that trains hybrid models: against their oracles, with graphs,
and in bf16 at two lengths."""

import json
import math
from itertools import product

from peer.gpu.stages import (
    BF16,
    FAILED,
    GRAPHS,
    LLAMA_1B,
    ORACLES,
    PASSED,
    REPEATABLE,
    TRAINING,
    Options,
    Outcome,
    shrink,
    train,
)
from peer.metrics import TOLERANCE, deviation, tokens_per_second
from peer.settings import NO_RANDOMNESS, Settings

FAMILIES = ORACLES.with_name("families")
CURVES = ("loss", "grad_norm")

# By the number of ranks.
LAYOUTS: dict[int, Settings] = {
    1: {},
    2: {"model.context_parallel_size": 2},
    4: {"model.tensor_model_parallel_size": 2, "model.sequence_parallel": True},
}

# Each stands in for the layers of Llama 3.2 1B, with the head widths of its family's releases.
MODELS: dict[str, Settings] = {
    "qwen3_5_text": {
        "model.hybrid_layer_pattern": "G-G-G-*-",
        "model.attention_output_gate": True,
        "model.linear_num_value_heads": 16,
    },
    "nemotron_h": {"model.hybrid_layer_pattern": "M-M-M*-M-", "model.mamba_head_dim": 64},
}
TINY_HEADS: dict[str, Settings] = {
    "qwen3_5_text": {"model.linear_num_key_heads": 1, "model.linear_num_value_heads": 1},
    "nemotron_h": {"model.mamba_num_groups": 1},
}


def oracle_error(name: str, ranks: int, options: Options) -> float:
    want = json.loads((FAMILIES / name / "expected.json").read_text())
    words = ["config.yaml", "train.micro_batch_size=3", "--ranks", ranks]
    got = train(options, LAYOUTS[ranks], *words, cwd=FAMILIES / name).curves
    error = max(deviation(got[key], want[key]) for key in CURVES)
    print(f"{name}, --ranks {ranks}: {error:.1e}")
    return error


def faults_in_bf16(name: str, options: Options) -> list[str]:
    model = (
        shrink(LLAMA_1B) | MODELS[name] | TINY_HEADS[name]
        if options.tiny
        else LLAMA_1B | MODELS[name]
    )
    lengths = (16, 128) if options.tiny else (4096, 32768)
    settings = TRAINING | BF16 | NO_RANDOMNESS | REPEATABLE | model
    settings |= {"model.num_layers": len(model["model.hybrid_layer_pattern"]), "dataset.mock": True}
    settings |= {"train.train_iters": 6, "train.micro_batch_size": 1, "train.global_batch_size": 2}
    faults = []
    for length in lengths:
        settings["model.seq_length"] = length
        eager = train(options, settings).curves
        print(f"{name}, {length} tokens: {tokens_per_second(settings, eager):,.0f} tokens/s")
        if not all(x is not None and math.isfinite(x) for key in CURVES for x in eager[key]):
            faults.append(f"{name} is not finite at {length} tokens")
    replayed = train(options, settings | GRAPHS["the whole iteration"]).curves
    if any(replayed[key] != eager[key] for key in CURVES):
        faults.append(f"graphs change the bits of {name}")
    return faults


def recurrent(options: Options) -> Outcome:
    error = max(oracle_error(name, ranks, options) for name, ranks in product(MODELS, LAYOUTS))
    faults = [fault for name in MODELS for fault in faults_in_bf16(name, options)]
    detail = "; ".join(
        [f"at most {error:.1e} off the oracles; the bound is {TOLERANCE:.0e}", *faults]
    )
    return Outcome(FAILED if faults or error > TOLERANCE else PASSED, detail)
