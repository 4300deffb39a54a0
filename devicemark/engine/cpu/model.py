"""Replaces a model's layers with ones that run on the CPU kernels."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_layers import GradientCheckpointingLayer

from devicemark.engine.cpu.context import KernelContext, is_dense_float, sample
from devicemark.engine.cpu.kernels.code import Target
from devicemark.engine.cpu.kernels.compiler import host_target
from devicemark.engine.cpu.kernels.kernel import FLOAT_KINDS
from devicemark.engine.cpu.layers import (
    MISMATCH_ERRORS,
    ROTARY_FUNCTION,
    Rotary,
    compile_gated_mlp,
    compile_norm,
    modeling_files_with_rotary,
)
from devicemark.engine.cpu.linear import is_plain_linear, replace_linear_layers
from devicemark.engine.cpu.mixers import Mixer, compiled_mixer
from devicemark.engine.cpu.output_layer import FEWEST_WEIGHTS, OutputLayer, keeps_order
from devicemark.engine.cpu.replay import LayerReplay
from devicemark.engine.layout import Unsupported, read_layout
from devicemark.engine.memory import MappedFiles
from devicemark.engine.upcast import compute_in_float32, store_in_float32, stored

# torch keeps its threads if more than this share of the weights, such as MoE experts, has no kernel.
_SMALL_SHARE = 0.05


class CompiledModel:
    """The constructor leaves the model unchanged. `compile_linear_layers` can be undone only by loading it again."""

    def __init__(self, model: Any, target: Target | None = None) -> None:
        self._model, self._mixer_modules = model, read_layout(model).mixers
        # Such a weight cannot be upcast either, and the layers that stay on torch must run in float32.
        if any(weight.dtype in FLOAT_KINDS and not is_dense_float(stored(weight)) for weight in model.parameters()):
            raise Unsupported("they take dense floating-point weights, and this model's are quantized or sparse")
        # A multimodal model's towers never run, so their weights are never read.
        head, text = model.get_output_embeddings(), set(model.get_decoder().modules())
        self._modules = [m for m in model.modules() if m in text or m is head or head in m.children()]
        uncompiled = sum(
            weight.numel()
            for module in self._modules
            if not (is_plain_linear(module) or isinstance(module, torch.nn.Embedding))
            for weight in module.parameters(recurse=False)
        )
        self._torch_is_busy: bool = uncompiled > _SMALL_SHARE * model.num_parameters() and uncompiled > 2**20
        if model.dtype == torch.float16 or (model.dtype == torch.bfloat16 and self._torch_is_busy):
            raise Unsupported("they would have to hold this model's weights in float32")
        self.context = KernelContext(target or host_target(), torch.get_num_threads(), model.dtype)
        self.mixers: dict[int, Mixer] = {}
        self.replay = LayerReplay(self.context, [])
        self.output_layer: OutputLayer | None = None
        self._rotaries = {
            file: Rotary(self.context, getattr(file, ROTARY_FUNCTION))
            for file in modeling_files_with_rotary(self._modules)
        }

    def compile_linear_layers(self) -> None:
        compute_in_float32(self._model)
        self._linears = replace_linear_layers(self.context, self._modules, self._model.get_output_embeddings())
        store_in_float32(module for module in self._modules if isinstance(module, torch.nn.Linear))

    def compile_other_layers(self) -> None:
        files = MappedFiles()
        for module in self._modules:
            if isinstance(module, torch.nn.Embedding):
                # The system maps far more of the file than the rows that are read, and soon all of it.
                module.register_forward_hook(lambda table, *_: files.release(stored(table.weight)))
            compile_norm(self.context, module)
            compile_gated_mlp(self.context, module, self._linears)
        for module in self._mixer_modules:
            if mixer := compiled_mixer(self.context, module, self._linears):
                self.mixers[module.layer_idx] = mixer
        self._torch_is_busy |= not self.has_every_mixer
        layers = [one for one in self._modules if isinstance(one, GradientCheckpointingLayer)]
        self.replay = LayerReplay(self.context, layers)

    def compile_output_layer(self, forward_pass: Callable[[], Tensor]) -> Tensor:
        """Returns the pass's logits, which show whether the output layer's largest is still the largest after it."""
        head, inputs, outputs = self._model.get_output_embeddings(), [], []
        if not (linear := self._linears.get(head)) or head.forward is not linear or head.bias is not None:
            return forward_pass()

        def keep(_: Any, arguments: tuple[Tensor], result: Tensor) -> None:
            inputs.append(arguments[0].flatten(0, -2))
            outputs.append(result.flatten(0, -2)[-1].clone())

        with head.register_forward_hook(keep):
            logits = forward_pass()
        is_worth_it = self.context.target.triple.startswith("x86") and math.prod(linear.weights.shape) >= FEWEST_WEIGHTS
        if is_worth_it and outputs and keeps_order(outputs[-1], logits[-1]) and self._takes_fewer_logits(head):
            head.forward = self.output_layer = OutputLayer(self.context, linear, torch.cat(inputs))
        return logits

    def _takes_fewer_logits(self, head: Any) -> bool:
        """Whether what the model does after its output layer works on only some of the columns."""
        few = sample(1, 1, 5)
        with head.register_forward_hook(lambda *_: few.clone()), suppress(*MISMATCH_ERRORS):
            logits = self._model(input_ids=torch.zeros(1, 1, dtype=torch.long), use_cache=False).logits
            return keeps_order(few.flatten(), logits.flatten())
        return False

    def describe(self) -> dict[str, Any]:
        linears = set(self._linears.values())
        return {
            "instructions": self.context.target.name,
            "layers": dict(self.context.replaced),
            "replayed_layers": len(self.replay.layers),
            "bounds_logits": bool(self.output_layer and self.output_layer.uses_bounds),
            "weights": sum(linear.inputs * linear.outputs for linear in linears),
            "weight_bytes": sum(linear.weights.nbytes for linear in linears),
        }

    @property
    def has_every_mixer(self) -> bool:
        return len(self.mixers) == len(self._mixer_modules)

    @contextmanager
    def limit_torch_threads(self) -> Iterator[None]:
        """torch's idle threads would spin on the cores that the kernels need, so it gets one if it has little to do."""
        threads = torch.get_num_threads()
        if self._torch_is_busy or threads == 1:
            yield
            return
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)

    @contextmanager
    def patched_rotary(self) -> Iterator[None]:
        for file, rotary in self._rotaries.items():
            setattr(file, ROTARY_FUNCTION, rotary)
        try:
            yield
        finally:
            for file, rotary in self._rotaries.items():
                setattr(file, ROTARY_FUNCTION, rotary.original)
