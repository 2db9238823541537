"""The stages of scripts/gpu-check that time attention's masks and try it at long lengths."""

import random
import statistics
import tempfile
from pathlib import Path

from peer import tokens
from peer.gpu.stages import (
    BF16,
    FAILED,
    GPT2_124M,
    LLAMA_1B,
    PASSED,
    TOO_SLOW,
    TRAINING,
    Options,
    Outcome,
    shrink,
    train,
)
from peer.launch import Run
from peer.metrics import WARM_UP_UPDATES, deviation
from peer.settings import NO_RANDOMNESS, Settings

# Four layers of Llama 3 8B. A small vocabulary keeps the head's share of a step realistic.
LLAMA_8B_LAYERS = LLAMA_1B | {
    "model.num_layers": 4,
    "model.hidden_size": 4096,
    "model.ffn_hidden_size": 14336,
    "model.vocab_size": 16384,
    "model.seq_length": 8192,
    "train.micro_batch_size": 1,
    "train.global_batch_size": 4,
}

MODELS = {"GPT-2 124M": GPT2_124M, "Llama 1B": LLAMA_1B, "Llama 8B's layers": LLAMA_8B_LAYERS}

# About that of web pages.
MEAN_DOCUMENT_TOKENS = 1000

# The same run, timed twice, differs by about this much.
TIMING_NOISE = 1.01

# Two kernels round bf16 differently.
BF16_TOLERANCE = 5e-3


def masks(length: int) -> dict[str, tuple[Settings, float]]:
    """Each with the most that it may multiply a step's time by."""
    return {
        "documents": ({"dataset.reset_attention_mask": True}, TIMING_NOISE),
        "a window": ({"model.window_size": [length // 2 - 1, 0]}, TIMING_NOISE),
        "dropout": ({"model.attention_dropout": 0.1}, 1.15),
    }


def with_corpus(settings: Settings, folder: str) -> Settings:
    end_token, length = settings["model.vocab_size"] - 1, settings["model.seq_length"]
    count = settings["train.train_iters"] * settings["train.global_batch_size"] * length + 1
    text = tokens.draw(end_token, count)
    for place in random.Random(0).sample(range(count), count // MEAN_DOCUMENT_TOKENS + 1):
        text[place] = end_token
    tokens.write_indexed(Path(folder, "tokens"), text, end_token)
    return settings | {"dataset.data_path": Path(folder, "tokens"), "dataset.eod_id": end_token}


def train_on_tensor_cores(options: Options, settings: Settings, *words: object) -> Run:
    """A kernel that fails its comparison at start-up is only warned of, so that is looked for."""
    run = train(options, settings, *words)
    if "SLOW ATTENTION" in run.output or "NOT USING" in run.output:
        raise SystemExit(f"{run.output}a kernel of attention was passed over\n{words}")
    return run


def step_ms(run: Run) -> float:
    return statistics.median(run.curves["step_ms"][WARM_UP_UPDATES:])


def attention(options: Options) -> Outcome:
    worst: dict[str, float] = {}
    in_time = True
    for name, model in MODELS.items():
        settings = TRAINING | BF16 | NO_RANDOMNESS | (shrink(model) if options.tiny else model)
        with tempfile.TemporaryDirectory() as folder:
            settings = with_corpus(settings | {"train.train_iters": 5}, folder)
            plain = train_on_tensor_cores(options, settings)
            print(f"{name}: {step_ms(plain):.1f} ms a step, in a run of {plain.seconds:.0f} s")
            for mask, (keys, goal) in masks(settings["model.seq_length"]).items():
                ratio = step_ms(train_on_tensor_cores(options, settings | keys)) / step_ms(plain)
                print(f"  with {mask}: {ratio:.3f} of that")
                worst[mask] = max(worst.get(mask, 0), ratio)
                in_time &= ratio <= goal or options.tiny or options.device != "cuda"
    ratios = ", ".join(f"{mask} {ratio:.2f}" for mask, ratio in worst.items())
    return Outcome(PASSED if in_time else TOO_SLOW, f"a step over plain attention's: {ratios}")


def long_context(options: Options) -> Outcome:
    """One rank against two context ranks, whose queries are pieces of the sequence."""
    long: Settings = {"model.seq_length": 32768, "model.num_layers": 1}
    settings = TRAINING | BF16 | NO_RANDOMNESS
    settings |= shrink(LLAMA_8B_LAYERS) if options.tiny else LLAMA_8B_LAYERS | long
    settings |= {"train.train_iters": 2, "train.global_batch_size": 1}
    with tempfile.TemporaryDirectory() as folder:
        settings = with_corpus(settings, folder)
        whole = train_on_tensor_cores(options, settings)
        split = train_on_tensor_cores(
            options, settings, "model.context_parallel_size=2", "--ranks", 2
        )
    error = max(deviation(split.curves[key], whole.curves[key]) for key in ("loss", "grad_norm"))
    detail = f"at {settings['model.seq_length']:,} tokens, cp=2 is {error:.1e} off one rank"
    return Outcome(PASSED if error <= BF16_TOLERANCE else FAILED, detail)
