"""Continuous batching: each step packs the next tokens of every running sequence, and one that ends makes room."""

import os
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, repeat

from devicemark.core.events import Events, Finished, Generated, Partial
from devicemark.core.request import TokenRequest
from devicemark.core.sampler import draw
from devicemark.engine.cache import Cache, Chunk, Slot
from devicemark.engine.drafts import Drafter, Numerals
from devicemark.engine.memory import is_out_of_memory, no_memory_left, return_freed_memory
from devicemark.engine.packed import PackedModel, greedy_choices
from devicemark.support.errors import not_finite

_GROWTH = 256
_SHORTEST_SHARED_PREFIX = 8
# Each prompt of a step is a batch of its own in transformers' own recurrent layers.
_RECURRENT_PROMPTS = 4
# Freed memory is returned this often, and after a prefill, whose temporary tensors are the largest.
_STEPS_BETWEEN_TRIMS, _LARGE_CHUNK = 64, 100


@dataclass(frozen=True)
class BatchLimits:
    sequences: int
    step_tokens: int
    longest_draft: int
    cache_tokens: int


@dataclass
class StepStats:
    steps: int = 0
    step_seconds: float = 0
    # A chunk is one sequence's part of a step.
    chunks: int = 0
    tokens_fed: int = 0
    logit_rows: int = 0
    # Before any window: the cached positions of each chunk, and those of each of its tokens.
    positions_read: int = 0
    positions_attended: int = 0
    drafted: int = 0
    drafts_accepted: int = 0
    most_sequences: int = 0
    out_of_memory: int = 0
    # Copied from the cache to a branch, and so not prefilled again.
    tokens_branched: int = 0

    def add_step(self, chunks: list[Chunk], seconds: float) -> None:
        self.steps += 1
        self.step_seconds += seconds
        self.chunks += len(chunks)
        self.most_sequences = max(self.most_sequences, len(chunks))
        for chunk in chunks:
            self.tokens_fed += len(chunk.tokens)
            self.logit_rows += chunk.logits_to_keep
            self.positions_read += chunk.end
            self.positions_attended += len(chunk.tokens) * (chunk.position + 1 + chunk.end) // 2


@dataclass(eq=False)
class _Sequence:
    request: TokenRequest
    tokens: list[int]
    reply: list[int] = field(default_factory=list)
    slot: Slot = field(default_factory=lambda: Slot(0))
    drafter: Drafter | None = None
    cached: int = 0
    past_rope_boundary: bool = False


def _choices(model: PackedModel, cache: Cache, plan: list[tuple[_Sequence, Chunk]]) -> list[Iterable[int]]:
    """For each chunk, the token after each of its rows. One is drawn only if the draft was right up to it."""
    chunks, choices, start = [chunk for _, chunk in plan], list[Iterable[int]](), 0
    logits = model.step(cache, chunks) if any(sequence.request.draws for sequence, _ in plan) else None
    greedy = model.greedy_step(cache, chunks) if logits is None else greedy_choices(logits)
    for sequence, chunk in plan:
        rows, start = slice(start, start + chunk.logits_to_keep), start + chunk.logits_to_keep
        if logits is not None and (draws := sequence.request.draws):
            choices.append(map(draw, logits[rows].float().cpu().numpy(), repeat(draws), count(len(sequence.reply))))
        else:
            choices.append(greedy[rows])
    return choices


def max_sequences_per_request(requests: Sequence[TokenRequest]) -> int:
    return 1 + max(len(request.branch_points) for request in requests)


