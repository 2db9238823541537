"""A transformers model's parameters, joined and turned into the tensors of ptrain's table."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

# The dimension that tensor ranks share out, of experts x outputs x inputs.
UNCUT, ROWS, COLUMNS = None, 1, 2

WORDS, OUTPUT, QKV = "embedding.word_embeddings", "output_layer", "self_attention.linear_qkv"

# Ours, its cut, and theirs. Parts are joined in the order in which transformers declares them.
MODULES: list[tuple[str, int | None, str]] = [
    (WORDS, ROWS, "wte|embed_tokens|embeddings"),
    ("embedding.position_embeddings", UNCUT, "wpe"),
    ("decoder.final_layernorm", UNCUT, "ln_f|norm|norm_f"),
    (OUTPUT, ROWS, "lm_head"),
    ("input_layernorm", UNCUT, "ln_1|input_layernorm"),
    (QKV, ROWS, "attn.c_attn|self_attn.([qkv]|qkv)_proj"),
    ("self_attention.q_layernorm", UNCUT, "self_attn.(q_norm|q_a_layernorm)"),
    ("self_attention.k_layernorm", UNCUT, "self_attn.k_norm"),
    ("self_attention.linear_q_down_proj", UNCUT, "self_attn.q_a_proj"),
    ("self_attention.linear_q_up_proj", ROWS, "self_attn.q_b_proj"),
    ("self_attention.linear_kv_down_proj", UNCUT, "self_attn.kv_a_proj_with_mqa"),
    ("self_attention.kv_layernorm", UNCUT, "self_attn.kv_a_layernorm"),
    ("self_attention.linear_kv_up_proj", ROWS, "self_attn.kv_b_proj"),
    ("self_attention.linear_proj", COLUMNS, "attn.c_proj|self_attn.o_proj"),
    ("self_attention.core_attention", COLUMNS, "self_attn.sinks"),
    ("pre_mlp_layernorm", UNCUT, "ln_2|post_attention_layernorm|pre_feedforward_layernorm"),
    ("mlp.post_layernorm", UNCUT, "post_feedforward_layernorm"),
    ("mlp.linear_fc1", ROWS, "mlp.(c_fc|gate_proj|up_proj|gate_up_proj)"),
    ("mlp.linear_fc2", COLUMNS, "mlp.(c_proj|down_proj)"),
    ("mlp.router", UNCUT, "mlp.(gate|router)"),
    ("mlp.experts.linear_fc1", ROWS, "mlp.experts.(gate_)?up_proj"),
    ("mlp.experts.linear_fc2", COLUMNS, "mlp.experts.down_proj"),
    ("mlp.shared_experts.linear_fc1", ROWS, "mlp.shared_experts?.(gate|up)_proj"),
    ("mlp.shared_experts.linear_fc2", COLUMNS, "mlp.shared_experts?.down_proj"),
    ("mlp.shared_experts.gate", UNCUT, "mlp.shared_expert_gate"),
    ("mlp.fc1_latent_proj", UNCUT, "mlp.fc1_latent_proj"),
    ("mlp.fc2_latent_proj", UNCUT, "mlp.fc2_latent_proj"),
    ("self_attention.in_proj", ROWS, r"linear_attn.in_proj_\w+"),
    ("self_attention.conv1d", ROWS, "linear_attn.conv1d"),
    ("self_attention.dt", COLUMNS, "linear_attn.dt"),
    ("self_attention.A_log", COLUMNS, "linear_attn.A_log"),
    ("self_attention.out_norm", UNCUT, "linear_attn.norm"),
    ("self_attention.out_proj", COLUMNS, "linear_attn.out_proj"),
    ("mixer.in_proj", ROWS, "mixer.in_proj"),
    ("mixer.conv1d", ROWS, "mixer.conv1d"),
    ("mixer.dt", COLUMNS, "mixer.dt"),
    ("mixer.A_log", COLUMNS, "mixer.A_log"),
    ("mixer.D", COLUMNS, "mixer.D"),
    ("mixer.norm", COLUMNS, "mixer.norm"),
    ("mixer.out_proj", COLUMNS, "mixer.out_proj"),
]
LATENT_MODULES = [("self_attention.linear_q_proj", ROWS, "self_attn.q_proj"), *MODULES]
# Where a norm follows the MLP, post_attention_layernorm follows attention.
POST_NORM = ("self_attention.post_layernorm", UNCUT, "post_attention_layernorm")

# The parameters that hold several segments of equal size.
FUSED = {"attn.c_attn": 3, "mlp.gate_up_proj": 2, "mlp.experts.gate_up_proj": 2}

NAME = re.compile(r"(?:\w+\.(?:(?:h|layers)\.(\d+)\.)?(?=\w+\.))?(.+?)(?:[._](weight|bias))?")


@dataclass
class Tensor:
    name: str
    module: str
    cut: int | None
    transposed: bool  # GPT-2 stores a linear layer as inputs by outputs.
    segments_per_parameter: int | None  # None for a layout that `segments` cannot divide.
    parameters: list[torch.nn.Parameter] = field(default_factory=list)

    @property
    def is_vector(self) -> bool:
        return bool(self.parameters[0].ndim == 1) or self.name.endswith(".bias")

    @property
    def is_of_experts(self) -> bool:
        return bool(self.parameters[0].ndim == 3)

    @property
    def is_of_vocabulary(self) -> bool:
        return self.module in (WORDS, OUTPUT)

    def segments(self, pick: Callable[[torch.nn.Parameter], torch.Tensor]) -> list[torch.Tensor]:
        """Views of q, k and v, or of gate and up, each as experts x outputs x inputs."""
        if self.segments_per_parameter is None:
            raise SystemExit(f"the peer cannot divide {self.name} into its segments")
        views = []
        for stored in map(pick, self.parameters):
            if self.is_vector:
                stack = stored[None, :, None]
            elif self.is_of_experts:
                stack = stored
            else:
                stack = (stored.T if self.transposed else stored)[None]
            views += stack.chunk(self.segments_per_parameter, ROWS)
        return views

    def elements(self) -> torch.Tensor:
        """A copy of the weights, in the order of ptrain's flat elements."""
        return torch.cat(self.segments(torch.Tensor.detach), ROWS).flatten()


