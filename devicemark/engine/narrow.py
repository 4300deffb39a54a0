"""A float32 model whose large weights stay in the 16 bits that they have on disk."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils._pytree import tree_map_only

from devicemark.engine.memory import MappedFiles

Tensor = torch.Tensor
_ON_DISK = {"BF16": torch.bfloat16, "F16": torch.float16}
_LOOK_UPS = (torch.ops.aten.embedding, torch.ops.aten.select, torch.ops.aten.index, torch.ops.aten.slice)


class Widened(Tensor):
    """To the model this is a float32 weight. Only what an operation reads is widened, and only for that operation."""

    narrow_weight: Tensor

    def __new__(cls, narrow: Tensor) -> "Widened":
        wide = Tensor._make_wrapper_subclass(cls, narrow.shape, dtype=torch.float32, device=narrow.device)
        wide.narrow_weight = narrow
        return wide

    @classmethod
    def __torch_dispatch__(cls, operation: Any, types: Any, given: Any = (), named: Any = None) -> Any:  # type: ignore[override]
        if operation.overloadpacket in _LOOK_UPS:
            return operation(held(given[0]), *given[1:], **named or {}).float()
        given, named = tree_map_only(Widened, lambda wide: wide.narrow_weight.float(), (given, named or {}))
        return operation(*given, **named)


def held(weight: Tensor) -> Tensor:
    return weight.narrow_weight if isinstance(weight, Widened) else weight


def is_matrix(module: Any, name: str) -> bool:
    return name == "weight" and isinstance(module, torch.nn.Linear | torch.nn.Embedding)


@contextmanager
def matrices_as_on_disk(folder: Path) -> Iterator[None]:
    """transformers loads each weight in the dtype that the empty model has for it."""
    from safetensors import safe_open

    kinds = defaultdict(set)
    for path in folder.glob("model*.safetensors"):
        with safe_open(path, "pt") as file:
            for part in map(file.get_slice, file.keys()):
                kinds[tuple(part.get_shape())].add(part.get_dtype())
    narrow = {shape: _ON_DISK.get(found.pop()) for shape, found in kinds.items() if len(found) == 1}

    def retype(module: Any, name: str, weight: Tensor) -> None:
        if weight.is_meta and is_matrix(module, name) and (dtype := narrow.get(tuple(weight.shape))):
            weight.data = weight.data.to(dtype)

    with register_module_parameter_registration_hook(retype):
        yield


def compute_in_float32(model: Any) -> None:
    wide: dict[Tensor, Tensor] = {}
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if tensor is not None and tensor.dtype in _ON_DISK.values():
                    if tensor not in wide:
                        wide[tensor] = Widened(tensor.data) if is_matrix(module, name) else tensor.data.float()
                    tensors[name] = wide[tensor]


def hold_in_float32(modules: Iterable[Any]) -> None:
    """For torch's own products, which would otherwise widen every weight in every step."""
    wide: dict[int, Tensor] = {}
    files = MappedFiles()
    for module in modules:
        for name, weight in module._parameters.items():
            if isinstance(weight, Widened):
                if id(weight) not in wide:
                    wide[id(weight)] = torch.nn.Parameter(weight.narrow_weight.float(), False)
                    files.release(weight.narrow_weight)
                module._parameters[name] = wide[id(weight)]
