"""Prepares PEFT's layers for inference. They are recognised by their attributes, so PEFT need not be imported."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter


def is_adapted(module: Module) -> bool:
    return hasattr(type(module), "merged")


def drop_replaced_modules(model: Module) -> None:
    """Replaces each of PEFT's `modules_to_save` wrappers with its active module."""

    def in_use(wrapper: Any) -> Module | None:
        if "modules_to_save" not in wrapper._modules:
            return None
        saved = [wrapper.modules_to_save[name] for name in wrapper.active_adapters if name in wrapper.modules_to_save]
        module: Module = saved[0] if saved and not wrapper.disable_adapters else wrapper.original_module
        return module

    _replace_modules(model, in_use)


def precompute_adapter(model: Module) -> None:
    """Computes DoRA's norms and merges trainable tokens once. PEFT would do so in every forward pass."""
    with torch.no_grad():
        _replace_modules(model, _precomputed)


class _Dora(Module):
    def __init__(self, layer: Any, name: str) -> None:
        super().__init__()
        self.base_layer, self.down, self.up = layer.base_layer, layer.lora_A[name], layer.lora_B[name]
        self._scaling, self._dtype = layer.scaling[name], self.down.weight.dtype
        tuned = self.base_layer.weight.float() + self._scaling * (self.up.weight @ self.down.weight)
        self.gain = Parameter(layer.lora_magnitude_vector[name].weight / tuned.norm(dim=1), False)

    @property
    def weight(self) -> Any:
        return self.base_layer.weight

    def forward(self, rows: Tensor) -> Tensor:
        result, bias = self.base_layer(rows), self.base_layer.bias
        change = self._scaling * self.up(self.down(rows.to(self._dtype)))
        unbiased = result if bias is None else result - bias
        tuned: Tensor = result + (self.gain - 1) * unbiased + self.gain * change
        return tuned.to(result.dtype)


def _precomputed(module: Any) -> Module | None:
    layer = module._modules.get("token_adapter", module)
    if not is_adapted(layer) or layer.merged or layer.disable_adapters:
        return None
    base: Module = layer.base_layer
    if "trainable_tokens_delta" in layer._modules:
        base.weight = Parameter(layer.get_merged_weights(layer.active_adapters), False)
        return base
    # A quantized layer has a class of its own.
    if type(base) is torch.nn.Linear and len(active := layer.active_adapters) == 1:
        is_dora = active[0] in layer._modules.get("lora_magnitude_vector", ())
        return _Dora(layer, active[0]) if is_dora else None
    return None


def _replace_modules(model: Module, substitute: Callable[[Any], Module | None]) -> None:
    for name, child in model._modules.items():
        if child is not None:
            other = substitute(child)
            model._modules[name] = child = child if other is None else other
            _replace_modules(child, substitute)
