"""Handing a model's parts over to the kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from devicemark.engine.anatomy import Unsupported, read_anatomy
from devicemark.engine.cpu.kernels.code import Target
from devicemark.engine.cpu.kernels.compiler import host_target
from devicemark.engine.cpu.layers import ROTARY_FUNCTION, Rotary, files_with_rotary, take_gated_layer, take_norm
from devicemark.engine.cpu.linear import is_plain_linear, take_linear_layers
from devicemark.engine.cpu.mixers import Mixer, compiled_mixer
from devicemark.engine.cpu.toolkit import KINDS, Toolkit, is_ordinary
from devicemark.engine.narrow import compute_in_float32, held, hold_in_float32

# More of the weights than this outside linear layers and embeddings, such as experts, is real work for torch.
_SMALL_SHARE = 0.05


class CompiledModel:
    """Making one changes nothing. After `take_products` the model cannot be given back, only loaded again."""

    def __init__(self, model: Any, target: Target | None = None) -> None:
        self._model, self._mixer_modules = model, read_anatomy(model).mixers
        # Such a weight cannot be widened to float32 either, which every layer that is left to torch would need.
        if any(weight.dtype in KINDS and not is_ordinary(held(weight)) for weight in model.parameters()):
            raise Unsupported("they take ordinary floating weights, and this model's are quantized or sparse")
        # A multimodal model's towers never run, so their weights are never read.
        head, text = model.get_output_embeddings(), set(model.get_decoder().modules())
        self._modules = [m for m in model.modules() if m in text or m is head or head in m.children()]
        left = sum(
            weight.numel()
            for module in self._modules
            if not (is_plain_linear(module) or isinstance(module, torch.nn.Embedding))
            for weight in module.parameters(recurse=False)
        )
        self._torch_is_busy: bool = left > _SMALL_SHARE * model.num_parameters() and left > 2**20
        if model.dtype == torch.float16 or (model.dtype == torch.bfloat16 and self._torch_is_busy):
            raise Unsupported("they would have to hold this model's weights in float32")
        self.toolkit = Toolkit(target or host_target(), torch.get_num_threads(), model.dtype)
        self.mixers: dict[int, Mixer] = {}
        self._rotaries = {
            file: Rotary(self.toolkit, getattr(file, ROTARY_FUNCTION)) for file in files_with_rotary(self._modules)
        }

    def take_products(self) -> None:
        compute_in_float32(self._model)
        self._products = take_linear_layers(self.toolkit, self._modules)
        hold_in_float32(module for module in self._modules if isinstance(module, torch.nn.Linear))

    def take_the_rest(self) -> None:
        for module in self._modules:
            take_norm(self.toolkit, module)
            take_gated_layer(self.toolkit, module, self._products)
        for module in self._mixer_modules:
            if mixer := compiled_mixer(self.toolkit, module, self._products):
                self.mixers[module.layer_idx] = mixer
        self._torch_is_busy |= not self.has_every_mixer

    def describe(self) -> dict[str, Any]:
        products = set(self._products.values())
        return {
            "instructions": self.toolkit.target.name,
            "layers": dict(self.toolkit.taken),
            "weights": sum(product.inputs * product.outputs for product in products),
            "weight_bytes": sum(product.weights.nbytes for product in products),
        }

    @property
    def has_every_mixer(self) -> bool:
        return len(self.mixers) == len(self._mixer_modules)

    @contextmanager
    def threads_to_itself(self) -> Iterator[None]:
        """torch's threads would spin on the cores that the kernels need, and its remaining work is small."""
        threads = torch.get_num_threads()
        torch.set_num_threads(threads if self._torch_is_busy else 1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    @contextmanager
    def rotating(self) -> Iterator[None]:
        for file, rotary in self._rotaries.items():
            setattr(file, ROTARY_FUNCTION, rotary)
        try:
            yield
        finally:
            for file, rotary in self._rotaries.items():
                setattr(file, ROTARY_FUNCTION, rotary.own)
