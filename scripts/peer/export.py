"""Has transformers load an export of every family, then generate from a fine-tuned real model."""

import argparse
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from peer import hub, launch, pretrained, tokens, variants
from peer.float64 import float64_trainer
from peer.metrics import TOLERANCE, deviation
from peer.settings import DEFAULTS, NO_BALANCING, Settings, read

ORACLES = launch.ROOT / "tests" / "oracles" / "train"
FAMILIES = ORACLES.with_name("families")
PROMPT = "Everyone is permitted to copy and distribute"

SHORT_RUN: Settings = {
    "dataset.split": "80,20,0",
    "dataset.shuffle": False,
    "train.train_iters": 4,
    "train.global_batch_size": 4,
    "scheduler.lr_warmup_iters": 0,
    "validation.eval_interval": 0,
    "validation.eval_iters": 2,
}

# Overrides of the model in tests/tiny.yaml.
GPT2: Settings = {
    "normalization": "LayerNorm",
    "activation_func": "gelu",
    "gated_linear_unit": False,
    "position_embedding_type": "learned_absolute",
    "num_query_groups": 6,
    "kv_channels": 5,
    "add_bias_linear": True,
    "share_embeddings_and_output_weights": True,
}
YARN: Settings = {
    "position_embedding_type": "yarn",
    "yarn_rotary_scaling_factor": 4,
    "yarn_original_max_position_embeddings": 64,
    "max_position_embeddings": 256,
}
FOLDED: Settings = {"rotary_interleaved": True, "layernorm_zero_centered_gamma": True}
WINDOW: Settings = {"window_size": [3, 0]}
EXPERTS: Settings = {"num_moe_experts": 12, "moe_ffn_hidden_size": 18}
LATENT: Settings = {
    "multi_latent_attention": True,
    "qk_layernorm": True,
    "q_lora_rank": 13,
    "kv_lora_rank": 11,
    "qk_head_dim": 5,
    "qk_pos_emb_head_dim": 4,
    "v_head_dim": 7,
    "layernorm_epsilon": 0.05,
    "max_position_embeddings": 40 * 4096,
}
SIGMOID: Settings = EXPERTS | {"moe_router_score_function": "sigmoid"}
OLMO: Settings = {
    "pre_sublayer_norm": False,
    "post_sublayer_norm": True,
    "qk_layernorm": True,
    "qk_layernorm_whole_projection": True,
}
GEMMA: Settings = {"post_sublayer_norm": True, "scale_embeddings": True}
TWO_BASES: Settings = WINDOW | {"window_attn_skip_freq": 2, "window_rotary_base": 7}
LONG_ROPE: Settings = {
    "longrope_short_factor": [1, 1.5, 2, 3],
    "longrope_long_factor": [2, 4, 8, 16],
    "longrope_original_max_position_embeddings": 6,
}
GPT_OSS: Settings = EXPERTS | {
    "activation_func": "quick_gelu",
    "activation_func_clamp_value": 0.1,
    "glu_linear_offset": 1,
}
DELTA_NETS: Settings = {
    "experimental_attention_variant": "gated_delta_net",
    "linear_attention_freq": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 5,
    "linear_value_head_dim": 7,
    "attention_output_gate": True,
    "qk_layernorm": True,
}
GATED_SHARED: Settings = {"moe_shared_expert_intermediate_size": 7, "moe_shared_expert_gate": True}
MAMBA: Settings = {
    "num_layers": 4,
    "hybrid_layer_pattern": "M*M-",
    "mamba_num_heads": 6,
    "mamba_num_groups": 2,
    "mamba_head_dim": 5,
    "mamba_state_dim": 7,
    "gated_linear_unit": False,
    "position_embedding_type": "none",
}
SEEDED: dict[str, Settings] = {
    "plain GPT-2": GPT2,
    "GPT-2 without biases, positions or scale": GPT2
    | {"add_bias_linear": False, "position_embedding_type": "none", "softmax_scale": 1},
    "plain Llama": {},
    "biases, linear scaling": FOLDED | {"add_bias_linear": True, "seq_len_interpolation_factor": 3},
    "Llama-3 scaling": {"rope_scaling": True, "rope_scaling_factor": 8, "old_context_len": 8},
    "YaRN": YARN | {"yarn_mscale": 2, "yarn_correction_range_round_to_int": False},
    "YaRN with both mscales": YARN | {"yarn_mscale_all_dim": 0.5, "activation_func": "quick_gelu"},
    "a pattern": {"num_layers": 4, "hybrid_layer_pattern": "*-*-", "activation_func": "relu"},
    "heads that do not divide": {"num_attention_heads": 4, "activation_func": "squared_relu"},
    "a window": WINDOW,
    "a window in some layers": WINDOW | {"window_attn_skip_freq": 2},
    "a layer without RoPE": FOLDED | WINDOW | {"no_rope_freq": 2, "window_attn_skip_freq": [1, 0]},
    "biases, heads that do not divide": {"add_bias_linear": True, "num_attention_heads": 4},
    "experts with a window": WINDOW | EXPERTS | {"qk_layernorm": True},
    "q/k/v biases": FOLDED | {"add_qkv_bias": True, "num_attention_heads": 4},
    "q/k norms": FOLDED | {"qk_layernorm": True, "add_qkv_bias": True, "num_attention_heads": 4},
    "experts": EXPERTS | {"num_attention_heads": 4, "activation_func": "fast_gelu"},
    "a dense layer, a whole softmax": EXPERTS
    | {"qk_layernorm": True, "moe_layer_freq": [1, 0], "moe_router_pre_softmax": True},
    "latents alone": LATENT | {"q_lora_rank": None, "rope_type": "rope"},
    "latents, no shared expert or bias": LATENT | SIGMOID | {"moe_router_topk": 3},
    "a partial rotation": FOLDED | WINDOW | {"rotary_percent": 0.5},
    "LongRoPE": LONG_ROPE | {"hidden_size": 48},
    "LongRoPE with wide heads": LONG_ROPE | {"longrope_attention_factor": 1.5},
    "multipliers": {"residual_multiplier": 0.3, "logits_scaling": 2, "softmax_scale": 0.3},
    "norms after sublayers": FOLDED | OLMO,
    "norms after sublayers, two bases": OLMO | TWO_BASES | YARN,
    "caps, no window": GEMMA | {"attn_logit_softcapping": 0.7, "final_logit_softcapping": 1.5},
    "norms on both sides, two bases": GEMMA
    | TWO_BASES
    | {"qk_layernorm": True, "seq_len_interpolation_factor": 4},
    "a gated shared expert": EXPERTS | GATED_SHARED,
    "delta nets, q/k/v biases": DELTA_NETS | {"add_qkv_bias": True, "mtp_num_layers": 1},
    "delta nets, experts": DELTA_NETS | EXPERTS | GATED_SHARED,
    "delta nets, a dense layer": DELTA_NETS | EXPERTS | GATED_SHARED | {"moe_layer_freq": [0, 1]},
    "Mamba": MAMBA | {"layernorm_zero_centered_gamma": True},
    "Mamba, latent experts": MAMBA
    | SIGMOID
    | {"hybrid_layer_pattern": "M*EM/*E", "moe_latent_size": 9}
    | {"moe_shared_expert_intermediate_size": 7},
    "experts, whole q/k norms": EXPERTS
    | {"qk_layernorm": True, "qk_layernorm_whole_projection": True, "hidden_size": 48},
    "sigmoid scores, a partial rotation": SIGMOID | FOLDED | {"rotary_percent": 0.5},
    "sinks": GPT_OSS | WINDOW | YARN | {"softmax_type": "learnable", "add_bias_linear": True},
    "sinks of 0, no biases": GPT_OSS | {"softmax_type": "off-by-one"},
    "latents, a whole softmax": LATENT
    | EXPERTS
    | {"qk_head_dim": 6, "kv_lora_rank": 10}
    | {"moe_router_pre_softmax": True, "moe_router_num_groups": 3, "moe_router_group_topk": 2},
    "latents, groups": LATENT
    | SIGMOID
    | {
        "mscale_all_dim": 0.7,
        "layernorm_zero_centered_gamma": True,
        "moe_layer_freq": [0, 1],
        "moe_shared_expert_intermediate_size": 36,
        "moe_router_topk": 4,
        "moe_router_num_groups": 3,
        "moe_router_group_topk": 2,
        "moe_router_topk_scaling_factor": 2.5,
        "moe_router_enable_expert_bias": True,
        "moe_router_bias_update_rate": 0.03,
    },
}


