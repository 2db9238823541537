"""Compares ptrain with transformers on a published model: its loss on real text, then updates."""

import argparse
import tempfile
from pathlib import Path

import huggingface_hub
import transformers

from peer import launch, tokens
from peer.launch import Run
from peer.metrics import TOLERANCE, deviation
from peer.settings import NO_RANDOMNESS, Settings

TEXT = launch.ROOT / "COPYING"

COMMON: Settings = NO_RANDOMNESS | {
    "train.train_iters": 3,
    "train.global_batch_size": 2,
    "train.micro_batch_size": 1,
    "optimizer.lr": 2e-5,
    "optimizer.min_lr": 2e-6,
    "optimizer.adam_eps": 1e-5,  # With less, Adam blows rounding noise up into whole steps.
}
EVALUATE: Settings = {
    "model.seq_length": 1024,
    "dataset.split": "0,100,0",
    "validation.skip_train": True,
    "validation.eval_iters": 1,
}
TRAIN: Settings = {"model.seq_length": 128, "dataset.split": "100,0,0"}


def fetch(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    wanted = ["config.json", "model*.safetensors*", "tokenizer*", "vocab.json", "merges.txt"]
    try:
        return Path(huggingface_hub.snapshot_download(model, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        raise SystemExit(f"{model} is not a folder, and did not download: {error}") from error


def report(key: str, ours: Run, theirs: Run) -> float:
    error = deviation(ours.curves[key], theirs.curves[key])
    print(f"  {key}: relative error {error:.1e}")
    for name, run in (("ptrain", ours), ("transformers", theirs)):
        print(f"    {name:12}", *(f"{value:.7f}" for value in run.curves[key]), flush=True)
    return error


def main() -> None:
    parser = argparse.ArgumentParser("scripts/check-pretrained", description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="openai-community/gpt2", help="a hub name or a folder"
    )
    folder = fetch(parser.parse_args().model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        data = Path(scratch, "tokens")
        tokens.write_indexed(data, tokenizer.encode(TEXT.read_text(), verbose=False))
        common = COMMON | {"checkpoint.pretrained_checkpoint": folder, "dataset.data_path": data}

        print(f"Evaluating on {TEXT.name}", flush=True)
        settings = common | EVALUATE
        error = report("valid_loss", launch.ptrain(settings), launch.pytorch(settings))

        print("Training on it, ptrain on two FSDP v2 ranks", flush=True)
        settings = common | TRAIN
        runs = launch.ptrain(settings | launch.FSDP2, "--ranks", 2), launch.pytorch(settings)
        for key in ("loss", "grad_norm"):
            report(key, *runs)

    if error > TOLERANCE:
        raise SystemExit(f"The evaluation loss is more than {TOLERANCE:.0e} from transformers'.")


if __name__ == "__main__":
    main()
