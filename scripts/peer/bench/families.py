"""Races a small model with each newer kind of layer against transformers, both in bf16."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from peer import launch
from peer.bench.cases import Case, llama, prepare
from peer.bench.race import BF16, Race
from peer.settings import NO_BALANCING

DENSE = llama(256, 704, 4, 4) | {"num_key_value_heads": 2, "head_dim": 64, "pad_token_id": None}
WINDOWED = DENSE | {"sliding_window": 64, "query_pre_attn_scalar": 64}
SPARSE = DENSE | {"num_experts_per_tok": 4, "moe_intermediate_size": 128}
LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 32, "long_factor": [4.0] * 32}
LATENT = {"q_lora_rank": None, "kv_lora_rank": 64, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32}

MODELS: dict[str, dict[str, Any]] = {
    "gemma2": WINDOWED,
    "gemma3_text": WINDOWED | {"sliding_window_pattern": 2},
    "olmo3": WINDOWED,
    "phi3": DENSE | {"rope_scaling": LONG_ROPE, "original_max_position_embeddings": 64},
    "granite": DENSE
    | {"attention_multiplier": 0.125, "residual_multiplier": 0.25, "logits_scaling": 4.0},
    "gpt_oss": WINDOWED | {"num_local_experts": 32, "intermediate_size": 128},
    "qwen2_moe": SPARSE | {"num_experts": 32, "shared_expert_intermediate_size": 512},
    "olmoe": SPARSE | {"num_experts": 32, "intermediate_size": 128},
    "glm4_moe": SPARSE | {"n_routed_experts": 32, "num_nextn_predict_layers": 0},
    "deepseek_v2": SPARSE
    | LATENT
    | {"n_routed_experts": 32, "num_key_value_heads": 4, "v_head_dim": 64},
    "qwen3_5_text": DENSE
    | {"linear_num_key_heads": 4, "linear_num_value_heads": 8}
    | {"linear_key_head_dim": 64, "linear_value_head_dim": 64},
    "nemotron_h": DENSE
    | {"hybrid_override_pattern": "M-M-M*-M-", "intermediate_size": 1024, "n_groups": 2}
    | {"mamba_num_heads": 8, "mamba_head_dim": 64, "ssm_state_size": 64, "chunk_size": 64},
}

OURS, WEIGHTS, AUTOCAST = "ptrain in bf16", "PyTorch, bf16 weights", "PyTorch, bf16 autocast"


def race(model_type: str, threads: int, repeats: int) -> None:
    model = MODELS[model_type] | {"model_type": model_type}
    case = Case(model, batch=8, length=256, updates=6)
    print(f"\n{model_type}: {case.updates} updates of {case.batch} x {case.length} tokens")
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        settings = prepare(case, Path(scratch)) | NO_BALANCING
        flags = ("--threads", threads)
        entrants: dict[str, Callable[[], launch.Run]] = {
            OURS: partial(launch.ptrain, settings | BF16, *flags),
            WEIGHTS: partial(launch.pytorch, settings, *flags, "--bf16", "weights"),
            AUTOCAST: partial(launch.pytorch, settings, *flags, "--bf16", "autocast"),
        }
        result = Race(settings, entrants, repeats, OURS)
        result.print_ratio(OURS, result.fastest(WEIGHTS, AUTOCAST))


RACES = {model_type: partial(race, model_type) for model_type in MODELS}
