"""How long ptrain takes to start, and how its time and memory grow with the work."""

import statistics
import tempfile
from pathlib import Path

from peer import launch, tokens
from peer.bench.race import spread
from peer.launch import Run
from peer.metrics import WARM_UP_UPDATES
from peer.settings import NO_RANDOMNESS, Settings

LLAMA_3M: Settings = NO_RANDOMNESS | {
    "model.num_layers": 4,
    "model.hidden_size": 256,
    "model.ffn_hidden_size": 704,
    "model.num_attention_heads": 4,
    "model.vocab_size": 256,
    "model.seq_length": 256,
    "model.normalization": "RMSNorm",
    "model.activation_func": "silu",
    "model.gated_linear_unit": True,
    "model.position_embedding_type": "rope",
    "model.add_bias_linear": False,
    "model.share_embeddings_and_output_weights": False,
    "dataset.split": "100,0,0",
    "dataset.shuffle": True,
    "train.micro_batch_size": 1,
    "train.global_batch_size": 2,
    "train.train_iters": 5,
    "optimizer.lr": 1e-4,
}

TOKENS = 200_000_000


def blank_data(folder: str, count: int) -> Settings:
    prefix = Path(folder, str(count))
    tokens.write_blank(prefix, count)
    return {"dataset.data_path": prefix}


def update_ms(run: Run) -> float:
    return statistics.mean(run.curves["step_ms"][WARM_UP_UPDATES:])


def overhead_ms(run: Run) -> float:
    return 1000 * run.seconds - sum(run.curves["step_ms"])


def time_start(threads: int, repeats: int) -> None:
    print("\nstart: the whole process, for one update of the Llama 3M on 256 tokens")
    once: Settings = {"train.train_iters": 1, "train.global_batch_size": 1}
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        settings = LLAMA_3M | once | blank_data(scratch, TOKENS)
        runs = [launch.ptrain(settings, "--threads", threads) for _ in range(3 * repeats)]
    print(f"  {spread([1000 * run.seconds for run in runs], '.0f')} ms,", end=" ")
    print(f"and {spread([overhead_ms(run) for run in runs], '.0f')} ms without the update")


def time_growth(threads: int, repeats: int) -> None:
    print("\ngrowth: ten times the work, over the Llama 3M with two microbatches of 256 tokens")
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        base = LLAMA_3M | blank_data(scratch, TOKENS)
        tenfold: dict[str, Settings] = {
            "layers": {"model.num_layers": 40},
            "microbatches": {"train.global_batch_size": 20},
            "data": blank_data(scratch, 10 * TOKENS),
            "sequence length": {"model.seq_length": 2560},
        }
        for name, change in tenfold.items():
            pairs = [
                [launch.ptrain(each, "--threads", threads) for each in (base | change, base)]
                for _ in range(repeats)
            ]
            update = spread([update_ms(a) / update_ms(b) for a, b in pairs], ".1f")
            rest = spread([overhead_ms(a) / overhead_ms(b) for a, b in pairs], ".1f")
            memory = spread([a.peak_bytes / b.peak_bytes for a, b in pairs], ".1f")
            print(f"  {name:16} an update {update}, all else {rest}, memory {memory}", flush=True)
