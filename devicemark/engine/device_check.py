"""Compares a GPU's results with the CPU's, on the model's own weights.

The self-check compares a device with itself, on low token ids. It cannot see a fault such as that of torch 2.13 on MPS,
where an embedding table reads as zeros past its element 2**31.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear

from devicemark.engine.attention import InPlaceAttention
from devicemark.engine.batched_attention import BatchedAttention
from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.cpu.context import sample
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS
from devicemark.support.errors import DevicemarkError

_SAMPLED_ROWS = 8
_HISTORIES = (300, 700, 1100, 2300)
# Far above 16-bit rounding error, and far below the error from a wrong row.
_TOLERANCE = 0.05


def check_device(model: Any) -> None:
    """Tries a look-up in each embedding table, a matmul with one matrix of each shape, and attention."""
    check_attention(model.device, model.dtype)
    shapes_tried = set()
    for name, module in model.named_modules():
        weight = module._parameters.get("weight")
        # A quantized weight has a class or a dtype of its own.
        if type(weight) is not torch.nn.Parameter or weight.dtype not in FLOAT_KINDS or not weight.numel():
            continue
        if isinstance(module, torch.nn.Embedding) and not _embedding_matches(weight):
            raise _wrong_results(weight.device, f"a look-up in {name}")
        if isinstance(module, torch.nn.Linear) and weight.shape not in shapes_tried:
            shapes_tried.add(weight.shape)
            if not _matmul_matches(weight):
                raise _wrong_results(weight.device, f"a matmul with {name}")


def check_attention(device: torch.device, dtype: torch.dtype) -> None:
    """The self-check's sequences are short. These are long enough to take each of the other routes."""
    cache = Cache(sum(_HISTORIES), len(_HISTORIES))
    chunks = [Chunk(cache.open(length), length - 1, [0], 0) for length in _HISTORIES]
    query, pool = sample(4, len(chunks), 2, 128).to(dtype), sample(2, 4, cache.capacity, 128).to(dtype)
    keys, values = pool.to(device)
    result = BatchedAttention(cache, chunks, device).read(query.to(device), keys, values, 0.2, None).cpu()
    on_cpu = InPlaceAttention(cache, chunks, torch.device("cpu"))
    expected = on_cpu.read(query.float(), pool[0].float(), pool[1].float(), 0.2, None).double()
    if not all(map(_is_close, result.unbind(1), expected.unbind(1))):
        raise _wrong_results(device, "attention to a long history")


def _sampled_rows(weight: Tensor) -> tuple[list[int], Tensor]:
    """The last rows, which may be padding, and some evenly spaced ones. They are copied without a gather."""
    rows = range(len(weight))
    chosen = [*rows[:: max(1, len(rows) // _SAMPLED_ROWS)], *rows[-_SAMPLED_ROWS:]]
    return chosen, torch.stack([weight[row].cpu() for row in chosen]).double()


def _embedding_matches(weight: Tensor) -> bool:
    rows, on_cpu = _sampled_rows(weight)
    return _is_close(embedding(torch.tensor([rows], device=weight.device), weight)[0].cpu(), on_cpu)


def _matmul_matches(weight: Tensor) -> bool:
    rows, on_cpu = _sampled_rows(weight)
    # A device has one kernel for a single token, and another for many.
    trials = (sample(1, tokens, weight.shape[1]).to(weight.dtype) for tokens in (1, 16))
    return all(
        _is_close(linear(inputs.to(weight.device), weight).cpu()[..., rows], inputs.double() @ on_cpu.T)
        for inputs in trials
    )


def _is_close(result: Tensor, expected: Tensor) -> bool:
    """Non-finite weights are not the device's fault, and are reported by the self-check."""
    return bool((result.double() - expected).norm() <= _TOLERANCE * expected.norm() or not expected.isfinite().all())


def _wrong_results(device: torch.device, operation: str) -> DevicemarkError:
    return DevicemarkError(
        f"With torch {torch.__version__}, {device} gives other results than the CPU for {operation}, so nothing was "
        "scored. Run `pip install --upgrade torch`, or use --device cpu."
    )
