"""Runs stages of scripts/gpu-check side by side, under a deadline, each with a log of its own."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from peer.gpu.stages import FAILED, Options, Outcome

Check = Callable[[Options], Outcome]


class Attempt:
    """A stage in a process group of its own."""

    def __init__(self, name: str, check: Check, options: Options) -> None:
        self.started = time.monotonic()
        path = options.logs / f"{name}.log"
        path.write_text("")
        self.log, self.unfinished_line = path.open(errors="replace"), ""
        self.receiver, sender = multiprocessing.Pipe(duplex=False)

        def work() -> None:
            os.setpgid(0, 0)
            with path.open("a") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            try:
                sender.send(check(options))
            except SystemExit as failure:
                print(failure)
                sender.send(Outcome(FAILED, last_cause(str(failure))))

        self.child = multiprocessing.get_context("fork").Process(target=work)
        self.child.start()
        sender.close()

    def outcome(self, deadline: float) -> Outcome | None:
        """None while the stage is running."""
        if not self.receiver.poll():
            is_late = time.monotonic() > deadline
            limit = f"stopped at its limit of {deadline - self.started:.0f} s"
            return Outcome(FAILED, limit) if is_late else None
        try:
            outcome: Outcome = self.receiver.recv()
            return outcome
        except EOFError:
            return Outcome(FAILED, "it crashed; see its log")

    def echo(self, prefix: str) -> None:
        *lines, self.unfinished_line = (self.unfinished_line + self.log.read()).split("\n")
        for line in lines:
            print(prefix + line)

    def end(self) -> None:
        assert self.child.pid
        with suppress(ProcessLookupError):
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.join()
        self.log.close()


def last_cause(message: str) -> str:
    """A trainer's failure is its output, and then its command."""
    return message.splitlines()[-2:][0][:120]


def run_together(
    checks: Mapping[str, Check], options: Options, deadline: float
) -> dict[str, tuple[Outcome, float]]:
    """Returns each stage's outcome and seconds. All that they started has ended by then."""
    running = {name: Attempt(name, check, options) for name, check in checks.items()}
    results = {}
    try:
        while running:
            time.sleep(0.1)
            for name, attempt in list(running.items()):
                outcome = attempt.outcome(deadline)
                attempt.echo(f"{name}: " if len(checks) > 1 else "")
                if outcome:
                    results[name] = outcome, time.monotonic() - attempt.started
                    running.pop(name).end()
    finally:
        for attempt in running.values():
            attempt.end()
    return {name: results[name] for name in checks}
