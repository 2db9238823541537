"""PyTorch's optimizer for ptrain's settings."""

import torch

from peer.settings import Settings


def make_optimizer(model: torch.nn.Module, settings: Settings) -> torch.optim.Optimizer:
    """The first group decays. Megatron exempts the second: biases and norm gains."""
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1]},
        {"params": [p for p in model.parameters() if p.ndim == 1]},
    ]
    if settings["optimizer.optimizer"] == "sgd":
        return torch.optim.SGD(groups, momentum=settings["optimizer.sgd_momentum"])
    return torch.optim.Adam(
        groups,
        betas=(settings["optimizer.adam_beta1"], settings["optimizer.adam_beta2"]),
        eps=settings["optimizer.adam_eps"],
        decoupled_weight_decay=settings["optimizer.decoupled_weight_decay"],
        fused=True,
    )
