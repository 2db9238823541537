"""Fine-tunes on tokenised rows with transformers and PEFT, from ptrain's keys, in a plain loop
that makes logits only for targets. It writes ptrain's metrics."""

import argparse
import gc
import itertools
import json
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import peft
import torch
import transformers
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from peer.conversations import NO_LOSS
from peer.metrics import Line
from peer.settings import Settings, read
from peer.tuning import Choice, lora_options, search

Row = dict[str, torch.Tensor]

# Each is tried in turn on the fastest so far. `micro` counts conversations.
FIRST: Choice = {"micro": 8, "weights": "bfloat16", "padding_free": False}
CHANGES: list[Choice] = [
    {"micro": 4},
    {"micro": 16},
    {"micro": 32},
    {"micro": 8, "padding_free": True},
    {"micro": 16, "padding_free": True},
    {"weights": "float32"},
]


def microbatches(rows: list[Row], choice: Choice) -> Iterator[Row]:
    """Rows of like length go together. Padding comes last, so causal attention needs no mask."""
    if not choice["padding_free"]:
        rows = sorted(rows, key=lambda row: len(row["input_ids"]))
    for start in range(0, len(rows), choice["micro"]):
        some = rows[start : start + choice["micro"]]
        if choice["padding_free"]:  # transformers parts the rows where the positions restart.
            yield {key: torch.cat([row[key] for row in some])[None] for key in some[0]}
        else:
            yield {
                key: pad_sequence([row[key] for row in some], batch_first=True, padding_value=pad)
                for key, pad in (("input_ids", 0), ("labels", NO_LOSS))
            }


def read_rows(path: Path) -> list[Row]:
    """The labels come out shifted."""
    return [
        {
            "input_ids": torch.tensor(row["input_ids"][:-1]),
            "labels": torch.tensor(row["labels"][1:]),
            "position_ids": torch.arange(len(row["labels"]) - 1),
        }
        for row in map(json.loads, path.read_text().splitlines())
    ]


def train(settings: Settings, device: str, choice: Choice) -> list[Line]:
    gc.collect()
    dtype = getattr(torch, choice["weights"])
    folder = settings["checkpoint.pretrained_checkpoint"]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    if lora := lora_options(settings):
        peft.get_peft_model(model, peft.LoraConfig(**lora), autocast_adapter_dtype=False)
    trained = [weight for weight in model.train().parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, settings["optimizer.lr"], weight_decay=0, fused=True)
    stream = itertools.cycle(read_rows(Path(settings["dataset.dataset_root"])))

    lines: list[Line] = []
    for _ in range(settings["train.train_iters"]):
        started = time.perf_counter()
        rows = list(itertools.islice(stream, settings["train.global_batch_size"]))
        n_targets = sum(int((row["labels"] != NO_LOSS).sum()) for row in rows)
        total = torch.zeros((), device=device)
        for batch in microbatches(rows, choice):
            labels = batch.pop("labels").flatten()
            at = (labels != NO_LOSS).nonzero()[:, 0]
            places, wanted = at.to(device), labels[at].to(device)
            inputs = {key: value.to(device) for key, value in batch.items()}
            with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.float32):
                hidden = model.model(**inputs, use_cache=False).last_hidden_state
                logits = model.lm_head(hidden.flatten(0, 1)[places])
            loss = cross_entropy(logits.float(), wanted, reduction="sum") / n_targets
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(trained, settings["optimizer.clip_grad"])
        optimizer.step()
        optimizer.zero_grad()
        line = {"loss": total.item(), "tokens": sum(len(row["labels"]) + 1 for row in rows)}
        lines.append(line | {"step_ms": 1000 * (time.perf_counter() - started)})
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--device", required=True)
    parser.add_argument("--choice", type=json.loads, help="by default, each is tried")
    arguments = parser.parse_args()
    settings = read(arguments.config)
    run = partial(train, settings, arguments.device)
    lines = run(arguments.choice) if arguments.choice else search(run, FIRST, CHANGES)
    Path(settings["logger.metrics_path"]).write_text("\n".join(map(json.dumps, lines)))


if __name__ == "__main__":
    main()