def tiny_runs() -> Iterator[tuple[str, Settings]]:
    common = SHORT_RUN | {"dataset.data_path": ORACLES / "text.txt"}
    for path in sorted([*ORACLES.glob("*/config.yaml"), *FAMILIES.glob("*/config.yaml")]):
        model = {"checkpoint.pretrained_checkpoint": path.with_name("model")}
        yield f"imported {path.parent.name}", read(path) | common | model
    tiny = read(launch.ROOT / "tests" / "tiny.yaml") | common
    for name, keys in SEEDED.items():
        yield f"seeded, {name}", tiny | {f"model.{key}": value for key, value in keys.items()}


def compare(name: str, settings: Settings, ours: float) -> None:
    """Exits unless transformers gives the folder that `settings` names our validation loss."""
    with float64_trainer(DEFAULTS | settings) as peer:
        theirs = next(peer.evaluate("valid"))["valid_loss"]
        model_type = peer.model.config.model_type
    error = deviation([theirs], [ours])
    print(f"{name:63.63} {model_type:12} {ours:.7f} {theirs:.7f} {error:.1e}", flush=True)
    if error > TOLERANCE:
        raise SystemExit(f"{name}: more than {TOLERANCE:.0e} from transformers")


def export_and_load(name: str, settings: Settings, folder: Path) -> torch.nn.Module:
    """Trains on two ranks. Exits unless transformers finds every tensor, and our last loss."""
    saved, exported = folder / "saved", folder / "exported"
    ours = launch.ptrain(settings | launch.FSDP2 | {"checkpoint.save": saved}, "--ranks", 2)
    subprocess.run(
        [launch.PTRAIN, "export", saved, exported], check=True, stdout=subprocess.DEVNULL
    )
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        exported, output_loading_info=True
    )
    if any(report.values()):
        raise SystemExit(f"{name}: {report}")
    settings = settings | {"checkpoint.pretrained_checkpoint": exported}
    compare(name, settings, ours.curves["valid_loss"][-1])
    return model


