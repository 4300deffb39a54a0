"""The KV cache and the recurrent states, preallocated. Each sequence has a slot: a contiguous range of positions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from devicemark.engine.memory import discard, lazy_zeros


@dataclass(eq=False)
class Slot:
    # Its index in the recurrent states.
    row: int
    start: int = 0
    size: int = 0


@dataclass(frozen=True)
class Chunk:
    """One sequence's tokens in a step, starting at `position`. Only the last `logits_to_keep` need logits."""

    slot: Slot
    position: int
    tokens: list[int]
    logits_to_keep: int

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)

    def window_start(self, window: int | None) -> int:
        """The earliest position that any of its tokens attends to."""
        return max(0, self.position - window + 1) if window else 0


def chunk_offsets(chunks: list[Chunk]) -> list[int]:
    """Where each chunk starts in the packed row, followed by the row's length."""
    return [0, *accumulate(len(chunk.tokens) for chunk in chunks)]


class Cache:
    """`capacity` is in tokens, and `rows` is the most sequences that it can hold.

    Slots that will grow should be `spread` evenly, so that most never have to move.
    """

    def __init__(self, capacity: int, rows: int, spread: bool = False) -> None:
        self.capacity, self.rows, self._spacing = capacity, rows, capacity // rows if spread else 0
        self.slots: list[Slot] = []
        # By layer, each [heads, capacity, width]. Where they are compressed, each of the two is several tensors.
        self.keys_and_values: dict[int, list[torch.Tensor]] = {}
        # By layer and kind, each [rows, ...].
        self.states: dict[tuple[int, str, int], torch.Tensor] = {}
        self._saved_states: dict[tuple[int, str, int], torch.Tensor] = {}

    @property
    def free(self) -> int:
        return self.capacity - sum(slot.size for slot in self.slots)

    def bytes_per_token(self) -> int:
        return sum(tensor.nbytes for tensor in self._kv_tensors()) // self.capacity

    def bytes_per_row(self) -> int:
        return sum(state.nbytes for state in self.states.values()) // self.rows

    def open(self, size: int) -> Slot:
        row = min(set(range(self.rows)) - {slot.row for slot in self.slots})
        self.slots.append(slot := Slot(row, row * self._spacing))
        self.grow(slot, size)
        return slot

    def close(self, slot: Slot) -> None:
        self.slots.remove(slot)
        for tensor in self._kv_tensors():
            discard(tensor[:, slot.start : slot.start + slot.size])

    def grow(self, slot: Slot, size: int) -> None:
        """The caller must check that there is enough `free` space."""
        others = sorted((other for other in self.slots if other is not slot), key=lambda other: other.start)
        starts = [0, *(other.start + other.size for other in others)]
        ends = [*(other.start for other in others), self.capacity]
        gaps = [(start, end) for start, end in zip(starts, ends, strict=True) if end - start >= size]
        if not any(start <= slot.start and slot.start + size <= end for start, end in gaps):
            if gaps:
                self._move(slot, gaps[0][0])
            else:
                self._compact_around(slot, others)
        slot.size = size

    def copy(self, source: Slot, target: Slot, length: int) -> None:
        for tensor in self._kv_tensors():
            tensor[:, target.start : target.start + length] = tensor[:, source.start : source.start + length]
        for state in self.states.values():
            state[target.row] = state[source.row]

    def save_state(self, slot: Slot) -> None:
        for name, state in self.states.items():
            if name not in self._saved_states:
                self._saved_states[name] = lazy_zeros(state.shape, state.dtype, state.device)
            self._saved_states[name][slot.row] = state[slot.row]

    def restore_state(self, slot: Slot) -> None:
        for name, state in self.states.items():
            state[slot.row] = self._saved_states[name][slot.row]

    def write(self, layer: int, positions: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        """`key` and `value` are [heads, tokens, width]."""
        tensors = self.layer_tensors(layer, len(key), (key.shape[2], value.shape[2]), key.dtype, key.device)
        for tensor, new in zip(tensors, (key, value), strict=True):
            tensor.index_copy_(1, positions, new)

    def layer_tensors(
        self, layer: int, heads: int, widths: Iterable[int], dtype: torch.dtype, device: torch.device
    ) -> list[torch.Tensor]:
        if layer not in self.keys_and_values:
            self.keys_and_values[layer] = [lazy_zeros((heads, self.capacity, width), dtype, device) for width in widths]
        return self.keys_and_values[layer]

    def state_for(
        self, name: tuple[int, str, int], shape: Sequence[int], dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        if name not in self.states:
            self.states[name] = lazy_zeros((self.rows, *shape), dtype, device, dense=True)
        return self.states[name]

    def _compact_around(self, slot: Slot, others: list[Slot]) -> None:
        """Moves the slots so that all the free space comes just after `slot`."""
        before = [other for other in others if other.start < slot.start]
        edge = 0
        for other in (*before, slot):
            self._move(other, edge)
            edge += other.size
        edge = self.capacity
        for other in reversed(others[len(before) :]):
            edge -= other.size
            self._move(other, edge)

    def _move(self, slot: Slot, start: int) -> None:
        if start != slot.start and slot.size:
            overlaps = abs(start - slot.start) < slot.size
            for tensor in self._kv_tensors():
                contents = tensor[:, slot.start : slot.start + slot.size]
                tensor[:, start : start + slot.size] = contents.clone() if overlaps else contents
        slot.start = start

    def _kv_tensors(self) -> list[torch.Tensor]:
        return [tensor for tensors in self.keys_and_values.values() for tensor in tensors]
