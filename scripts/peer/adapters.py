"""Trains a PEFT adapter in float64, and writes the curve that is expected of it.

The adapter is NAME/adapter in tests/oracles/train, over that folder's model and config.yaml. If it
has only an adapter_config.json, both of each pair of factors are drawn at random first.
"""

import argparse
import json
from pathlib import Path

import peft
import torch

from peer.float64 import only_float64
from peer.metrics import curves
from peer.optimizer import Rates, make_optimizer
from peer.oracle import MADE_WITH
from peer.settings import Settings, load
from peer.train import Trainer, load_model


def draw(folder: Path, base: Path) -> None:
    torch.manual_seed(0)
    config = peft.LoraConfig.from_pretrained(folder)
    adapted = peft.get_peft_model(load_model(base, torch.float32), config)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            torch.nn.init.normal_(parameter, std=0.1)
    adapted.peft_config["default"].base_model_name_or_path = "../model"
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()


def train(folder: Path, settings: Settings) -> dict[str, list[float]]:
    model = load_model(settings["checkpoint.pretrained_checkpoint"], torch.float64)
    trainer = Trainer(model, settings)
    # PEFT puts the adapters into the model in place, and freezes the rest.
    peft.PeftModel.from_pretrained(model, folder, is_trainable=True)
    with only_float64(model):
        factors = [parameter for parameter in model.parameters() if parameter.requires_grad]
        rates = Rates(decoupled=False, lr_mult=1, wd_mult=1)
        trainer.optimizer.elementwise = make_optimizer(
            [{"params": factors, "rates": rates}], settings
        )
        trained = curves(trainer.run())
    return {key: trained[key] for key in ("loss", "grad_norm", "lr")}


def main() -> None:
    parser = argparse.ArgumentParser("scripts/peer/run adapters", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="ADAPTER")
    torch.set_num_threads(1)
    for folder in parser.parse_args().folders:
        settings = load(folder.resolve().parent / "config.yaml")
        if not any(folder.glob("*.safetensors")):
            draw(folder, settings["checkpoint.pretrained_checkpoint"])
        expected = {"made_with": f"peft {peft.__version__}, {MADE_WITH}"} | train(folder, settings)
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
