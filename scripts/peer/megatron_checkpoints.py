"""Writes the checkpoints of tests/oracles/megatron with Megatron Core, as megatron_mtp.py runs it.

A model with an optimizer trains for two updates of Adam first. Each is saved, and trains for two
updates more. Megatron then loads the checkpoint on a split mesh and saves it again. With a folder
as its argument, this instead writes a model of 50M parameters there, for bench-megatron.
"""

import argparse
import copy
import functools
import json
import shutil
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import yaml

from .megatron_mtp import ORACLES, stub_cuda

LENGTH, BATCH, SAVED_UPDATES, RATE, EPSILON = 8, 4, 2, 0.02, 1e-4
STATES = ("exp_avg", "exp_avg_sq")
COMMON: dict[str, Any] = {
    "num_layers": 2,
    "hidden_size": 8,
    "ffn_hidden_size": 12,
    "num_attention_heads": 4,
}
COMMON |= {"hidden_dropout": 0.0, "attention_dropout": 0.0, "vocab_size": 256}
GATED: dict[str, Any] = {
    "normalization": "RMSNorm",
    "activation_func": "silu",
    "gated_linear_unit": True,
}
GATED |= {
    "position_embedding_type": "rope",
    "add_bias_linear": False,
    "share_embeddings_and_output_weights": False,
}
EXPERTS: dict[str, Any] = {"num_moe_experts": 2, "moe_router_topk": 2, "moe_ffn_hidden_size": 6}
EXPERTS |= {"moe_aux_loss_coeff": 0.0}
LATENT: dict[str, Any] = {
    "multi_latent_attention": True,
    "q_lora_rank": 6,
    "kv_lora_rank": 4,
    "qk_head_dim": 2,
}
LATENT |= {
    "qk_pos_emb_head_dim": 4,
    "v_head_dim": 6,
    "kv_channels": 6,
    "qk_layernorm": True,
    "rope_type": "rope",
}


@dataclass
class Case:
    model: dict[str, Any]
    mesh: dict[str, int] = field(default_factory=dict)
    has_optimizer: bool = False
    is_singleton: bool = False
    is_strided: bool = False
    dtype: torch.dtype = torch.float32


TP, PP, EP = (
    "tensor_model_parallel_size",
    "pipeline_model_parallel_size",
    "expert_model_parallel_size",
)
GPT = {
    "num_query_groups": 2,
    "position_embedding_type": "learned_absolute",
    "share_embeddings_and_output_weights": True,
}
SHARED = {
    "moe_layer_freq": [0, 1],
    "moe_shared_expert_intermediate_size": 4,
    "moe_shared_expert_gate": True,
}
DELTA: dict[str, Any] = {
    "experimental_attention_variant": "gated_delta_net",
    "linear_attention_freq": [1, 0],
}
DELTA |= {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 3,
    "linear_value_head_dim": 2,
}
DELTA |= {"linear_conv_kernel_dim": 4, "attention_output_gate": True, "num_query_groups": 2}
CASES = {
    "hybrid": Case(COMMON | GATED | DELTA, {TP: 2}),
    "gpt": Case(COMMON | GPT, {TP: 2, PP: 2}, has_optimizer=True),
    "latent": Case(
        COMMON | GATED | EXPERTS | LATENT | SHARED,
        {TP: 2, EP: 2, "expert_tensor_parallel_size": 1},
        has_optimizer=True,
    ),
    "singleton": Case(
        COMMON
        | GATED
        | EXPERTS
        | {"num_layers": 1, "num_query_groups": 2, "add_qkv_bias": True, "qk_layernorm": True},
        {EP: 2},
        is_singleton=True,
        dtype=torch.bfloat16,
    ),
    "predicting": Case(
        COMMON | GATED | {"num_layers": 1, "mtp_num_layers": 1, "softmax_type": "learnable"}
    ),
    "smallest": Case(
        COMMON | GPT | GATED | {"num_layers": 1, "share_embeddings_and_output_weights": True},
        is_strided=True,
    ),
}
LARGE = (
    COMMON
    | GATED
    | {"hidden_size": 1024, "ffn_hidden_size": 4096, "num_attention_heads": 8, "vocab_size": 8192}
)


def delta_net_spec(attention: Any) -> Any:
    """Megatron's own spec of this layer needs Transformer Engine."""
    from megatron.core.ssm.gated_delta_net import GatedDeltaNet, GatedDeltaNetSubmodules
    from megatron.core.transformer.spec_utils import ModuleSpec
    from megatron.core.transformer.torch_norm import WrappedTorchNorm

    layer = copy.deepcopy(attention)
    linears = layer.submodules.self_attention.submodules
    parts = GatedDeltaNetSubmodules(linears.linear_qkv, WrappedTorchNorm, linears.linear_proj)
    layer.submodules.self_attention = ModuleSpec(GatedDeltaNet, submodules=parts)
    layer.submodules.sharded_state_dict_keys_map["input_layernorm."] = (
        "self_attention.in_proj.layer_norm_"
    )
    return layer


