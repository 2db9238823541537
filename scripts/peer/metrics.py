"""Lines of the metrics file, which both trainers write, as curves to compare."""

import math
import statistics
from collections.abc import Iterable, Sequence

from peer.settings import Settings

Line = dict[str, float]
Curves = dict[str, list[float]]

# Those that an oracle's expected.json may hold.
CURVES = ("loss", "grad_norm", "lr", "valid_loss", "test_loss")

# The relative error that fp32 arithmetic in another order may cause.
TOLERANCE = 1e-5

# Dropped from the timings: they compile, touch memory for the first time, and make Adam's state.
WARM_UP_UPDATES = 2


def curves(lines: Iterable[Line]) -> Curves:
    by_key: Curves = {}
    for line in lines:
        for key, value in line.items():
            by_key.setdefault(key, []).append(value)
    return by_key


def deviation(got: Sequence[float], want: Sequence[float]) -> float:
    """The largest relative error. A NaN counts as infinite, so that no bound lets it pass."""
    errors = [abs(a - b) / (abs(b) or 1.0) for a, b in zip(got, want, strict=True)]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def tokens_per_second(settings: Settings, run: Curves) -> float:
    batch_tokens: int = settings["train.global_batch_size"] * settings["model.seq_length"]
    return 1000 * batch_tokens / statistics.mean(run["step_ms"][WARM_UP_UPDATES:])
