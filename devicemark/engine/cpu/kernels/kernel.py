"""Calling a compiled kernel with torch tensors. A bad pointer would crash the process, so arguments are checked."""

import functools
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import torch

from devicemark.engine.cpu.kernels.compiler import compiled
from devicemark.engine.cpu.kernels.pool import SCRATCH_FLOATS, Job, Pool
from devicemark.engine.layout import Unsupported

# LLVM's names for torch's dtypes.
FLOAT_KINDS = {torch.float32: "float", torch.bfloat16: "bfloat", torch.float16: "half"}
_DTYPES: dict[str, torch.dtype | None] = {kind: dtype for dtype, kind in FLOAT_KINDS.items()}
_DTYPES |= {"strided": torch.float32, "i64": torch.int64, "i16": torch.int16, "i8": torch.uint8}
_DTYPES |= {"i1": torch.bool, "int": None}
# A subclass, such as a quantized weight, may claim a float dtype and have no storage.
DENSE_CLASSES = (torch.Tensor, torch.nn.Parameter)
# While a layer is recorded, each call of a kernel is added to this list.
RECORDED_CALLS = ContextVar[list[Job | Callable[[], object]] | None]("recorded_calls", default=None)


@dataclass(slots=True)
class Kernel:
    """Checks the names, dtypes and contiguity of its arguments. The caller is responsible for their sizes."""

    _pool: Pool
    _name: str
    _address: int
    # By name: the index in `_words`, the dtype (None for an int), and whether strides follow.
    _unbound: dict[str, tuple[int, torch.dtype | None, bool]]
    _words: list[int]
    # Keeps the tensors alive whose addresses are in `_words`.
    _bound: dict[str, Any]

    def bind(self, **arguments: torch.Tensor | int) -> "Kernel":
        """Like functools.partial. These arguments are checked once, and not in every call."""
        if not arguments.keys() <= self._unbound.keys():
            raise self._wrong_names(arguments)
        words = self._encode(arguments)
        unbound = {name: entry for name, entry in self._unbound.items() if name not in arguments}
        return Kernel(self._pool, self._name, self._address, unbound, words, self._bound | arguments)

    def __call__(self, tasks: int, /, *, parallel: bool = True, **arguments: torch.Tensor | int) -> None:
        if arguments.keys() != self._unbound.keys():
            raise self._wrong_names(arguments)
        job = Job.of(self._address, tasks, self._encode(arguments), parallel, (self, arguments))
        self._pool.run(job)
        if (calls := RECORDED_CALLS.get()) is not None:
            calls.append(job)

    def _encode(self, arguments: dict[str, Any]) -> list[int]:
        words, unbound = self._words.copy(), self._unbound
        for name, value in arguments.items():
            at, dtype, has_strides = unbound[name]
            if dtype is None:
                if type(value) is not int:
                    raise TypeError(f"{self._name}: `{name}` must be an int")
                words[at] = value
            elif type(value) not in DENSE_CLASSES or value.dtype is not dtype or not value.is_cpu:
                raise TypeError(f"{self._name}: `{name}` must be a dense CPU tensor of {dtype}")
            elif has_strides:
                if (strides := value.stride())[-1] != 1:
                    # `arguments` keeps the copy alive during the call.
                    value = arguments[name] = value.contiguous()
                    strides = value.stride()
                words[at], words[at + 1], words[at + 2] = value.data_ptr(), strides[1], strides[2]
            elif value.is_contiguous():
                words[at] = value.data_ptr()
            else:
                raise TypeError(f"{self._name}: `{name}` must be contiguous")
        return words

    def _wrong_names(self, arguments: dict[str, Any]) -> TypeError:
        return TypeError(f"{self._name} takes ({', '.join(self._unbound)}), but got ({', '.join(arguments)})")


@functools.cache
def load_kernel(pool: Pool, write: Callable[..., None], *constants: Hashable) -> Kernel:
    address, code = compiled(pool.target, write, *constants)
    if code.scratch_floats > SCRATCH_FLOATS:
        raise Unsupported("its heads are too large")
    kinds = enumerate((name, kind) for name, (_, kind) in code.parameters.items())
    unbound = {name: (at, _DTYPES[kind], kind == "strided") for at, (name, kind) in kinds if kind != "stride"}
    return Kernel(pool, write.__name__, address, unbound, [0] * len(code.parameters), {})
