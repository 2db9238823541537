"""Compares the starts of texts, or of lists."""

from __future__ import annotations

from collections.abc import Sequence


def n_shared(a: Sequence[object], b: Sequence[object]) -> int:
    """The length of their common prefix."""
    n = min(len(a), len(b))
    return n if a[:n] == b[:n] else next(at for at in range(n) if a[at] != b[at])
