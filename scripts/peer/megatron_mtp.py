"""Trains a tiny model with multi-token prediction in Megatron Core, and writes its curves.

It needs `pip install --no-deps megatron-core==0.16.1` beside PyTorch, and no GPU. The model is that
of tests/tiny.yaml, with the changes in tests/train/prediction.c. Both sides compute the initial
weights from the tensors' names, so no weights are stored.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch

ORACLES = Path(__file__).resolve().parents[2] / "tests/oracles"
HEADS, GROUPS, HEAD, LENGTH, BATCH, DEPTHS, UPDATES, RATE = 6, 2, 8, 11, 4, 2, 4, 0.1
SPACE = 32


def stub_cuda() -> None:
    """Megatron asks CUDA for its device and its random state, and compiles its activations."""
    for name, stub in {
        "torch.cuda.current_device": lambda: "cpu",
        "torch.jit.script": lambda function: function,
        "torch.compile": lambda function: function,
    }.items():
        mock.patch(name, stub, create=True).start()
    tracker = mock.Mock(fork=lambda *_: contextlib.nullcontext())
    mock.patch("megatron.core.tensor_parallel.get_cuda_rng_tracker", lambda: tracker).start()


def build(tied: bool) -> Any:
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.transformer import TransformerConfig

    config = TransformerConfig(
        num_layers=2,
        hidden_size=30,
        ffn_hidden_size=43,
        num_attention_heads=HEADS,
        num_query_groups=GROUPS,
        kv_channels=HEAD,
        normalization="RMSNorm",
        activation_func=torch.nn.functional.silu,
        gated_linear_unit=True,
        add_bias_linear=False,
        hidden_dropout=0,
        attention_dropout=0,
        mtp_num_layers=DEPTHS,
        mtp_loss_scaling_factor=0.3,
        use_cpu_initialization=True,
    )
    layer = gpt_layer_specs.get_gpt_layer_local_spec(normalization="RMSNorm")
    return GPTModel(
        config,
        layer,
        vocab_size=259,
        max_sequence_length=LENGTH,
        position_embedding_type="rope",
        share_embeddings_and_output_weights=tied,
        mtp_block_spec=gpt_layer_specs.get_gpt_mtp_block_spec(config, layer, False),
    )


def our_name(name: str) -> str:
    return name.replace("transformer_layer", "mtp_model_layer")


def initial(name: str, shape: torch.Size) -> torch.Tensor:
    """A linear congruential stream from the name's hash, within 0.3 of 0, or of 1 for a gain."""
    state, values = 0, []
    for byte in name.encode():
        state = (state * 31 + byte) % 2**32
    for _ in range(shape.numel()):
        state = (state * 1664525 + 1013904223) % 2**32
        values.append((len(shape) == 1) + 0.6 * (state / 2**32 - 0.5))
    tensor = torch.tensor(values).reshape(shape)
    if "linear_qkv" not in name:
        return tensor
    # Megatron keeps each group's queries, key and value together.
    parts = tensor.split([HEADS * HEAD, GROUPS * HEAD, GROUPS * HEAD])
    return torch.cat([part.reshape(GROUPS, -1) for part in parts], 1).reshape(shape)


def train(tied: bool, masks_spaces: bool) -> dict[str, Any]:
    from megatron.core.transformer import multi_token_prediction as mtp

    model = build(tied)
    for name, weight in model.named_parameters():
        weight.data.copy_(initial(our_name(name), weight.shape))
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    mtp.MTPLossAutoScaler.set_loss_scale(torch.tensor(1 / BATCH))
    text = torch.tensor(list((ORACLES / "train/text.txt").read_bytes()))
    future = torch.ones(1, 1, LENGTH, LENGTH, dtype=torch.bool).triu(1)
    found: dict[str, Any] = {"loss": [], "mtp_loss": [], "grad_norm": []}
    for update in range(UPDATES):
        optimizer.zero_grad()
        mtp.MTPLossLoggingHelper.tracker.clear()
        losses = []
        for sample in range(update * BATCH, (update + 1) * BATCH):
            tokens = text[sample * LENGTH :][None, : LENGTH + 1]
            inputs, labels = tokens[:, :-1], tokens[:, 1:]
            mask = ((inputs != SPACE) | (not masks_spaces)).float()
            each = model(inputs, torch.arange(LENGTH)[None], future, labels=labels, loss_mask=mask)
            ((each * mask).sum() / mask.sum() / BATCH).backward()
            losses.append(each[mask > 0].detach())
        norms = {our_name(n): p.grad.norm().item() for n, p in model.named_parameters()}
        found.setdefault("first_grad_norms", norms)
        found["loss"].append(torch.cat(losses).mean().item())
        found["mtp_loss"].append((mtp.MTPLossLoggingHelper.tracker["values"] / BATCH).tolist())
        found["grad_norm"].append(torch.tensor(list(norms.values())).norm().item())
        optimizer.step()
    return found


def main() -> None:
    stub_cuda()
    from megatron.core import __version__, parallel_state

    with tempfile.TemporaryDirectory() as folder:
        torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=0, world_size=1)
        parallel_state.initialize_model_parallel()
        curves = {
            "made_with": f"megatron-core {__version__}, fp32",
            "untied": train(tied=False, masks_spaces=False),
            "tied_and_masked": train(tied=True, masks_spaces=True),
        }
    json.dump(curves, sys.stdout, indent=1)
    print()


if __name__ == "__main__":
    main()
