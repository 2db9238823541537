"""Writes what scripts/gpu-check found, in the form of docs/hardware.md."""

import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from peer.gpu.stages import Outcome
from peer.launch import ROOT

# The lines of `ptrain doctor` that describe the machine.
FACTS = ("processor", "cuda", "gpu", "nccl")


def commit() -> str:
    """A bundle has it in a file."""
    with suppress(OSError):
        return (ROOT / "COMMIT").read_text().strip()
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "describe", "--always", "--dirty"]
        return subprocess.check_output(command, cwd=ROOT, stderr=subprocess.PIPE, text=True).strip()
    return "unknown"


def write(logs: Path, results: Mapping[str, tuple[Outcome, float]]) -> Path:
    lines = [f"`scripts/gpu-check` at commit {commit()}.", ""]
    if "doctor" in results:
        said = (logs / "doctor.log").read_text(errors="replace").splitlines()
        facts = (" ".join(line.split()) for line in said if line.split(" ")[0] in FACTS)
        lines += [*(f"- {fact}" for fact in dict.fromkeys(facts)), ""]
    lines += ["| Stage | Result | Seconds | Detail |", "|---|---|---|---|"]
    for name, (outcome, seconds) in results.items():
        detail = " ".join(outcome.detail.replace("|", r"\|").split())
        lines.append(f"| {name} | {outcome.verdict} | {seconds:.0f} | {detail} |")
    lines += [f"\n{outcome.table}" for outcome, _ in results.values() if outcome.table]
    path = logs / "hardware.md"
    path.write_text("\n".join(lines) + "\n")
    return path
