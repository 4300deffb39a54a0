"""One decode step of a gated delta net, for Qwen3.5's layers where no fused kernel is installed.

transformers' own passes over the state twice as often, and the state is most of a step's memory traffic.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

_FUNCTION = "torch_recurrent_gated_delta_rule"
_L2_NORM_EPSILON = 1e-6


@contextmanager
def in_place_delta_rule(mixers: list[Any]) -> Iterator[None]:
    """The layers must be given copies of their states. The self-check compares the result with transformers' own."""
    files = {sys.modules.get(type(mixer).__module__) for mixer in mixers if not _has_fused_kernel()}
    originals = {file: getattr(file, _FUNCTION) for file in files if hasattr(file, _FUNCTION)}
    for file, original in originals.items():
        setattr(file, _FUNCTION, partial(_step, original))
    try:
        yield
    finally:
        for file, original in originals.items():
            setattr(file, _FUNCTION, original)


@cache
def _has_fused_kernel() -> bool:
    """transformers uses flash-linear-attention's, if that is installed."""
    return find_spec("fla") is not None


def _step(original: Any, query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Any:
    """Each is [sequences, tokens, heads, width], and the state is [sequences, heads, key width, value width]."""
    state = options.get("initial_state")
    is_usual = options.get("use_qk_l2norm_in_kernel") and options.get("output_final_state") and query.shape[1] == 1
    if not is_usual or state is None or state.dtype != torch.float32:
        return original(query, key, value, **options)
    group, states = value.shape[2] // key.shape[2], state.flatten(0, 1)
    queries, keys = (_unit(one.float()).repeat_interleave(group, 2).view(len(states), 1, -1) for one in (query, key))
    decay, beta = (options[name].float().reshape(-1, 1, 1) for name in ("g", "beta"))
    states.mul_(decay.exp())
    states.baddbmm_(keys.mT, (value.float().reshape(len(states), 1, -1) - keys @ states) * beta)
    result = queries * queries.shape[-1] ** -0.5 @ states
    return result.view(value.shape).to(query.dtype), states.view(state.shape)


def _unit(rows: Tensor) -> Tensor:
    return rows * ((rows * rows).sum(-1, keepdim=True) + _L2_NORM_EPSILON).rsqrt()
