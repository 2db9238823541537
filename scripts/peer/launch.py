"""Runs either trainer in a process of its own, and collects its metrics and peak memory."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from peer.metrics import Curves, curves
from peer.settings import Settings, save

ROOT = Path(__file__).resolve().parents[2]
PTRAIN = Path(os.environ.get("PEER_PTRAIN", ROOT / "build" / "ptrain")).absolute()
BENCH_CHECKPOINT = ROOT / "build" / "bench-checkpoint"
BENCH_MATMUL = ROOT / "build" / "bench-matmul"
BENCH_UPDATE = ROOT / "build" / "bench-update"

FSDP2: Settings = {"ddp.use_megatron_fsdp": True, "ddp.megatron_fsdp_version": 2}

# Without these glibc returns large tensors to the system, and PyTorch loses about 5% of its
# speed to faulting them in again at each update.
KEEP_FREED_MEMORY = ["MALLOC_MMAP_MAX_=0", f"MALLOC_TRIM_THRESHOLD_={1 << 40}"]


@dataclass(frozen=True)
class Run:
    curves: Curves
    # Of the largest process. Linux counts the caller's own peak too, so a caller that
    # reports this must stay small, and cannot import torch.
    peak_bytes: int
    output: str
    seconds: float


def train(
    command: Sequence[object], settings: Settings, flags: Sequence[object], cwd: Path | None = None
) -> Run:
    with tempfile.TemporaryDirectory(prefix="ptrain-") as scratch:
        config, metrics, log = (Path(scratch, n) for n in ("config.json", "metrics.jsonl", "log"))
        save(settings | {"logger.metrics_path": metrics}, config)
        argv = [str(word) for word in (*command, config, *flags)]
        started = time.perf_counter()
        with log.open("w") as output:
            child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=cwd
            )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise SystemExit(f"{log.read_text()}{shlex.join(argv)}: status {child.returncode}")
        lines = map(json.loads, metrics.read_text().splitlines())
        return Run(curves(lines), usage.ru_maxrss * 1024, log.read_text(), seconds)


def pytorch(settings: Settings, *flags: object, launcher: Sequence[object] = ()) -> Run:
    command = [*launcher, "env", *KEEP_FREED_MEMORY, sys.executable, "-m", "peer.train"]
    return train(command, settings, flags)


def ptrain(settings: Settings, *flags: object, launcher: Sequence[object] = ()) -> Run:
    return train([*launcher, PTRAIN, "run"], settings, ["--device", "cpu", *flags])


def prepare_examples(*words: object) -> None:
    command = [sys.executable, PTRAIN.with_name("ptrain-tokenize"), "--examples", *words]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{done.stderr}ptrain-tokenize: status {done.returncode}")


def mpirun(ranks: int) -> list[object]:
    """A launcher that works with more ranks than cores, and in a container."""
    options = "--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1"
    return ["mpirun", *options.split(), "-n", ranks]
