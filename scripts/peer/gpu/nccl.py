"""The stage of scripts/gpu-check that runs real NCCL between processes, even on one card."""

import importlib.util
import json
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

from peer.gpu import memory
from peer.gpu.jobs import Job, Room
from peer.gpu.stages import (
    FAILED,
    GRAPHS,
    HFSDP,
    NOT_RUN,
    ORACLES,
    PASSED,
    REPEATABLE,
    SPLIT,
    Options,
    Outcome,
)
from peer.launch import FSDP2
from peer.metrics import TOLERANCE, Curves, deviation
from peer.settings import Settings

# Processes take turns on a card, so each collective costs several of its time slices.
UPDATES = 4
GLOBAL_BATCH = 24

TP: Settings = {"model.tensor_model_parallel_size": 2, "model.sequence_parallel": True}
PP: Settings = {"model.pipeline_model_parallel_size": 2}
CP: Settings = {"model.context_parallel_size": 2}
EP: Settings = {"model.expert_model_parallel_size": 2}
OVERLAPPED: Settings = {
    "ddp.use_distributed_optimizer": True,
    "ddp.overlap_grad_reduce": True,
    "ddp.overlap_param_gather": True,
}
GRAPHED = GRAPHS["the whole iteration"] | {"model.cuda_graph_warmup_steps": 1}


@dataclass(frozen=True)
class Case:
    model: str
    n_ranks: int
    settings: Settings
    optimizer: str | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    def words(self) -> list[object]:
        """A microbatch is as large as it can be, so a pipeline gets one for each stage."""
        folder = ORACLES / self.model
        replicas = self.n_ranks
        for axis in ("tensor_model", "context"):
            replicas //= self.settings.get(f"model.{axis}_parallel_size", 1)
        settings = {
            "checkpoint.pretrained_checkpoint": folder / "model",
            "dataset.data_path": ORACLES / "text.txt",
            "train.micro_batch_size": GLOBAL_BATCH // replicas,
            "train.exit_interval": UPDATES,
            "train.check_weight_hash_across_dp_replicas_interval": UPDATES,
        } | self.settings
        overrides = [folder / f"optimizers/{self.optimizer}.yaml"] if self.optimizer else []
        return [folder / "config.yaml", *overrides, *(f"{k}={v}" for k, v in settings.items())]

    def compare(self, got: Curves) -> str:
        name = f"optimizers/{self.optimizer}.json" if self.optimizer else "expected.json"
        want = json.loads((ORACLES / self.model / name).read_text())
        if len(got["loss"]) != UPDATES:
            raise SystemExit(f"{len(got['loss'])} updates instead of {UPDATES}")
        error = max(deviation(got[key], want[key][:UPDATES]) for key in ("loss", "grad_norm"))
        if error > TOLERANCE:
            raise SystemExit(f"{error:.1e} off: losses {got['loss']}, norms {got['grad_norm']}")
        return f"{error:.1e} off"


def oracle(options: Options, name: str, case: Case, torchrun: bool = False) -> str:
    job = Job(options, name, case.n_ranks).start(case.words(), case.variables, torchrun)
    return case.compare(job.curves())


def measured(options: Options, name: str, case: Case) -> str:
    """The model is tiny, so this is what `ptrain plan` estimates for the driver and NCCL."""
    detail, taken = memory.most_taken(partial(oracle, options, name, case))
    if taken is None:
        return detail
    return f"{detail}; {taken / case.n_ranks / memory.GIB:.2f} GiB of GPU memory a process"


def resume(options: Options, name: str, case: Case) -> str:
    words = [*case.words(), f"checkpoint.save={tempfile.mkdtemp()}"]
    words.append(f"train.exit_interval={UPDATES // 2}")
    first, second = (
        Job(options, f"{name}-{leg}", case.n_ranks).start(words).curves() for leg in (1, 2)
    )
    return case.compare({key: first[key] + second[key] for key in ("loss", "grad_norm")})


