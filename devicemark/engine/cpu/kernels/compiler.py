"""Compiles a kernel's LLVM IR to machine code, and loads it into this process."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import torch

from devicemark.engine.cpu.kernels.code import Code, Target
from devicemark.engine.layout import Unsupported


@functools.cache
def _llvm() -> Any:
    # Imported here because a GPU run does not need llvmlite.
    import llvmlite.binding as llvm

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def avx2_target() -> Target:
    return Target("AVX2", _llvm().get_process_triple(), "x86-64-v3", "", 8)


def host_target() -> Target:
    """Like torch's own kernels, these can be limited to AVX2 with ATEN_CPU_CAPABILITY."""
    llvm = _llvm()
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        return Target("NEON", triple, "generic", "+neon", 8)
    capability = torch.backends.cpu.get_cpu_capability()
    if capability == "AVX2":
        return avx2_target()
    if capability != "AVX512":
        raise Unsupported("the processor has neither AVX2 nor NEON")
    if torch.cpu.get_capabilities().get("avx512_bf16"):
        return Target(
            "AVX-512 with bfloat16", triple, "x86-64-v4", "+avx512bf16,+avx512vnni", 16, multiplies_bfloat16=True
        )
    return Target("AVX-512", triple, "x86-64-v4", "", 16)


def _machine(target: Target) -> Any:
    family = _llvm().Target.from_triple(target.triple)
    return family.create_target_machine(cpu=target.processor, features=target.features, opt=2, jit=True)


def machine_code(code: Code) -> bytes:
    llvm, machine = _llvm(), _machine(code.target)
    module = llvm.parse_assembly(code.text())
    module.triple, module.data_layout = code.target.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, tuning)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


@functools.cache
def compiled(target: Target, write: Callable[..., None], *constants: Hashable) -> tuple[int, Code]:
    """`write(code, *constants)` generates the IR. Returns the machine code's address, and that IR."""
    llvm, code = _llvm(), Code(target)
    write(code, *constants)
    loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(target))
    loader.add_object_file(llvm.ObjectFileRef.from_data(machine_code(code)))
    loader.finalize_object()
    address = loader.get_function_address("kernel")
    # The code is never unloaded: a thread may still be in it when the interpreter ends.
    loader.detach()
    return address, code
