"""Recording what a decoder layer computes, and replaying it without transformers' Python, as a CUDA graph does.

In a small step that Python takes a quarter of the time. A layer is recorded once for each number of tokens, with its
intermediate results at fixed addresses. A replay makes the same calls on the same addresses, so it gives the same bits.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

from devicemark.engine.cpu.context import KernelContext
from devicemark.engine.cpu.kernels.kernel import RECORDED_CALLS
from devicemark.engine.cpu.kernels.pool import Job
from devicemark.engine.cpu.kernels.rowwise import write_add
from devicemark.engine.memory import lazy_zeros

# A larger step spends little of its time in Python.
MOST_TOKENS = 64
_BUFFER_BYTES, _ALIGNMENT = 2**26, 64
_ALLOCATIONS = {"empty", "empty_like", "new_empty"}
# Their results' shapes do not depend on any value, and they give Python no value to branch on.
_ARITHMETIC = {
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "pow",
    "square",
    "mean",
    "rsqrt",
    "sigmoid",
    "tanh",
    "silu",
    "gelu",
    "relu",
}
_COPIES = {"cat", "clone", "contiguous", "reshape", "flatten", "to", "_to_copy", "type_as"}
_WRITING_TO_OUT: dict[str, Callable[..., Tensor]] = {"add.Tensor": torch.add, "mul.Tensor": torch.mul}
_Calls = list[Job | Callable[[], object]]


class _Recorder(TorchDispatchMode):
    def __init__(self, context: KernelContext, buffer: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls, self.is_replayable = _Calls(), True
        self._context, self._buffer, self._used = context, buffer, 0

    def fixed(self, value: Tensor) -> Tensor:
        """A copy at the buffer's next free address."""
        start, size = self._used, value.nbytes
        self._used += size + -size % _ALIGNMENT
        if self._used > len(self._buffer):
            self.is_replayable = False
            return value
        strides = torch.empty_like(value).stride()
        return self._buffer[start : start + size].view(value.dtype).as_strided(value.shape, strides).copy_(value)

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = operation(*args, **kwargs or {}), operation.overloadpacket.__name__
        if not self.is_replayable or _is_view(operation, args, result):
            return result
        if type(result) is not Tensor or name not in _ALLOCATIONS | _ARITHMETIC | _COPIES:
            self.is_replayable = False
            return result
        result = self.fixed(result)
        if name == "add" and len(args) == 2 and not kwargs and all(_is_like(one, result) for one in args):
            add = self._context.kernel(write_add, result.shape[-1])
            add(result.shape[:-1].numel(), parallel=False, first=args[0], second=args[1], result=result)
        elif function := _WRITING_TO_OUT.get(operation.__name__):
            self.calls.append(partial(function, *args, **kwargs or {}, out=result))
        elif name not in _ALLOCATIONS:
            self.calls.append(partial(_copy_result, result, partial(operation, *args, **kwargs or {})))
        return result


def _is_view(operation: Any, args: Any, result: Any) -> bool:
    """By the result, since `reshape` and `contiguous` may or may not copy."""
    source, results = args[0] if args else None, tree_leaves(result)
    if operation._schema.is_mutable or not all(type(one) in (Tensor, torch.nn.Parameter) for one in (source, *results)):
        return False
    return bool(results) and all(_storage(one) == _storage(args[0]) for one in results)


def _is_like(value: Any, result: Tensor) -> bool:
    """Whether both are contiguous rows of float32, of one shape."""
    if type(value) is not Tensor or value.shape != result.shape or not result.dim():
        return False
    return all(one.dtype == torch.float32 and one.is_contiguous() for one in (value, result))


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _copy_result(target: Tensor, compute: Callable[[], Tensor]) -> None:
    target.copy_(compute())