class Scheduler:
    def __init__(
        self,
        model: PackedModel,
        requests: Sequence[TokenRequest],
        limits: BatchLimits,
        numerals: Numerals,
        counts: StepStats,
    ) -> None:
        self._model, self.limits, self._numerals, self._counts = model, limits, numerals, counts
        self._longest = max(request.max_length for request in requests)
        self._max_tokens = max(request.max_length - len(request.prompt) for request in requests)
        self._rows_per_request = max_sequences_per_request(requests)
        self._boundary = model.layout.rope_boundary or self._longest
        self._waiting = deque(_Sequence(request, list(request.prompt)) for request in requests)
        self._running: list[_Sequence] = []
        shared = os.path.commonprefix([request.prompt[:-1] for request in requests])
        self._prefix = list(shared) if len(requests) > 1 and len(shared) >= _SHORTEST_SHARED_PREFIX else []
        self._generated, self._finished = 0, 0

    def run(self) -> Events[TokenRequest]:
        while self._waiting:
            try:
                self._open_cache()
                while self._waiting or self._running:
                    self._admit()
                    yield from self._step()
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                self._shrink(error)

    def _open_cache(self) -> None:
        needed = sum(self._max_length(sequence) for sequence in self._waiting)
        if self._rows_per_request > 1:
            needed = len(self._waiting) * self._rows_per_request * self._longest
        # One is for the shared prefix.
        rows = self.limits.sequences * self._rows_per_request + 1
        capacity = min(self.limits.cache_tokens, needed, rows * self._longest)
        self._cache = Cache(max(capacity, self._longest) + len(self._prefix), rows, spread=capacity < needed)
        # Where every sequence can have its whole room from the start, none is ever moved.
        self._first_slot_size = self._longest if capacity == needed else _GROWTH
        self._prefix_slot = self._cache.open(len(self._prefix))
        for at in range(0, len(self._prefix), self.limits.step_tokens):
            self._model.step(
                self._cache, [Chunk(self._prefix_slot, at, self._prefix[at:][: self.limits.step_tokens], 0)]
            )

    def _shrink(self, error: Exception) -> None:
        """Halve everything. Running sequences keep their tokens, and are prefilled again."""
        old = self.limits
        self.limits = replace(
            old,
            sequences=max(1, min(old.sequences, len(self._running) or old.sequences) // 2),
            step_tokens=max(16, old.step_tokens // 2),
            cache_tokens=max(self._longest, min(old.cache_tokens, self._cache.capacity) // 2),
        )
        if self.limits == old:
            raise no_memory_left() from error
        self._counts.out_of_memory += 1
        self._waiting.extendleft(reversed(self._running))
        self._running = []

    def _max_length(self, sequence: _Sequence) -> int:
        return len(sequence.request.prompt) + sequence.request.max_tokens

    def _can_hold(self, size: int, held: int) -> bool:
        """The largest sequence must always have room to reach the cap, so that one of them can always end."""
        largest = max([size, *(sequence.slot.size for sequence in self._running)])
        free = self._cache.free - (size - held)
        return free >= 0 and free + largest >= self._longest

    def _admit(self) -> None:
        # Tokens spent for each reply ended estimates a reply's length without the bias of short ones ending first.
        expected = (self._generated + self._max_tokens // 4) // (self._finished + 1)

        def likely_size(sequence: _Sequence) -> int:
            return min(self._max_length(sequence), len(sequence.tokens) + expected)

        committed = sum(map(likely_size, self._running))
        while self._waiting and len(self._running) < self.limits.sequences:
            sequence = self._waiting[0]
            size = min(self._max_length(sequence), len(sequence.tokens) + self._first_slot_size)
            committed += likely_size(sequence)
            if self._running and not (committed <= self._cache.capacity and self._can_hold(size, 0)):
                return
            self._start(sequence, size, self._prefix_slot, len(self._prefix))

    def _start(self, sequence: _Sequence, size: int, source: Slot, cached: int) -> None:
        """`source` holds the sequence's first `cached` tokens."""
        sequence.slot, sequence.cached, sequence.past_rope_boundary = self._cache.open(size), cached, False
        if cached:
            self._cache.copy(source, sequence.slot, cached)
        if self.limits.longest_draft:
            sequence.drafter = Drafter(sequence.tokens, self._numerals)
        self._waiting.remove(sequence)
        self._running.append(sequence)

    def _branch(self, parent: _Sequence, requests: list[TokenRequest]) -> None:
        """A branch takes a copy of its parent's cache. Where that cannot be, it is prefilled like any prompt."""
        branches = [_Sequence(request, list(request.prompt)) for request in requests]
        self._waiting.extendleft(branches)
        for branch in branches:
            shared = min(parent.cached, len(os.path.commonprefix([parent.tokens, branch.tokens[:-1]])))
            size = min(self._max_length(branch), len(branch.tokens) + self._first_slot_size)
            # A recurrent state cannot be taken back to an earlier token.
            can_copy = not parent.past_rope_boundary and (shared == parent.cached or not self._cache.states)
            if can_copy and len(self._cache.slots) < self._cache.rows and self._can_hold(size, 0):
                self._start(branch, size, parent.slot, shared)
                self._counts.tokens_branched += shared

    def _reserve(self, sequence: _Sequence, end: int) -> bool:
        if end > sequence.slot.size:
            size = min(self._max_length(sequence), end + max(_GROWTH, end // 4))
            if not self._can_hold(size, sequence.slot.size):
                return False
            self._cache.grow(sequence.slot, size)
        return True

    def _plan(self) -> list[tuple[_Sequence, Chunk]]:
        ready = [sequence for sequence in self._running if self._reserve(sequence, len(sequence.tokens))]
        # Branches past the limit keep their cache, and wait.
        ready = ready[: self.limits.sequences]
        # One row cannot mix the two rotations. A sequence that crosses is prefilled again, whole, as generate() does.
        if beyond := [sequence for sequence in ready if len(sequence.tokens) > self._boundary]:
            for sequence in beyond:
                if not sequence.past_rope_boundary:
                    sequence.cached, sequence.past_rope_boundary = 0, True
                    return [(sequence, Chunk(sequence.slot, 0, list(sequence.tokens), 1))]
            ready = beyond
        ready = [sequence for sequence in ready if not self._waits_for_a_twin(sequence, ready)]
        decoding = [sequence for sequence in ready if len(sequence.tokens) - sequence.cached == 1]
        prefilling = [sequence for sequence in ready if len(sequence.tokens) - sequence.cached > 1]
        room = self.limits.step_tokens
        plan = []
        for sequence in decoding:
            draft = self._draft(sequence, room, len(decoding))
            room -= len(draft)
            if draft:
                self._cache.save_state(sequence.slot)
            plan.append(
                (sequence, Chunk(sequence.slot, sequence.cached, [sequence.tokens[-1], *draft], 1 + len(draft)))
            )
        for sequence in prefilling if self._model.supports_ragged_chunks else prefilling[:_RECURRENT_PROMPTS]:
            if tokens := sequence.tokens[sequence.cached : sequence.cached + room]:
                room -= len(tokens)
                is_last = sequence.cached + len(tokens) == len(sequence.tokens)
                plan.append((sequence, Chunk(sequence.slot, sequence.cached, tokens, int(is_last))))
        return plan

    def _waits_for_a_twin(self, sequence: _Sequence, ready: list[_Sequence]) -> bool:
        """An item's samples have one prompt. The first computes its cache, and the others copy it."""
        prompt, length = sequence.request.prompt, len(sequence.request.prompt) - 1
        if sequence.cached >= length or self._model.layout.mixers or self._model.layout.rope_boundary:
            return False
        twin = max((one for one in ready if one.request.prompt == prompt), key=lambda one: one.cached)
        if twin.cached < length:
            return twin is not sequence
        self._cache.copy(twin.slot, sequence.slot, length)
        sequence.cached = length
        return False

    def _draft(self, sequence: _Sequence, room: int, batch_size: int) -> list[int]:
        if sequence.drafter is None:
            return []
        length = len(sequence.tokens)
        end = self._max_length(sequence) - 1
        if not sequence.past_rope_boundary:
            end = min(end, self._boundary)
        # The step must end where a branch begins, or a recurrent state would be past it.
        ahead = [point - len(sequence.reply) for point in sequence.request.branch_points]
        end = min([end, *(length + tokens - 1 for tokens in ahead if tokens > 0)])
        # A CPU step of a few tokens is bound by memory, and a GPU step nearly always is: a wrong guess is then cheap.
        cheap = self._model.batched or batch_size <= 4
        draft = sequence.drafter.propose(min(self.limits.longest_draft, room, end - length), cheap)
        return draft if self._reserve(sequence, length + len(draft)) else draft[: sequence.slot.size - length]

    def _step(self) -> Events[TokenRequest]:
        plan = self._plan()
        # Planning may move a slot, but a chunk holds the slot itself and so follows it.
        chunks, start = [chunk for _, chunk in plan], time.perf_counter()
        choices = _choices(self._model, self._cache, plan)
        self._counts.add_step(chunks, time.perf_counter() - start)
        if self._counts.steps % _STEPS_BETWEEN_TRIMS == 0 or any(len(one.tokens) > _LARGE_CHUNK for one in chunks):
            return_freed_memory(self._model.device)
        before = self._generated
        ended = [one for (one, chunk), chosen in zip(plan, choices, strict=True) if self._advance(one, chunk, chosen)]
        yield Generated(self._generated - before)
        for sequence in ended:
            self._running.remove(sequence)
            self._finished += 1
            yield Finished(sequence.request, sequence.request.reply(sequence.reply))
        for sequence, chunk in plan:
            if sequence.cached < chunk.end and self._cache.states:
                # The state has taken in a wrong guess. The next step feeds the right tokens again, with the new one.
                self._cache.restore_state(sequence.slot)
                sequence.cached = chunk.position
            if chunk.logits_to_keep and sequence.request.branch_points:
                yield (partial := Partial(sequence.request, sequence.reply))
                self._branch(sequence, partial.branches)
        for sequence in ended:
            self._cache.close(sequence.slot)

    def _advance(self, sequence: _Sequence, chunk: Chunk, chosen: Iterable[int]) -> bool:
        """Keep the model's own choices for as long as the draft predicted them. Returns whether the reply ended."""
        draft = chunk.tokens[len(chunk.tokens) - chunk.logits_to_keep + 1 :]
        self._counts.drafted += len(draft)
        sequence.cached = chunk.end - len(draft)
        for token, guess in zip(chosen, [*draft, None], strict=False):
            if token < 0:
                raise not_finite()
            sequence.tokens.append(token)
            sequence.reply.append(token)
            self._generated += 1
            if sequence.request.is_finished(sequence.reply):
                return True
            if sequence.drafter:
                sequence.drafter.add(token)
            if token != guess:
                break
            sequence.cached += 1
            self._counts.drafts_accepted += 1
        return False
