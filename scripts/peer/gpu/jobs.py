"""Starts jobs of one process a rank over NCCL, as torchrun would, and keeps their logs."""

import itertools
import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from peer.gpu import memory
from peer.gpu.stages import Options
from peer.launch import PTRAIN
from peer.metrics import Curves, curves

# NCCL takes ranks with different NCCL_HOSTIDs for different hosts, so they may share a card.
LOOPBACK = {"NCCL_NET": "Socket", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}

# A process with a tiny model takes about 1.1 GiB on an H200.
PROCESS_BYTES = 5 * memory.GIB // 2

_next_gpu = itertools.count()


class Room:
    """Admits as many processes at once as the cores and the GPUs' memory allow."""

    def __init__(self) -> None:
        self.size = max(8, len(os.sched_getaffinity(0)))
        if free := memory.free_bytes():
            self.size = max(1, min(self.size, free // PROCESS_BYTES))
        self.n_taken, self.changed = 0, threading.Condition()

    @contextmanager
    def taken(self, n_processes: int) -> Iterator[None]:
        """A job that is too large for the room runs alone."""
        with self.changed:
            self.changed.wait_for(
                lambda: not self.n_taken or self.n_taken + n_processes <= self.size
            )
            self.n_taken += n_processes
        try:
            yield
        finally:
            with self.changed:
                self.n_taken -= n_processes
                self.changed.notify_all()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


class Job:
    """One `ptrain run`. Each process writes NAME.N.log, and NCCL writes NAME.PID.nccl."""

    def __init__(self, options: Options, name: str, n_ranks: int, timeout_s: float = 30) -> None:
        self.options, self.name, self.n_ranks = options, name, n_ranks
        self.timeout_s = timeout_s * options.patience
        self.folder = Path(tempfile.mkdtemp())
        self.metrics = self.folder / "metrics.jsonl"
        self.processes: list[subprocess.Popen[bytes]] = []
        self.on_loopback = n_ranks > options.n_gpus

    def log(self, process: int) -> Path:
        return self.options.logs / f"{self.name}.{process}.log"

    def start(
        self,
        words: Sequence[object],
        variables: Mapping[str, str] | None = None,
        torchrun: bool = False,
    ) -> "Job":
        command = [PTRAIN, "run", *words, "--device", "cuda", f"logger.metrics_path={self.metrics}"]
        command.append(f"dist.distributed_timeout_minutes={self.timeout_s / 60}")
        shared = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT,ENV,NET,COLL,TUNING,ALLOC",
            "NCCL_DEBUG_FILE": str(self.options.logs / f"{self.name}.%p.nccl"),
            "PTRAIN_START_TIMEOUT_S": str(self.timeout_s),
            **(variables or {}),
        }
        if self.on_loopback:
            shared |= LOOPBACK
            command = ["sh", "-c", 'NCCL_HOSTID=rank$RANK exec "$0" "$@"', *command]
        port = str(free_port())
        if torchrun:
            launcher = [sys.executable, "-m", "torch.distributed.run", "--no-python"]
            launcher += ["--master-addr", "127.0.0.1", "--master-port", port]
            self.spawn([*launcher, "--nproc-per-node", self.n_ranks, *command], shared)
            return self
        shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        shared |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(self.n_ranks))
        # Jobs that run side by side spread over the node. One that fills it keeps its order.
        fills_node = self.n_ranks >= self.options.n_gpus
        for rank in range(self.n_ranks):
            gpu = rank if fills_node else next(_next_gpu) % self.options.n_gpus
            self.spawn(command, shared | {"RANK": str(rank), "LOCAL_RANK": str(gpu)})
        return self

    def spawn(self, command: Sequence[object], variables: dict[str, str]) -> None:
        argv = [str(word) for word in command]
        with self.log(len(self.processes)).open("w") as log:
            assignments = [f"{name}={value}" for name, value in variables.items()]
            print("$", shlex.join([*assignments, *argv]), file=log, flush=True)
            self.processes.append(
                subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=os.environ | variables,
                )
            )

    def is_running(self) -> bool:
        return all(process.poll() is None for process in self.processes)

    def wait(self) -> list[int]:
        """Each process's status. One that outlasts several time-outs is killed."""
        deadline = time.monotonic() + 3 * self.timeout_s
        for number, process in enumerate(self.processes):
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            with self.log(number).open("a") as log:
                if process.poll() is None:
                    print(f"killed, with its threads in {waits_of(process.pid)}", file=log)
                    process.kill()
                print(f"process {process.pid} ended with status {process.wait()}", file=log)
        return [process.returncode for process in self.processes]

    def output(self) -> str:
        return "".join(self.log(n).read_text(errors="replace") for n in range(len(self.processes)))

    def failure(self, what: str) -> SystemExit:
        causes = [line for line in self.output().splitlines() if line.startswith("ptrain: ")]
        return SystemExit("; ".join([what, *causes[-2:], f"see {self.log(0)}"]))

    def curves(self) -> Curves:
        """Waits for a job that should succeed."""
        if any(statuses := self.wait()):
            raise self.failure(f"statuses {statuses}")
        if self.n_ranks > 1 and f"a world of {self.n_ranks} over nccl" not in self.output():
            raise self.failure("the ranks did not use NCCL")
        return curves(map(json.loads, self.metrics.read_text().splitlines()))


def waits_of(pid: int) -> list[str]:
    """The name of each thread, and the kernel's function that it sleeps in."""
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with suppress(OSError):
            found.append(":".join((thread / f).read_text().strip() for f in ("comm", "wchan")))
    return found
