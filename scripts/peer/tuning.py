"""What the races at fine-tuning share: their keys, and the search for a rival's fastest setting.

The rows fill all updates but one. The first update only warms up, so the timed ones see each row
once, in whatever order a trainer takes them.
"""

import json
import re
from collections.abc import Callable
from typing import Any

from peer.launch import Run
from peer.metrics import Curves, Line, curves, deviation
from peer.settings import Settings

Choice = dict[str, Any]  # A rival's settings that bear on its speed.

# The two trainers round differently in bf16, and draw their own adapters.
LOSS_TOLERANCE = 0.02

COMMON: Settings = {
    "mixed_precision.bf16": True,
    "dataset.shuffle": False,
    "dataset.split": "100,0,0",
    "optimizer.lr": 1e-5,
    "optimizer.weight_decay": 0.0,
    "optimizer.clip_grad": 1.0,
    "scheduler.lr_decay_style": "constant",
}
# Each projection has its own adapter, as in PEFT.
TARGETS = ["q", "k", "v", "proj", "fc1_gate", "fc1_up", "fc2"]
FULL, LORA = "all weights", "LoRA"
MODES: dict[str, Settings] = {
    FULL: {},
    LORA: {
        "peft.dim": 16,
        "peft.alpha": 32,
        "peft.target_modules": [f"linear_{name}" for name in TARGETS],
    },
}


def lora_options(settings: Settings) -> dict[str, Any]:
    """Those of PEFT's LoraConfig. Empty where all weights train."""
    if "peft.dim" not in settings:
        return {}
    shape = {"r": settings["peft.dim"], "lora_alpha": settings["peft.alpha"]}
    return shape | {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}


def speed(run: Curves, tokens: list[float]) -> float:
    """In real tokens a second. `tokens` has those of each update."""
    return 1000 * sum(tokens[1:]) / sum(run["step_ms"][1:])


def search(train: Callable[[Choice], list[Line]], first: Choice, more: list[Choice]) -> list[Line]:
    """Makes each change to the fastest choice so far, and prints what it finds. Returns the metrics
    of the first choice, which takes the rows in order."""
    runs: list[list[Line]] = []
    fastest, best = first, 0.0
    for change in [{}, *more]:
        choice = fastest | change
        runs.append(train(choice))
        run = curves(runs[-1])
        print(f"tried {json.dumps(choice)}: {(found := speed(run, run['tokens'])):,.0f} tokens/s")
        if found > best:
            fastest, best = choice, found
    print(f"fastest {json.dumps(fastest)}")
    return runs[0]


def read_search(run: Run) -> str:
    """Repeats what `search` printed, and returns its fastest choice as JSON."""
    for line in re.findall("^(?:tried|fastest) .*", run.output, re.MULTILINE):
        print(f"    {line}", flush=True)
    return str(re.findall("^fastest (.*)", run.output, re.MULTILINE)[0])


def require_same_work(ours: Curves, theirs: Curves) -> None:
    """Only the first losses: with bf16 weights, the rival rounds small updates away."""
    if (error := deviation(ours["loss"][:1], theirs["loss"][:1])) > LOSS_TOLERANCE:
        raise SystemExit(f"the first losses differ by {error:.1%}: the runs are not comparable")
