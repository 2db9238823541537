"""Bridge's offline packing: whole rows, shuffled, each in the first pack that has room."""

from __future__ import annotations

import random
from collections.abc import Mapping

from .request import Packing


def pack(lengths: Mapping[int, int], packing: Packing, seed: int) -> list[list[int]]:
    """Groups the keys of `lengths`. A sequence of n tokens takes n - 1 positions."""
    size, multiple = packing.packed_sequence_size, packing.pad_seq_to_mult
    order = list(lengths)
    random.Random(seed).shuffle(order)
    # A binary tree over the packs holds the most room under each node, so a search is logarithmic.
    n_leaves = 1 << len(order).bit_length()
    room = [size] * (2 * n_leaves)
    packs: dict[int, list[int]] = {}
    for sequence in order:
        need = min(size, -(-(lengths[sequence] - 1) // multiple) * multiple)
        node = 1
        while node < n_leaves:
            node = 2 * node + (room[2 * node] < need)
        packs.setdefault(node, []).append(sequence)
        room[node] -= need
        while node := node // 2:
            room[node] = max(room[2 * node], room[2 * node + 1])
    return list(packs.values())