def repeat(options: Options, name: str, case: Case) -> str:
    first, second = (
        Job(options, f"{name}-{run}", case.n_ranks).start(case.words()).curves() for run in (1, 2)
    )
    if any(first[key] != second[key] for key in ("loss", "grad_norm")):
        raise SystemExit(f"the bits differ: norms {first['grad_norm']} and {second['grad_norm']}")
    return f"the same bits, {case.compare(first)}"


def kill(options: Options, name: str, case: Case) -> str:
    """No launcher ends the survivors here, so they must notice, and name the lost rank."""
    endless = ["train.exit_interval=0", "train.train_iters=100000"]
    job = Job(options, name, case.n_ranks, timeout_s=20).start([*case.words(), *endless])
    deadline = time.monotonic() + 3 * job.timeout_s
    while not job.metrics.exists() or job.metrics.read_text().count("\n") < UPDATES:
        if not job.is_running() or time.monotonic() > deadline:
            raise job.failure(f"it never trained; statuses {job.wait()}")
        time.sleep(0.1)
    job.processes[-1].kill()
    killed_at = time.monotonic()
    statuses = job.wait()[:-1]
    if set(statuses) != {3} or f"no answer from rank {case.n_ranks - 1}" not in job.output():
        raise job.failure(f"the survivors' statuses are {statuses}")
    return f"named, and the job ended after {time.monotonic() - killed_at:.0f} s"


Check = Callable[[Options, str, Case], str]

CASES: dict[str, tuple[Check, Case]] = {
    "ddp": (measured, Case("llama", 2, {})),
    "killed": (kill, Case("llama", 2, FSDP2 | GRAPHED)),
    "graph-fsdp": (oracle, Case("llama", 2, FSDP2 | GRAPHED)),
    "pp-ep": (oracle, Case("mixtral", 4, PP | EP)),
    "resume": (resume, Case("llama", 2, FSDP2)),
    "tp": (oracle, Case("gpt2", 2, TP)),
    "torchrun": (partial(oracle, torchrun=True), Case("llama", 2, OVERLAPPED)),
    "graph-pp-dp": (oracle, Case("gpt2", 4, PP | OVERLAPPED | GRAPHED)),
    "hfsdp": (oracle, Case("llama", 4, HFSDP)),
    "cp": (oracle, Case("llama", 2, CP)),
    "muon": (oracle, Case("llama", 2, FSDP2, optimizer="muon")),
    "repeat": (repeat, Case("llama", 3, REPEATABLE)),
    "tree": (oracle, Case("llama", 3, {}, variables={"NCCL_ALGO": "allreduce:tree"})),
    "tp-cp-pp": (measured, Case("gpt2", 8, SPLIT)),
}

# These take as many of a node's GPUs as the batch allows, as NVLS needs more than two.
WIDENED = ("ddp", "graph-fsdp", "repeat")


def nccl(options: Options) -> Outcome:
    if options.device != "cuda":
        return Outcome(NOT_RUN, "it needs a GPU")
    names = [name for name in CASES if name in options.cases or not options.cases]
    if "torchrun" in names and not importlib.util.find_spec("torch"):
        print("torchrun: not run, as it needs PyTorch")
        names.remove("torchrun")

    room = Room()

    def passes(name: str) -> bool:
        check, case = CASES[name]
        if name in WIDENED:
            fitting = [n for n in range(1, options.n_gpus + 1) if GLOBAL_BATCH % n == 0]
            case = replace(case, n_ranks=max(case.n_ranks, *fitting))
        with room.taken(room.size if check is measured else case.n_ranks):
            started = time.monotonic()
            try:
                passed, detail = True, check(options, name, case)
            except (SystemExit, OSError, KeyError, ValueError) as failure:
                passed, detail = False, f"{FAILED}: {failure}"
        print(f"{name}, {case.n_ranks} ranks, {time.monotonic() - started:.0f} s: {detail}")
        return passed

    with ThreadPoolExecutor(len(CASES)) as pool:
        failed = [name for name, ok in zip(names, pool.map(passes, names), strict=True) if not ok]
    if failed:
        return Outcome(FAILED, f"{', '.join(failed)}, of {len(names)} jobs")
    return Outcome(PASSED, f"{len(names)} jobs of one process a rank")
