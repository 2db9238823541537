"""Lines of the metrics file, which both trainers write, as curves to compare."""

import math
from collections.abc import Iterable, Sequence

Line = dict[str, float]
Curves = dict[str, list[float]]

# The relative error that fp32 arithmetic in another order may cause.
TOLERANCE = 1e-5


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
