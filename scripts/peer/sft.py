"""Fine-tunes with TRL's SFTTrainer from ptrain's keys, and writes ptrain's metrics."""

import argparse
import gc
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl

from peer.metrics import Line
from peer.settings import Settings, read
from peer.tuning import Choice, lora_options, search

# Each is tried in turn on the fastest so far. `micro` counts conversations.
FIRST: Choice = {"micro": 1, "weights": "bfloat16", "optim": "adamw_torch_fused"}
CHANGES: list[Choice] = [
    {"weights": "float32"},
    {"optim": "adamw_torch"},
    {"micro": 8, "train_sampling_strategy": "sequential"},
    {"micro": 2, "train_sampling_strategy": "group_by_length"},
    {"micro": 4, "train_sampling_strategy": "group_by_length"},
    {"micro": 4, "train_sampling_strategy": "sequential", "padding_free": True},
    {"micro": 1, "train_sampling_strategy": "sequential", "packing": True},
]


class TimedTrainer(trl.SFTTrainer):  # type: ignore[misc]
    """Keeps a line of metrics for each update. Padding is not counted among its tokens."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.lines: list[Line] = []
        self.n_tokens, self.started = 0, time.perf_counter()

    def training_step(self, model: Any, inputs: Any, *more: Any) -> Any:
        real = inputs.get("attention_mask")
        self.n_tokens += inputs["input_ids"].numel() if real is None else int(real.sum())
        return super().training_step(model, inputs, *more)

    def log(self, logs: dict[str, float], *_: Any, **__: Any) -> None:
        if "loss" in logs:
            step_ms = 1000 * (time.perf_counter() - self.started)
            self.lines.append({"loss": logs["loss"], "step_ms": step_ms, "tokens": self.n_tokens})
            self.n_tokens, self.started = 0, time.perf_counter()


def load_model(settings: Settings, choice: Choice) -> Any:
    folder, dtype = settings["checkpoint.pretrained_checkpoint"], getattr(torch, choice["weights"])
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def make_trainer(model: Any, settings: Settings, choice: Choice, scratch: str) -> TimedTrainer:
    options = dict(choice)
    micro, weights = options.pop("micro"), options.pop("weights")
    rows = datasets.Dataset.from_json(settings["dataset.dataset_root"], cache_dir=scratch)
    defaults = {
        "output_dir": scratch,
        "use_cpu": True,
        "bf16": weights == "float32",  # That is autocast, which bf16 weights do not need.
        "gradient_checkpointing": False,
        "assistant_only_loss": True,
        "max_length": settings["model.seq_length"],
        "max_steps": settings["train.train_iters"],
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": settings["train.global_batch_size"] // micro,
        "train_sampling_strategy": "sequential",
        "learning_rate": settings["optimizer.lr"],
        "lr_scheduler_type": "constant",
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
    }
    lora = lora_options(settings)
    trainer = TimedTrainer(
        model=model,
        args=trl.SFTConfig(**defaults | options),
        train_dataset=rows,
        peft_config=peft.LoraConfig(**lora) if lora else None,
    )
    if options.get("packing"):  # An update keeps about the same number of tokens.
        share = len(trainer.train_dataset) / len(rows)
        packs = max(1, round(share * settings["train.global_batch_size"]))
        trainer.args.gradient_accumulation_steps = packs
    return trainer


def train(settings: Settings, choice: Choice) -> list[Line]:
    gc.collect()
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        trainer = make_trainer(load_model(settings, choice), settings, choice, scratch)
        trainer.train()
    return trainer.lines


def time_preparation(settings: Settings, n_processes: int) -> list[Line]:
    """Reading and tokenising the rows. The time to import and to load the model is left out."""
    choice = FIRST | {"dataset_num_proc": n_processes if n_processes > 1 else None}
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        model = load_model(settings, choice)
        started = time.perf_counter()
        make_trainer(model, settings, choice, scratch)
        return [{"seconds": time.perf_counter() - started}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--choice", type=json.loads, help="by default, each is tried")
    parser.add_argument("--prepare-only", action="store_true")
    arguments = parser.parse_args()
    settings = read(arguments.config)
    torch.set_num_threads(arguments.threads)
    datasets.disable_progress_bars()
    if arguments.prepare_only:
        lines = time_preparation(settings, arguments.threads)
    elif arguments.choice:
        lines = train(settings, arguments.choice)
    else:
        lines = search(partial(train, settings), FIRST, CHANGES)
    Path(settings["logger.metrics_path"]).write_text("\n".join(map(json.dumps, lines)))


if __name__ == "__main__":
    main()
