"""The stage of scripts/gpu-check that trains in each precision, on the GPU and on the CPU."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import product

from peer.gpu.stages import (
    FAILED,
    GRAPHS,
    ORACLES,
    PASSED,
    REPEATABLE,
    RUNS_AT_ONCE,
    Options,
    Outcome,
    train,
)
from peer.launch import FSDP2
from peer.metrics import Curves, deviation
from peer.settings import Settings


@dataclass(frozen=True)
class Precision:
    words: str
    loss_tolerance: float  # From the CPU's run, which rounds alike but sums in another order.
    neutral_words: str = ""  # Added to `words`, and may change no bit.
    may_be_refused: bool = False  # By a GPU without the format, in a message that names it.


# A gradient norm is no mean over the batch's tokens, so rounding shows more in it.
NORM_TOLERANCE_FACTOR = 10

BF16 = "mixed_precision=bf16_mixed"
AWARE = f"{BF16} optimizer.use_precision_aware_optimizer=true"

# Two updates overflow by far and the rest are far from it, so both devices skip the same ones.
DYNAMIC_SCALE = (
    f"mixed_precision=fp16_mixed mixed_precision.initial_loss_scale={2**32} "
    f"mixed_precision.loss_scale_backoff_factor={2**-24:.24f} mixed_precision.loss_scale_window=4"
)

PRECISIONS = {
    "fp16": Precision(DYNAMIC_SCALE, 2e-3),
    "bf16 moments": Precision(
        f"{AWARE} optimizer.exp_avg_dtype=bf16 optimizer.exp_avg_sq_dtype=bf16", 5e-3
    ),
    "fp8 moments": Precision(
        f"{AWARE} optimizer.exp_avg_dtype=fp8 optimizer.exp_avg_sq_dtype=fp8", 1e-2
    ),
    "offload": Precision(
        BF16, 5e-3, "optimizer.optimizer_cpu_offload=true optimizer.optimizer_offload_fraction=0.6"
    ),
    "fp32 accumulation": Precision(
        f"{BF16} mixed_precision.grad_reduce_in_fp32=false "
        "ddp.reduce_scatter_with_fp32_accumulation=true",
        5e-3,
    ),
    "delayed FP8": Precision("mixed_precision=bf16_with_fp8_delayed_scaling_mixed", 1e-2),
    "tensorwise FP8": Precision("mixed_precision=bf16_with_fp8_current_scaling_mixed", 1e-2),
    "MXFP8": Precision("mixed_precision=bf16_with_mxfp8_mixed", 1e-2, may_be_refused=True),
    "NVFP4": Precision("mixed_precision=bf16_with_nvfp4_mixed", 3e-2, may_be_refused=True),
}

# A lone rank has it too, since low-precision state and quantised gathers need some sharding.
DISTOPT: Settings = {
    "ddp.use_distributed_optimizer": True,
    "optimizer.use_distributed_optimizer": True,
}
LAYOUTS = {"1 rank": (1, DISTOPT), "4 ranks, fsdp2": (4, FSDP2), "4 ranks, distopt": (4, DISTOPT)}

SCALER_CURVES = ("loss_scale", "skipped")


def same(got: Curves, want: Curves, keys: tuple[str, ...]) -> bool:
    return all(got[key] == want[key] for key in keys)


def distance(got: Curves, want: Curves, key: str) -> float:
    """Over the updates that were made. The metrics have null for what is not finite."""
    made = [i for i, skipped in enumerate(want["skipped"]) if not skipped]
    ours, theirs = ([run[key][i] for i in made] for run in (got, want))
    return deviation(ours, theirs) if made and None not in ours + theirs else math.inf


def compare(name: str, layout: str, options: Options) -> Outcome:
    precision, (ranks, sharding) = PRECISIONS[name], LAYOUTS[layout]
    words = f"{precision.words} {precision.neutral_words}"

    def curves(words: str, graphs: Settings | None = None, device: str = options.device) -> Curves:
        settings = sharding | REPEATABLE | (graphs or {})
        line = ["config.yaml", "train.micro_batch_size=3", *words.split(), "--ranks", ranks]
        line += ["--threads", 1]
        return train(replace(options, device=device), settings, *line, cwd=ORACLES / "llama").curves

    want = curves(words, device="cpu")
    try:
        got = curves(words)
    except SystemExit as failure:
        output, _, command = str(failure).rpartition("\n")
        cause = "\n".join(output.splitlines()[-3:])
        named = name.lower() in cause.lower() and command.endswith("status 1")
        if precision.may_be_refused and named:
            return Outcome(PASSED, f"refused: {cause}")
        raise

    loss, norm = (distance(got, want, key) for key in ("loss", "grad_norm"))
    all_curves = ("loss", "grad_norm", "lr", *SCALER_CURVES)
    claims = {
        "the loss is too far off": loss <= precision.loss_tolerance,
        "the norm is too far off": norm <= precision.loss_tolerance * NORM_TOLERANCE_FACTOR,
        "the scales or skips differ": same(got, want, SCALER_CURVES),
        "graphs change bits": same(curves(words, GRAPHS["the whole iteration"]), got, all_curves),
    }
    if precision.neutral_words:
        claims[f"{name} changes bits"] = same(curves(precision.words), got, all_curves)
    faults = [fault for fault, holds in claims.items() if not holds]
    detail = "; ".join([f"loss {loss:.1e} and norm {norm:.1e} from the CPU's", *faults])
    return Outcome(FAILED if faults else PASSED, detail)


def precisions(options: Options) -> Outcome:
    def attempt(case: tuple[str, str]) -> bool:
        try:
            outcome = compare(*case, options)
        except SystemExit as failure:  # The other cases are still worth having.
            outcome = Outcome(FAILED, str(failure))
        print(f"{', '.join(case)}: {outcome.verdict}, {outcome.detail}")
        return outcome.verdict == PASSED

    cases = list(product(PRECISIONS, list(LAYOUTS)[: 1 if options.tiny else None]))
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        failures = list(pool.map(attempt, cases)).count(False)
    return Outcome(FAILED if failures else PASSED, f"{failures} of {len(cases)} cases fail")
