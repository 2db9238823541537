"""Asks nvidia-smi about the GPUs' memory. Without that program, nothing is known."""

import os
import subprocess
import threading
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

GIB = 1 << 30


def free_bytes() -> int | None:
    """Summed over the visible GPUs."""
    command = ["nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits"]
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        command.append(f"--id={visible}")
    try:
        said = subprocess.run(command, capture_output=True, check=True, text=True, timeout=20)
        return sum(int(mib) << 20 for mib in said.stdout.split())
    except (OSError, ValueError, subprocess.SubprocessError):
        return None


def most_taken(work: Callable[[], Result]) -> tuple[Result, int | None]:
    """Returns the work's result, and how far the free memory fell meanwhile."""
    samples, done = [free_bytes()], threading.Event()

    def sample() -> None:
        while not done.wait(0.05):
            samples.append(free_bytes())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        result = work()
    finally:
        done.set()
        sampler.join()
    known = [free for free in samples if free is not None]
    return result, known[0] - min(known) if known else None
