"""Checks ptrain on this machine's GPU and times it beside torch.compile, stage by stage.

It needs NVIDIA's driver, the CUDA toolkit and PyTorch, and either a built checkout or the folder
that scripts/gpu-bundle packs. It ends with status 1 if a stage fails or misses the goal for speed.
"""

import argparse
import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from peer import gpu_nccl, gpu_precisions, gpu_stages, launch
from peer.gpu_stages import FAILED, NOT_RUN, PASSED, Options, Outcome

Stage = Callable[[Options], Outcome]

# With the seconds that each may take. What one leaves over passes to the next.
STAGES: dict[str, tuple[Stage, int]] = {
    "doctor": (gpu_stages.doctor, 70),
    "nccl": (gpu_nccl.nccl, 150),
    "oracles": (gpu_stages.oracles, 200),
    "graphs": (gpu_stages.graphs, 50),
    "precisions": (gpu_precisions.precisions, 120),
    "checkpoints": (gpu_stages.checkpoints, 40),
    "update": (gpu_stages.update, 20),
    "gpt2-124m": (partial(gpu_stages.benchmark, gpu_stages.GPT2_124M), 130),
    "llama-1b": (partial(gpu_stages.benchmark, gpu_stages.LLAMA_1B), 150),
    "memcheck": (gpu_stages.memcheck, 150),
    "racecheck": (gpu_stages.racecheck, 400),
}


def find_nvidia_libraries() -> None:
    """Those of PyTorch's packages come before the toolkit's, so both trainers use the same."""
    folders = [os.environ.get("LD_LIBRARY_PATH", "")]
    folders += [str(lib) for entry in sys.path for lib in sorted(Path(entry).glob("nvidia/*/lib"))]
    folders.append(str(gpu_stages.TOOLKIT / "lib64"))
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))


def count_gpus() -> int:
    """As the driver counts them, so CUDA_VISIBLE_DEVICES holds. Without one, doctor says why."""
    count = ctypes.c_int(0)
    with suppress(OSError):
        driver = ctypes.CDLL("libcuda.so.1")
        driver.cuInit(0)
        driver.cuDeviceGetCount(ctypes.byref(count))
    return max(count.value, 1)


def attempt(stage: Stage, options: Options, limit_s: float) -> Outcome:
    """Runs a stage in a process group of its own, all of which has ended on return."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work() -> None:
        os.setpgid(0, 0)
        try:
            sender.send(stage(options))
        except SystemExit as failure:
            print(failure)
            sender.send(Outcome(FAILED, last_cause(str(failure))))

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        if not receiver.poll(limit_s):
            return Outcome(FAILED, f"stopped at its limit of {limit_s:.0f} s")
        outcome: Outcome = receiver.recv()
        return outcome
    except EOFError:
        return Outcome(FAILED, "it crashed; see above")
    finally:
        assert child.pid
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.join()


def last_cause(message: str) -> str:
    """A trainer's failure is its output, and then its command."""
    return message.splitlines()[-2:][0][:120]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu-check", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=", ".join(STAGES))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="tiny models: a test of this script")
    parser.add_argument("--patience", type=float, default=1, help="multiplies the time limits")
    parser.add_argument("--gpus", type=int, help="how many to use; by default, all")
    parser.add_argument(
        "--logs", type=Path, default="gpu-check-logs", help="a folder for the ranks' and NCCL's logs"
    )
    parser.add_argument(
        "--case",
        action="append",
        default=[],
        choices=gpu_nccl.CASES,
        help="the stage nccl runs only this job; may be repeated",
    )
    parser.add_argument(
        "--contender",
        action="append",
        default=[],
        metavar="'KEY=VALUE...'",
        help="benchmarks also time ptrain with these overrides; may be repeated",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.stages) - set(STAGES):
        parser.error(f"no stage {', '.join(sorted(unknown))}; choose from {', '.join(STAGES)}")
    if not 0 < arguments.patience <= 1000:
        parser.error("--patience is above 0, and at most 1000")
    if arguments.gpus is not None and arguments.gpus < 1:
        parser.error("--gpus is at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    options = Options(
        device=arguments.device,
        tiny=arguments.tiny,
        contenders=arguments.contender,
        n_gpus=arguments.gpus or count_gpus(),
        patience=arguments.patience,
        logs=arguments.logs.absolute(),
        cases=arguments.case,
    )
    options.logs.mkdir(parents=True, exist_ok=True)
    find_nvidia_libraries()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"checking {launch.PTRAIN}")

    rows, passed, deadline = [], True, time.monotonic()
    with tempfile.TemporaryDirectory(prefix="ptrain-") as tempfile.tempdir:
        for name in arguments.stages or STAGES:
            print(f"\n== {name}")
            stage, share_s = STAGES[name]
            started = time.monotonic()
            deadline = max(deadline, started) + share_s * arguments.patience
            outcome = attempt(stage, options, deadline - started)
            seconds = time.monotonic() - started
            rows.append(f"{name:10} {outcome.verdict:8} {seconds:4.0f} s  {outcome.detail}")
            passed &= outcome.verdict in (PASSED, NOT_RUN)
    print("", *rows, sep="\n")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