def check_variant(name: str, scratch: Path) -> None:
    """Holds the import to transformers too, since an export could undo its mistake."""
    variants.make(name, scratch / "model")
    inputs = {
        "checkpoint.pretrained_checkpoint": scratch / "model",
        "dataset.data_path": ORACLES / "text.txt",
    }
    settings = read(ORACLES / "llama" / "config.yaml") | SHORT_RUN | NO_BALANCING | inputs
    settings |= {"model.seq_length": 16}
    ours = launch.ptrain(settings | {"validation.skip_train": True}).curves["valid_loss"][-1]
    compare(f"{name}, as imported", settings, ours)
    export_and_load(name, settings, scratch)


def fine_tune(name: str, scratch: Path) -> None:
    folder, data = hub.fetch(name), scratch / "tokens"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokens.write_indexed(data, tokenizer.encode(pretrained.TEXT.read_text(), verbose=False))
    inputs = {"checkpoint.pretrained_checkpoint": folder, "dataset.data_path": data}
    settings = pretrained.COMMON | SHORT_RUN | inputs | {"model.seq_length": 64}
    before = launch.ptrain(settings | {"validation.skip_train": True}).curves["valid_loss"][-1]
    print(f"{name + ', before training':76} {before:.7f}", flush=True)
    model = export_and_load(name, settings, scratch)

    carried = transformers.AutoTokenizer.from_pretrained(scratch / "exported")
    if carried.encode(PROMPT) != tokenizer.encode(PROMPT):
        raise SystemExit("the exported tokenizer is not the imported one")
    prompt = carried(PROMPT, return_tensors="pt")
    print(carried.decode(model.generate(**prompt, max_new_tokens=32, do_sample=False)[0]))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-export", description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="openai-community/gpt2", help="a hub name or a folder"
    )
    parser.add_argument("--only", choices=["tiny", "real"], help="tiny downloads nothing")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()

    print(f"{'Validation loss':63} {'model type':12} ptrain    float64   error")
    for name, settings in tiny_runs() if arguments.only != "real" else ():
        with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
            export_and_load(name, settings, Path(scratch))
    for name in variants.VARIANTS if arguments.only != "real" else ():
        with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
            check_variant(name, Path(scratch))
    if arguments.only != "tiny":
        with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
            fine_tune(arguments.model, Path(scratch))


if __name__ == "__main__":
    main()
