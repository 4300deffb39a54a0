"""transformers' own model, run on one row that packs many sequences with no padding."""

from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from transformers import AttentionInterface

from devicemark.engine.anatomy import Anatomy, Unsupported, read_anatomy
from devicemark.engine.attention import CachedAttention, InPlaceAttention
from devicemark.engine.batched_attention import BatchedAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu.attention import CompiledAttention
from devicemark.engine.cpu.mixers import CompiledRecurrence
from devicemark.engine.cpu.model import CompiledModel
from devicemark.engine.recurrent import Recurrence

Tensor = torch.Tensor
_IMPLEMENTATION = "devicemark"
_NO_LIMIT = (0, float("inf"))
_HARMLESS_ARGUMENTS = {"dropout", "position_ids", "use_cache", "return_dict", "is_causal", "logits_to_keep"}


class Attention(Protocol):
    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor: ...


@dataclass(frozen=True)
class _Step:
    anatomy: Anatomy
    attention: Attention
    recurrence: Recurrence | None


_step: ContextVar[_Step] = ContextVar("step")


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    step = _step.get()
    # A short self-check cannot see a window or a soft cap at work, so these are refused by name.
    for name, given in others.items():
        if given is not None and given is not False and name not in _HARMLESS_ARGUMENTS:
            raise Unsupported(f"its attention takes `{name}`")
    if attention_mask is not None or sliding_window != step.anatomy.windows[module.layer_idx]:
        raise Unsupported("it masks attention in a way of its own")
    return step.attention.attend(module.layer_idx, query, key, value, scaling, sliding_window), None


def _mix(layer: int, forward: Any, hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
    recurrence = _step.get().recurrence
    assert recurrence
    return recurrence.mix(layer, forward, hidden_states)


AttentionInterface.register(_IMPLEMENTATION, _attend)


class PackedModel:
    """Takes over the model's attention and recurrent layers until `restore`."""

    def __init__(self, model: Any, batched: bool, compiled: CompiledModel | None = None) -> None:
        self.model, self.batched, self.compiled = model, batched, compiled
        self.dtype: torch.dtype = compiled.toolkit.dtype if compiled else model.dtype
        self.device: torch.device = model.device
        self.anatomy = read_anatomy(model)
        # The towers of a multimodal model never run here, and some cannot change their attention.
        decoder = model.get_decoder()
        self._text_model = decoder if hasattr(decoder, "set_attn_implementation") else model
        self._own_implementation = self._text_model.config._attn_implementation
        self.take_over()

    @property
    def reads_any_chunks(self) -> bool:
        """Whether a step costs no more for having chunks of many lengths."""
        return self.compiled.has_every_mixer if self.compiled else not self.anatomy.mixers

    @property
    def checks_drafts(self) -> bool:
        # Mamba-2's bounds on its time step hold for a chunk of tokens, but not for one.
        limits = {tuple(getattr(mixer, "time_step_limit", _NO_LIMIT)) for mixer in self.anatomy.mixers}
        return self.reads_any_chunks and limits <= {_NO_LIMIT}

    def take_over(self) -> None:
        self._text_model.set_attn_implementation(_IMPLEMENTATION)
        for mixer in self.anatomy.mixers:
            mixer.forward = partial(_mix, mixer.layer_idx, mixer.forward)

    def restore(self) -> None:
        self._text_model.set_attn_implementation(self._own_implementation)
        for mixer in self.anatomy.mixers:
            mixer.forward = mixer.forward.args[1]

    def step(self, cache: Cache, chunks: list[Chunk]) -> Tensor:
        """The logits that the chunks want, in order."""
        attention = self._attention(cache, chunks)
        ends = zip(chunks, attention.offsets[1:], strict=True)
        return self.forward(
            [token for chunk in chunks for token in chunk.tokens],
            [position for chunk in chunks for position in range(chunk.position, chunk.end)],
            [row for chunk, end in ends for row in range(end - chunk.wanted, end)],
            attention,
            self.recurrence(cache, chunks) if self.anatomy.mixers else None,
        )

    def _attention(self, cache: Cache, chunks: list[Chunk]) -> CachedAttention:
        if self.compiled:
            return CompiledAttention(self.compiled.toolkit, cache, chunks)
        return (BatchedAttention if self.batched else InPlaceAttention)(cache, chunks, self.device)

    def recurrence(self, cache: Cache, chunks: list[Chunk]) -> Recurrence:
        if self.compiled:
            return CompiledRecurrence(self.compiled.mixers, cache, chunks, self.anatomy.states_per_mixer)
        return Recurrence(cache, chunks, self.anatomy.states_per_mixer, self.device)

    def mix_alone(self, mixer: Any, cache: Cache, chunk: Chunk, hidden: Tensor) -> Tensor:
        """One recurrent layer's part of a step."""
        return self.recurrence(cache, [chunk]).mix(mixer.layer_idx, mixer.forward.args[1], hidden)

    def forward(
        self,
        tokens: list[int],
        positions: list[int],
        wanted: list[int],
        attention: Attention,
        recurrence: Recurrence | None = None,
    ) -> Tensor:
        ids, position_ids = torch.tensor([[tokens], [positions]], device=self.device)
        rows = torch.tensor(wanted or [0], device=self.device)
        mark = _step.set(_Step(self.anatomy, attention, recurrence))
        try:
            with self.compiled.rotating() if self.compiled else nullcontext():
                logits: Tensor = self.model(
                    input_ids=ids, position_ids=position_ids, use_cache=False, logits_to_keep=rows
                ).logits
        finally:
            _step.reset(mark)
        return logits[0, : len(wanted)]