class LayerReplay:
    """Stands in for the `forward` of a model's decoder layers. It replays only inside `replaying`."""

    def __init__(self, context: KernelContext, layers: list[Any]) -> None:
        self._context = context
        self._buffer = lazy_zeros((_BUFFER_BYTES,), torch.uint8, torch.device("cpu"))
        self._tokens = 0
        self._recorder: _Recorder | None = None
        # Those that do something which cannot be replayed leave this set.
        self.layers = set(layers)
        for layer in layers:
            layer.forward = partial(self._forward, layer, layer.forward, {})

    @contextmanager
    def replaying(self, tokens: int) -> Iterator[None]:
        self._tokens = tokens if tokens <= MOST_TOKENS else 0
        try:
            yield
        finally:
            self._tokens = 0

    def each_step(self, compute: Callable[[], Tensor]) -> Tensor:
        """For the part of a layer that depends on the step's sequences. A replay calls it again."""
        if not (recorder := self._recorder):
            return compute()
        with _disable_current_modes(), _recording_into(None):
            result = recorder.fixed(compute())
        recorder.calls.append(partial(_copy_result, result, compute))
        return result

    def _forward(self, layer: Any, forward: Any, recordings: dict[Any, Any], *args: Any, **kwargs: Any) -> Any:
        if not self._tokens or layer not in self.layers:
            return forward(*args, **kwargs)
        tensors: list[Tensor] = []
        if (form := _form((*args, *kwargs.values()), tensors)) is None:
            self.layers.remove(layer)
            return forward(*args, **kwargs)
        if (key := (form, *kwargs)) not in recordings:
            # The first pass allocates what the layer will keep, such as its workspace, which must not be in the buffer.
            recordings[key] = None
            return forward(*args, **kwargs)
        if recordings[key] is None:
            recordings[key] = self._record(layer, forward, args, kwargs, tensors)
            result = recordings[key][2]
        else:
            inputs, calls, result = recordings[key]
            for fixed, tensor in zip(inputs, tensors, strict=True):
                fixed.copy_(tensor)
            for call in calls:
                call()
        # The next layer reuses the buffer.
        return tuple(map(_cloned, result)) if isinstance(result, tuple) else _cloned(result)

    def _record(
        self, layer: Any, forward: Any, args: Any, kwargs: Any, tensors: list[Tensor]
    ) -> tuple[list[Tensor], list[Callable[[], object]], Any]:
        self._recorder = recorder = _Recorder(self._context, self._buffer)
        inputs = list(map(recorder.fixed, tensors))
        unused = iter(inputs)
        args, values = _with_tensors(args, unused), _with_tensors(tuple(kwargs.values()), unused)
        try:
            with recorder, _recording_into(recorder.calls):
                result = forward(*args, **dict(zip(kwargs, values, strict=True)))
        finally:
            self._recorder = None
        if not recorder.is_replayable:
            self.layers.remove(layer)
        return inputs, self._joined(recorder.calls), result

    def _joined(self, calls: _Calls) -> list[Callable[[], object]]:
        """Kernel calls in a row become one job."""
        joined: _Calls = []
        for call in calls:
            if isinstance(call, Job) and joined and isinstance(last := joined[-1], Job):
                joined[-1] = last.then(call)
            else:
                joined.append(call)
        return [partial(self._context.pool.run, call) if isinstance(call, Job) else call for call in joined]


@contextmanager
def _recording_into(calls: _Calls | None) -> Iterator[None]:
    previous = RECORDED_CALLS.set(calls)
    try:
        yield
    finally:
        RECORDED_CALLS.reset(previous)


def _form(values: tuple[Any, ...], tensors: list[Tensor]) -> tuple[Any, ...] | None:
    """The values with each tensor's shape in its place. None if the layer could change one, as it could a dict."""
    form = []
    for value in values:
        if type(value) is Tensor:
            tensors.append(value)
            value = value.shape
        elif type(value) is tuple:
            if (value := _form(value, tensors)) is None:
                return None
        elif not (value is None or type(value) in (bool, int, float, str)):
            return None
        form.append(value)
    return tuple(form)


def _with_tensors(value: Any, tensors: Iterator[Tensor]) -> Any:
    if type(value) is tuple:
        return tuple(_with_tensors(one, tensors) for one in value)
    return next(tensors) if type(value) is Tensor else value


def _cloned(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value
