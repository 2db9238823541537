"""Variants of the families that no oracle covers, whose folders transformers itself makes."""

import json
from pathlib import Path
from typing import Any

import transformers

from peer import weights

TINY: dict[str, Any] = {
    "vocab_size": 259,
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 258,
    "bos_token_id": 256,
    "eos_token_id": 257,
}
WINDOW = {"sliding_window": 5, "head_dim": 16}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONG = {"short_factor": [1.0, 1.5], "long_factor": [2.0, 9.0]}
GROUPS = {"n_routed_experts": 12, "num_experts_per_tok": 3, "n_group": 4, "topk_group": 2}
LATENT = {
    "num_key_value_heads": 4,
    "q_lora_rank": 12,
    "kv_lora_rank": 10,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 4,
    "v_head_dim": 8,
    "moe_intermediate_size": 8,
    "first_k_dense_replace": 1,
}
GEMMA3 = WINDOW | {
    "sliding_window_pattern": 2,
    "rope_theta": 300.0,
    "rope_local_base_freq": 20.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
VISION = {
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}

DELTA_NETS = {
    "head_dim": 16,
    "full_attention_interval": 3,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 10,
    "linear_conv_kernel_dim": 3,
}
QWEN_EXPERTS = {
    "num_experts": 12,
    "moe_intermediate_size": 8,
    "shared_expert_intermediate_size": 12,
}
MAMBA = {"mamba_num_heads": 6, "mamba_head_dim": 4, "ssm_state_size": 5, "head_dim": 16}

# Most have the spellings of transformers 4, as the releases do.
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "Gemma 2, biases, no caps": (
        "gemma2",
        WINDOW
        | {"attention_bias": True, "attn_logit_softcapping": None, "final_logit_softcapping": None},
    ),
    "Gemma 3, a cap, untied": (
        "gemma3_text",
        GEMMA3 | {"final_logit_softcapping": 2.0, "tie_word_embeddings": False},
    ),
    "Gemma 3, multimodal": ("gemma3", GEMMA3),
    "gpt-oss, square experts, default YaRN": (
        "gpt_oss",
        WINDOW | {"intermediate_size": 32, "num_local_experts": 6, "swiglu_limit": 0.5},
    ),
    "gpt-oss, plain RoPE, no biases": (
        "gpt_oss",
        WINDOW
        | {"num_local_experts": 5, "attention_bias": False, "rope_scaling": {"type": "default"}},
    ),
    "Qwen2-MoE, a window, dense layers": (
        "qwen2_moe",
        WINDOW
        | {"use_sliding_window": True, "max_window_layers": 2, "decoder_sparse_step": 2}
        | {"num_experts": 6, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 12}
        | {"norm_topk_prob": True, "qkv_bias": False},
    ),
    "GLM, groups, YaRN": (
        "glm4_moe",
        GROUPS
        | {"moe_intermediate_size": 8, "head_dim": 16, "rope_scaling": YARN, "n_shared_experts": 2},
    ),
    "OLMoE, clipped": (
        "olmoe",
        {"num_experts": 9, "clip_qkv": 0.7, "attention_bias": True, "norm_topk_prob": True},
    ),
    "OLMo 2, biases, tied": ("olmo2", {"attention_bias": True, "tie_word_embeddings": True}),
    "OLMo 3, YaRN": (
        "olmo3",
        WINDOW | {"num_hidden_layers": 4, "rope_scaling": YARN | {"attention_factor": 1.2}},
    ),
    "Phi-3, partial, long factors": (
        "phi3",
        {"partial_rotary_factor": 0.5, "original_max_position_embeddings": 8, "sliding_window": 5}
        | {"rope_scaling": LONG | {"type": "longrope"}},
    ),
    "Phi-3, short factors": (
        "phi3",
        {"partial_rotary_factor": 0.5, "original_max_position_embeddings": 32}
        | {"rope_scaling": LONG | {"type": "su"}, "embd_pdrop": 0.5},
    ),
    "Granite, biases": (
        "granite",
        {"attention_bias": True, "mlp_bias": True, "residual_multiplier": 0.2},
    ),
    "DeepSeek-V2, groups, YaRN": (
        "deepseek_v2",
        LATENT
        | GROUPS
        | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 4.0}
        | {"rope_scaling": YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}},
    ),
    "DeepSeek-V3, groups that Megatron scores otherwise": ("deepseek_v3", LATENT | GROUPS),
    "Qwen3-Next, biases, a dense layer": (
        "qwen3_next",
        DELTA_NETS
        | QWEN_EXPERTS
        | {"attention_bias": True, "mlp_only_layers": [1], "norm_topk_prob": False},
    ),
    "Qwen3.5, tied, YaRN": (
        "qwen3_5_text",
        DELTA_NETS | {"tie_word_embeddings": True, "rope_scaling": YARN},
    ),
    "Nemotron-H, biases, one group": (
        "nemotron_h",
        MAMBA
        | {"hybrid_override_pattern": "M*-", "mlp_bias": True, "n_groups": 1, "conv_kernel": 2},
    ),
    "Nemotron-H, latent experts in groups": (
        "nemotron_h",
        MAMBA
        | GROUPS
        | {"hybrid_override_pattern": "ME*", "n_groups": 3, "moe_latent_size": 12}
        | {"moe_intermediate_size": 8, "moe_shared_expert_intermediate_size": 12}
        | {"routed_scaling_factor": 2.5},
    ),
}


def make(name: str, folder: Path) -> None:
    model_type, fields = VARIANTS[name]
    config = TINY | fields
    if model_type == "gemma3":
        config = {"text_config": config, "vision_config": VISION}
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"model_type": model_type}))
    transformers.logging.set_verbosity_error()
    weights.draw(folder, weights.ONE_FILE)