def build(case: Case, mesh: dict[str, int]) -> Any:
    from megatron.core import parallel_state
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.transformer import MLATransformerConfig, TransformerConfig

    keys: dict[str, Any] = (
        case.model | mesh | {"use_cpu_initialization": True, "pipeline_dtype": torch.float32}
    )
    outer = {
        key: keys.pop(key)
        for key in ("vocab_size", "position_embedding_type", "share_embeddings_and_output_weights")
    }
    keys["activation_func"] = getattr(torch.nn.functional, keys.get("activation_func", "gelu"))
    config = (MLATransformerConfig if "kv_lora_rank" in keys else TransformerConfig)(**keys)
    config.deterministic_mode = True  # Delta nets then run in plain PyTorch.
    with mock.patch.object(config, "experimental_attention_variant", None):
        block = gpt_layer_specs.get_gpt_decoder_block_spec(
            config, False, normalization=config.normalization
        )
    if config.experimental_attention_variant:
        block.layer_specs[0] = delta_net_spec(block.layer_specs[0])
    return GPTModel(
        config,
        block,
        max_sequence_length=LENGTH,
        pre_process=parallel_state.is_pipeline_first_stage(),
        post_process=parallel_state.is_pipeline_last_stage(),
        mtp_block_spec=gpt_layer_specs.get_gpt_mtp_block_spec(config, block, False)
        if config.mtp_num_layers
        else None,
        **outer,
    )


def use_mesh(mesh: dict[str, int]) -> None:
    from megatron.core import parallel_state

    parallel_state.destroy_model_parallel()
    parallel_state.initialize_model_parallel(**mesh, create_gloo_process_groups=False)


def sharded(case: Case, models: dict[str, Any]) -> dict[str, Any]:
    """Each of the optimizer's states is held by a model, to be sharded as the weights are."""
    from megatron.core import parallel_state
    from megatron.core.dist_checkpointing.utils import add_prefix_for_sharding

    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    state = {}
    for name, model in models.items():
        tensors = model.sharded_state_dict(
            metadata={"singleton_local_shards": case.is_singleton, "dp_cp_group": group}
        )
        state[name] = {key: value for key, value in tensors.items() if "_extra_state" not in key}
        if name != "model":
            add_prefix_for_sharding(state[name], f"optimizer.state.{name}.")
    return state


def save(state: dict[str, Any], folder: Path) -> None:
    from megatron.core import dist_checkpointing

    folder.mkdir(parents=True, exist_ok=True)
    torch.distributed.barrier()
    dist_checkpointing.save(state, str(folder))


def update(model: Any, optimizer: Any, number: int) -> float:
    from megatron.core.transformer.multi_token_prediction import MTPLossAutoScaler

    text = torch.tensor(list((ORACLES / "train/text.txt").read_bytes()))
    future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    MTPLossAutoScaler.set_loss_scale(torch.tensor(1 / BATCH))
    optimizer.zero_grad()
    total = 0.0
    for sample in range(number * BATCH, (number + 1) * BATCH):
        tokens = text[sample * LENGTH :][None, : LENGTH + 1]
        loss = (
            model(tokens[:, :-1], torch.arange(LENGTH)[None], future, labels=tokens[:, 1:]).mean()
            / BATCH
        )
        loss.backward()
        total += loss.item()
    optimizer.step()
    return total


def train(case: Case, folder: Path) -> list[float]:
    """Saves on one rank's mesh. Returns the losses that a run from that checkpoint must have."""
    use_mesh({})
    torch.manual_seed(1)
    models = {name: build(case, {}) for name in ("model", *STATES * case.has_optimizer)}
    weights = list(models["model"].parameters())
    for weight in weights:
        weight.data.normal_(float(weight.dim() == 1), 0.3).copy_(weight.data.to(case.dtype))
    optimizer = torch.optim.Adam(weights, lr=RATE, eps=EPSILON)
    first = SAVED_UPDATES * case.has_optimizer
    for number in range(first):
        update(models["model"], optimizer, number)
    for name in STATES * case.has_optimizer:
        for holder, weight in zip(models[name].parameters(), weights, strict=True):
            holder.data.copy_(optimizer.state[weight][name])
    save(sharded(case, models), folder)
    return [update(models["model"], optimizer, number) for number in (first, first + 1)]


def save_strided(value: Any, *arguments: Any, plain: Any = torch.save, **options: Any) -> None:
    """PyTorch may save a view, with the storage that it lies in."""
    if isinstance(value, torch.Tensor) and value.dim() > 1:
        value = torch.cat([value.mT * 0, value.mT], -1).contiguous()[..., value.shape[-2] :].mT
    plain(value, *arguments, **options)


