"""Teacher forcing on the engine: many tokens in one forward pass, with logits for only those."""

import inspect
import math
import os
from collections.abc import Callable

import torch

from devicemark.core.sampler import possible_draws
from devicemark.core.sampling import Draws
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.engine import Engine
from devicemark.engine.layout import rope_boundary
from devicemark.engine.memory import is_out_of_memory, no_memory_left
from devicemark.engine.packed import PackedModel
from devicemark.support.errors import not_finite
from devicemark.verifier.teacher_forcing.search import Prediction
from devicemark.verifier.teacher_forcing.tolerance import Tolerance

# The logits of this many tokens take 134 MB with a vocabulary of 262,144.
_MOST_GUESSES = 128
_TOP_K = 8
_PREFILL_TOKENS = 512
# Enough for a long prompt and a reply at the protocol's cap.
_INITIAL_CAPACITY = 5632
# The search often backtracks after fewer guesses than this, so no recurrent state is saved for them.
_SETTLED_GUESSES = 8


class EnginePredictor:
    def __init__(self, engine: Engine, check_tokens: Callable[[list[list[int]]], None]) -> None:
        self._engine, self._check_tokens, self._boundary = engine, check_tokens, rope_boundary(engine.model)
        self._sequence = engine.packed and _CachedSequence(engine.packed)
        self.most_guesses = 1 if self._sequence and self._sequence.token_by_token else _MOST_GUESSES

    def predict(
        self, prompt: list[int], reply: list[int], guesses: list[int], draws: Draws | None, tolerance: Tolerance
    ) -> list[Prediction]:
        self._check_tokens([prompt, guesses])
        known = prompt + reply
        if self._boundary and len(known) <= self._boundary:
            # LongRoPE changes its frequencies at the boundary, so one pass must not cross it.
            guesses = guesses[: self._boundary + 1 - len(known)]
        tokens = known + guesses[:-1]
        try:
            with self._engine.running():
                if self._sequence:
                    logits = self._sequence.logits(tokens, len(guesses), len(prompt))
                else:
                    logits = self._without_cache(tokens, len(guesses))
                if draws:
                    return [
                        _drawn(row, guesses[at], draws, len(reply) + at, tolerance) for at, row in enumerate(logits)
                    ]
                return _predictions(logits, guesses)
        except Exception as error:
            if is_out_of_memory(error):
                raise no_memory_left() from error
            raise

    def _without_cache(self, tokens: list[int], wanted: int) -> torch.Tensor:
        """For a model on the plain path, whose cache cannot be relied on to roll back or to take several tokens."""
        model = self._engine.model
        keep = {"logits_to_keep": wanted} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}
        input_ids = torch.tensor([tokens], device=model.device)
        logits: torch.Tensor = model(input_ids=input_ids, use_cache=False, **keep).logits
        return logits[0, -wanted:]


def _predictions(logits: torch.Tensor, guesses: list[int]) -> list[Prediction]:
    best, tokens = logits.float().topk(_TOP_K)
    top = best[:, :1]
    if not top.isfinite().all():
        raise not_finite()
    guess_gaps = top - logits.gather(1, torch.tensor(guesses, device=logits.device)[:, None])
    rows = zip(tokens.tolist(), (top - best).tolist(), guesses, guess_gaps.tolist(), top.tolist(), strict=True)
    return [
        Prediction(dict(zip(likeliest, gaps, strict=True)), guess, gap, logit)
        for likeliest, gaps, guess, [gap], [logit] in rows
    ]


def _drawn(logits: torch.Tensor, guess: int, draws: Draws, nth: int, tolerance: Tolerance) -> Prediction:
    if not math.isfinite(top := float(logits.max())):
        raise not_finite()
    gaps = possible_draws(logits.float().cpu().numpy(), draws, nth, tolerance.at(top), guess)
    return Prediction(gaps, guess, gaps.get(guess, math.inf), top)


class _CachedSequence:
    """One sequence in the KV cache. The prefix that the next sequence shares with it is reused."""

    _cached: list[int]
    # The length at which a recurrent state was last saved.
    _saved: int

    def __init__(self, packed: PackedModel) -> None:
        self._packed, self._recurrent = packed, bool(packed.layout.mixers)
        # Mamba-2's bounds on its time step hold for a prefill, but not for the single tokens of a reply.
        self.token_by_token = any(
            tuple(getattr(mixer, "time_step_limit", (0, torch.inf))) != (0, torch.inf) for mixer in packed.layout.mixers
        )
        self._open(_INITIAL_CAPACITY)

    def logits(self, tokens: list[int], wanted: int, prompt_length: int) -> torch.Tensor:
        """Returns the logits of the last `wanted` tokens."""
        if len(tokens) > self._cache.capacity:
            self._open(2 * len(tokens))
        settled = tokens[:-wanted]
        common, boundary = len(os.path.commonprefix([self._cached, settled])), self._packed.layout.rope_boundary
        if boundary and common <= boundary < max(len(tokens), len(self._cached)):
            # Crossing LongRoPE's boundary invalidates the cache, so all is computed again, as in generate().
            self._cached = []
            return self._feed(tokens, wanted)
        self._roll_back(common)
        if self.token_by_token:
            return self._as_generated(tokens, prompt_length)
        while len(self._cached) < len(settled):
            self._feed(settled[len(self._cached) :][:_PREFILL_TOKENS], 0)
        if self._recurrent and (wanted >= _SETTLED_GUESSES or not self._saved):
            self._cache.save_state(self._slot)
            self._saved = len(self._cached)
        return self._feed(tokens[-wanted:], wanted)

    def _as_generated(self, tokens: list[int], prompt_length: int) -> torch.Tensor:
        while True:
            logits = self._feed(tokens[len(self._cached) : max(prompt_length, len(self._cached) + 1)], 1)
            if len(self._cached) == len(tokens):
                return logits

    def _roll_back(self, length: int) -> None:
        """A recurrent state can return only to where it was saved, or to the start."""
        if self._recurrent and length < len(self._cached):
            if length < self._saved:
                self._saved = 0
            if self._saved:
                self._cache.restore_state(self._slot)
            length = self._saved
        del self._cached[length:]

    def _feed(self, tokens: list[int], wanted: int) -> torch.Tensor:
        logits = self._packed.step(self._cache, [Chunk(self._slot, len(self._cached), tokens, wanted)])
        self._cached += tokens
        return logits

    def _open(self, capacity: int) -> None:
        self._cache = Cache(capacity, 1)
        self._slot, self._saved = self._cache.open(capacity), 0
        self._cached = []
