"""Trains folders of tests/oracles/train in float64, and checks or writes their expected.json."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers

from peer import weights
from peer.float64 import float64_trainer
from peer.metrics import CURVES, TOLERANCE, curves, deviation
from peer.settings import Settings, load
from peer.train import Trainer, load_model

# An oracle must be well inside the bound that it holds ptrain to.
ORACLE_TOLERANCE = TOLERANCE / 10


def train_in_float64(settings: Settings) -> dict[str, Any]:
    with float64_trainer(settings) as trainer:
        trainer.compute_gradients(0)
        norms = {name: p.grad.norm().item() for name, p in trainer.model.named_parameters()}
        trained = curves(trainer.run())
    return {key: trained[key] for key in CURVES if key in trained} | {"first_grad_norms": norms}


def write(folder: Path, shard_size: str) -> None:
    settings = load(folder / "config.yaml")
    model_folder = settings["checkpoint.pretrained_checkpoint"]
    if not any(model_folder.glob("*.safetensors")):
        weights.draw(model_folder, shard_size)
    exact = train_in_float64(settings)
    model = load_model(model_folder, torch.float32)
    rounded = curves(Trainer(model, settings).run())
    drift = {key: deviation(rounded[key], exact[key]) for key in ("loss", "grad_norm")}
    versions = f"torch {torch.__version__.split('+')[0]}, transformers {transformers.__version__}"
    origin = {"made_with": f"{versions}, float64", "torch_float32_relative_drift": drift}
    (folder / "expected.json").write_text(json.dumps(origin | exact, indent=1) + "\n")
    print(f"{folder.name}: written; PyTorch's own fp32 is {max(drift.values()):.1e} from it")


def check(folder: Path) -> bool:
    got = train_in_float64(load(folder / "config.yaml"))
    want = json.loads((folder / "expected.json").read_text())
    errors = [deviation(got[key], want[key]) for key in CURVES if key in want]
    names, norms = zip(*want["first_grad_norms"].items(), strict=True)
    errors.append(deviation([got["first_grad_norms"][name] for name in names], norms))
    print(f"{folder.name}: {max(errors):.1e} from expected.json")
    return max(errors) <= ORACLE_TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser("scripts/oracle", description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--write", action="store_true", help="replace expected.json")
    parser.add_argument("--shard-size", default=weights.ONE_FILE, help="of new weights, as in 30KB")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # The models are too small to share out.
    if arguments.write:
        for folder in arguments.folders:
            write(folder, arguments.shard_size)
    elif stale := [folder.name for folder in arguments.folders if not check(folder)]:
        raise SystemExit(f"beyond {ORACLE_TOLERANCE:.0e}: {', '.join(stale)}")


if __name__ == "__main__":
    main()