def as_in_a_decoder(name: str, layer_type: str) -> str:
    """Nemotron-H calls every sublayer a mixer, and its norm just that."""
    module = {"full_attention": "self_attn", "linear_attention": "mixer"}.get(layer_type, "mlp")
    if name == "norm":
        return "post_attention_layernorm" if module == "mlp" else "input_layernorm"
    return name.replace("mixer", module)


def tensors_of(model: torch.nn.Module) -> list[Tensor]:
    modules = LATENT_MODULES if hasattr(model.config, "kv_lora_rank") else MODULES
    if any("post_feedforward" in name for name, _ in model.named_parameters()):
        modules = [POST_NORM, *modules]
    table: dict[str, Tensor] = {}
    for their_name, parameter in model.named_parameters():
        parsed = NAME.fullmatch(their_name)
        assert parsed
        layer, theirs, role = parsed.groups()
        if layer and model.config.model_type == "nemotron_h":
            theirs = as_in_a_decoder(theirs, model.config.layer_types[int(layer)])
        rows = [row for row in modules if re.fullmatch(row[2], theirs)]
        if not rows:
            raise SystemExit(f"ptrain has no tensor for {their_name}")
        module, cut, _ = rows[0]
        name = f"{f'decoder.layers.{layer}.' if layer else ''}{module}.{role or 'weight'}"
        is_interleaved = model.config.model_type == "gpt_oss" and "experts" in theirs
        is_gated = theirs == "self_attn.q_proj" and hasattr(model.config, "linear_key_head_dim")
        is_uneven = is_gated or re.search("qkv|in_proj|conv1d", theirs)
        n_segments = None if is_interleaved or is_uneven else FUSED.get(theirs, 1)
        tensor = Tensor(name, module, cut, ".c_" in theirs, n_segments)
        table.setdefault(name, tensor).parameters.append(parameter)
    return list(table.values())
