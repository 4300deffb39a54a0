"""What the tests of the compiled kernels share."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from devicemark.engine.cpu.kernels import compiler
from support.architectures import generate
from support.generating import generated_ids

HOST = compiler.host_target()
TARGETS = [HOST, compiler.avx2_target()] if HOST.has_avx512 else [HOST]
on_each_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.name)
PROMPTS = [list(range(10, 50)), [7, 9, 8]]


def replies_of(engine):
    return generated_ids(engine, PROMPTS, 12)


def replies_of_generate(model):
    model.generation_config.eos_token_id = None
    return [generate(model, prompt, 12, ()) for prompt in PROMPTS]


class Int8(torch.Tensor):
    """Built as torchao's weights are: it has a floating dtype, no memory of its own, and its data in attributes."""

    def __new__(cls, weight):
        self = torch.Tensor._make_wrapper_subclass(cls, weight.shape, dtype=weight.dtype)
        self.scale = weight.abs().max() / 127
        self.integers = (weight / self.scale).round().to(torch.int8)
        return self

    def dequantize(self):
        return self.integers * self.scale

    @classmethod
    def __torch_dispatch__(cls, operation, _, args=(), kwargs=None):
        result = operation(*tree_map_only(cls, cls.dequantize, args), **kwargs or {})
        return cls(result) if operation.is_view or operation is torch.ops.aten._to_copy.default else result
