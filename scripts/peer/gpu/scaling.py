"""The stage of scripts/gpu-check that measures how training scales over a node's GPUs."""

from peer.gpu.jobs import Job
from peer.gpu.nccl import CP, GRAPHED, OVERLAPPED, PP, TP
from peer.gpu.stages import (
    BF16,
    FAILED,
    LLAMA_1B,
    NOT_RUN,
    PASSED,
    TRAINING,
    Options,
    Outcome,
    shrink,
)
from peer.launch import FSDP2
from peer.metrics import tokens_per_second
from peer.settings import NO_RANDOMNESS, Settings, save

LAYOUTS: dict[str, Settings] = {
    "fsdp": FSDP2,
    "fsdp-graph": FSDP2 | GRAPHED,
    "distopt": OVERLAPPED,
    "tp2": OVERLAPPED | TP,
    "pp2": OVERLAPPED | PP,
    "cp2": OVERLAPPED | CP,
}


def speed_of_one_gpu(options: Options, layout: str, n_gpus: int) -> float:
    """The batch grows with the GPUs, so each has the same work."""
    model = shrink(LLAMA_1B) | {"model.num_layers": 2} if options.tiny else LLAMA_1B
    settings = TRAINING | BF16 | NO_RANDOMNESS | model | LAYOUTS[layout]
    settings |= {"dataset.mock": True, "train.train_iters": 4 if options.tiny else 8}
    settings["train.global_batch_size"] *= n_gpus
    job = Job(options, f"scaling-{layout}-{n_gpus}", n_gpus, timeout_s=60)
    save(settings, job.folder / "config.json")
    # A line for each collective would slow the run.
    job.start(["config.json"], {"NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH"})
    return tokens_per_second(settings, job.curves()) / n_gpus


def scaling(options: Options) -> Outcome:
    if options.device != "cuda" or options.n_gpus < 2:
        return Outcome(NOT_RUN, "it needs several GPUs")
    most = options.n_gpus
    runs = [("fsdp", 2**power) for power in range((most - 1).bit_length())] + [("fsdp", most)]
    runs += [(layout, most - most % 2) for layout in LAYOUTS if layout != "fsdp"]
    rows = ["| Layout | GPUs | Tokens a second a GPU | Of one GPU's |", "|---|---|---|---|"]
    speeds: dict[tuple[str, int], float] = {}
    for run in runs:
        try:
            speed = speeds[run] = speed_of_one_gpu(options, *run)
            figures = f"{speed:,.0f} | {speed / speeds.get(runs[0], float('nan')):.0%}"
        except SystemExit as failure:
            print(failure)
            figures = f"{FAILED} |"
        rows.append(f"| {run[0]} | {run[1]} | {figures} |")
        print(rows[-1])
    table = "\n".join(rows)
    if len(speeds) < len(runs):
        return Outcome(FAILED, f"{len(runs) - len(speeds)} of {len(runs)} runs", table)
    share = speeds["fsdp", most] / speeds[runs[0]]
    return Outcome(PASSED, f"under FSDP, each of {most} GPUs has {share:.0%} of one's speed", table)