def common_state() -> dict[str, Any]:
    samples = SAVED_UPDATES * BATCH
    scheduler = {"max_lr": RATE, "min_lr": 0.0, "lr_decay_style": "constant", "num_steps": samples}
    return {
        "iteration": SAVED_UPDATES,
        "args": argparse.Namespace(
            consumed_train_samples=samples, norm_epsilon=1e-5, params_dtype=torch.float32
        ),
        "opt_param_scheduler": scheduler | {"lr_warmup_steps": 0, "lr_decay_steps": 2 * samples},
        "optimizer": {"optimizer": {"param_groups": [{"step": SAVED_UPDATES}]}},
    }


def reshard(case: Case, source: Path | None, folder: Path) -> None:
    from megatron.core import dist_checkpointing

    use_mesh(case.mesh)
    models = {name: build(case, case.mesh) for name in ("model", *STATES * case.has_optimizer)}
    for name, state in (
        dist_checkpointing.load(sharded(case, models), str(source)).items() if source else ()
    ):
        models[name].load_state_dict(state, strict=False)
    state = sharded(case, {name: model.to(case.dtype) for name, model in models.items()})
    with mock.patch("torch.save", save_strided if case.is_strided else torch.save):
        save(state | common_state(), folder / f"iter_{SAVED_UPDATES:07}")


def describe(case: Case, folder: Path, losses: list[float]) -> None:
    settings = {
        "model": case.model | {"seq_length": LENGTH},
        "train": {
            "train_iters": SAVED_UPDATES * case.has_optimizer + 2,
            "global_batch_size": BATCH,
            "micro_batch_size": 1,
        },
        "optimizer": {"lr": RATE, "adam_eps": EPSILON, "weight_decay": 0.0, "clip_grad": 0.0},
        "scheduler": {"lr_decay_style": "constant"},
        "dataset": {"mock": True, "split": "100,0,0", "shuffle": False},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    (folder / "expected.json").write_text(json.dumps({"loss": losses}) + "\n")
    (folder / "latest_checkpointed_iteration.txt").write_text(str(SAVED_UPDATES))
    if (
        case.is_strided
    ):  # Megatron-Bridge keeps its counters as tensors, and this run had a larger batch.
        counters = {"step": torch.tensor(SAVED_UPDATES), "consumed_train_samples": torch.tensor(24)}
        torch.save(counters, folder / f"iter_{SAVED_UPDATES:07}/train_state.pt")


def work(rank: int, ranks: int, case: Case, folder: Path, scratch: Path) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{scratch}/store", rank=rank, world_size=ranks
    )
    # Megatron makes dozens of groups, and the threads of each would spin.
    group_of = functools.cache(torch.distributed.new_group)
    mock.patch("torch.distributed.new_group", lambda ranks, **_: group_of(tuple(ranks))).start()
    trains = folder.is_relative_to(ORACLES)
    losses = train(case, scratch / "whole") if trains else []
    reshard(case, scratch / "whole" if trains else None, folder)
    if rank == 0:
        describe(case, folder, losses)


def write(case: Case, folder: Path) -> None:
    ranks = max(case.mesh.get(TP, 1), case.mesh.get(EP, 1)) * case.mesh.get(PP, 1)
    shutil.rmtree(folder, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.start_processes(
            work, (ranks, case, folder, Path(scratch)), ranks, start_method="fork"
        )


def l2norm(x: torch.Tensor) -> torch.Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1e-6)


def stub_more() -> None:
    import megatron.core.models.gpt  # noqa: F401  # Before the forks, so that it is imported once.
    from megatron.core.transformer.dot_product_attention import DotProductAttention

    mock.patch("torch.cuda.synchronize").start()
    mock.patch("torch.Tensor.cuda", lambda tensor, *_, **__: tensor).start()
    mock.patch("megatron.core.transformer.multi_latent_attention.TELinear", mock.Mock).start()
    mock.patch("megatron.core.transformer.moe.moe_utils.te_general_gemm", None, create=True).start()
    mock.patch("megatron.core.ssm.gated_delta_net.HAVE_FLA", True).start()
    mock.patch("megatron.core.ssm.gated_delta_net.l2norm", l2norm, create=True).start()
    plain = DotProductAttention.__init__

    def without_widths(
        self: Any, *arguments: Any, k_channels: int = 0, v_channels: int = 0, **options: Any
    ) -> None:
        """Only Transformer Engine takes latent attention's widths. Here both are kv_channels."""
        plain(self, *arguments, **options)

    mock.patch.object(DotProductAttention, "__init__", without_widths).start()


def main() -> None:
    stub_cuda()
    stub_more()
    if sys.argv[1:]:
        write(Case(LARGE, {TP: 2}, has_optimizer=True), Path(sys.argv[1], "fp32"))
        write(Case(LARGE, {TP: 2}, dtype=torch.bfloat16), Path(sys.argv[1], "bf16"))
    else:
        for name, case in CASES.items():
            write(case, ORACLES / "megatron" / name)


if __name__ == "__main__":
    main()
