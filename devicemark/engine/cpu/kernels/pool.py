"""A work-stealing thread pool that runs a kernel's tasks. The calling thread is the leader, and the rest are workers.

Each thread starts on its own range of tasks, and then steals from the others. The leader never waits for a worker that
has not started, and spinning soon turns into sleeping, so the pool stays fast when other programs use the cores.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Hashable
from typing import Any

import torch

from devicemark.engine.cpu.kernels.code import LINE_BYTES, Array, Code, Target
from devicemark.engine.cpu.kernels.compiler import compiled
from devicemark.engine.cpu.kernels.values import Value

# Offsets into the shared state, in 64-bit words. Different threads write to different cache lines.
_LINE = 2 * LINE_BYTES // 8
_OPEN_JOB, _WORKING, _LAST_JOB, _KERNEL, _NEXT_TASKS = (_LINE * nth for nth in (0, 1, 2, 3, 6))
_TASKS, _ARGUMENTS = _KERNEL + 1, _KERNEL + 2
# The addresses of the operating system's sleep and yield functions.
_SLEEP, _YIELD = _OPEN_JOB + 1, _OPEN_JOB + 2
SCRATCH_FLOATS = 2**18
# A pause instruction takes some tens of nanoseconds.
_LEADER_SPINS, _WORKER_SPINS = 5_000, 40_000
_SPINS_BETWEEN_YIELDS = 128
_UNBOUNDED = 2**62


def _read(word: Array) -> Value:
    return word.code.emit("i64", 0, f"load atomic i64, {word.pointer} seq_cst, align 8")


def _update(word: Array, operation: str, operand: Value | int) -> Value:
    """An atomic read-modify-write. Returns the old value."""
    return word.code.emit("i64", 0, f"atomicrmw {operation} {word.pointer}, {word.code.index(operand)} seq_cst")


def _pause(code: Code) -> None:
    if code.target.triple.startswith("x86"):
        code.declarations.add("declare void @llvm.x86.sse2.pause()")
        code.lines.append("call void @llvm.x86.sse2.pause()")
    else:
        code.declarations.add("declare void @llvm.aarch64.isb(i32)")
        code.lines.append("call void @llvm.aarch64.isb(i32 15)")


def _run_tasks(code: Code, threads: int, thread: Value) -> None:
    state = code.arguments
    kernel, tasks = state[_KERNEL].cast("inttoptr", "ptr"), state[_TASKS]
    for turn in code.range(0, threads):
        owner = (thread + turn) % threads
        end, tries = tasks * (owner + 1) // threads, code.variable(code.index(_UNBOUNDED))
        for _ in code.range(0, tries):
            task = _update(state + _NEXT_TASKS + owner * _LINE, "add", 1)
            tries.value = tries.value.where(task < end, 0)
            with code.when(task < end):
                code.lines.append(f"call void {kernel.name}({(state + _ARGUMENTS).pointer}, {task}, ptr %scratch)")


def write_serial(code: Code) -> None:
    state = code.arguments
    kernel = state[_KERNEL].cast("inttoptr", "ptr")
    for task in code.range(0, state[_TASKS]):
        code.lines.append(f"call void {kernel.name}({(state + _ARGUMENTS).pointer}, {task}, ptr %scratch)")


def write_leader(code: Code, threads: int) -> None:
    state, sleep = code.arguments, code.arguments[_SLEEP].cast("inttoptr", "ptr")
    for owner in code.range(0, threads):
        state[owner * _LINE + _NEXT_TASKS] = state[_TASKS] * owner // threads
    state[_LAST_JOB] = job = state[_LAST_JOB] + 1
    _update(state + _OPEN_JOB, "xchg", job)
    _run_tasks(code, threads, code.index(0))
    _update(state + _OPEN_JOB, "xchg", 0)
    limit = code.variable(code.index(_UNBOUNDED))
    for spins in code.range(0, limit):
        limit.value = limit.value.where(_read(state + _WORKING) > 0, 0)
        _pause(code)
        with code.when(spins > _LEADER_SPINS):
            code.lines.append(f"call void {sleep.name}(i32 {0 if sys.platform == 'win32' else 20})")


def write_worker(code: Code, threads: int) -> None:
    """`code.task` is the thread's index. Returns when no job has come for a while."""
    state = code.arguments
    done, limit = code.variable(code.index(0)), code.variable(code.index(_WORKER_SPINS))
    for spins in code.range(0, limit):
        job = _read(state + _OPEN_JOB)
        with code.when(job > done.value):
            _update(state + _WORKING, "add", 1)
            # The leader may have closed the job meanwhile, and be writing the next one.
            with code.when(_read(state + _OPEN_JOB).equals(job)):
                _run_tasks(code, threads, code.task)
            _update(state + _WORKING, "sub", 1)
            done.value, limit.value = job, spins + _WORKER_SPINS
        # Yield only between jobs, when losing the core delays no other thread.
        with code.when((spins % _SPINS_BETWEEN_YIELDS).equals(0)):
            code.lines.append(f"call void {state[_YIELD].cast('inttoptr', 'ptr').name}()")
        _pause(code)


def _sleep_and_yield_addresses() -> list[int | None]:
    if sys.platform == "win32":
        functions = ctypes.CDLL("kernel32").Sleep, ctypes.CDLL("kernel32").SwitchToThread
    else:
        functions = ctypes.CDLL(None).usleep, ctypes.CDLL(None).sched_yield
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


class Pool:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        # torch aligns a tensor to a cache line.
        state = torch.zeros(8 * (_NEXT_TASKS + threads * _LINE), dtype=torch.uint8, device="cpu")
        self._scratch = torch.zeros(threads, SCRATCH_FLOATS, dtype=torch.float32, device="cpu")
        self._state, self._address = state.numpy().data, state.data_ptr()
        self._scratch_address = self._scratch.data_ptr()
        self._serial = self._function(write_serial)
        self._leader, self._worker = self._function(write_leader, threads), self._function(write_worker, threads)
        struct.pack_into("2P", self._state, 8 * _SLEEP, *_sleep_and_yield_addresses())
        self._formats = [struct.Struct(f"{2 + count}q") for count in range(_NEXT_TASKS - _ARGUMENTS)]
        self._lock = threading.Lock()
        self._sleepers: list[threading.Lock] = []
        for thread in range(1, threads):
            threading.Thread(target=self._serve, args=(thread,), daemon=True).start()

    def job(self, kernel_address: int, tasks: int, arguments: list[int]) -> bytes:
        return self._formats[len(arguments)].pack(kernel_address, tasks, *arguments)

    def run(self, job: bytes, parallel: bool, owners: object = None) -> None:
        """`owners` is for a caller that keeps this call, and so must keep the tensors at the job's addresses."""
        with self._lock:
            self._state[8 * _KERNEL : 8 * _KERNEL + len(job)] = job
            if parallel:
                while self._sleepers:
                    self._sleepers.pop().release()
                self._leader(self._address, 0, self._scratch_address)
            else:
                self._serial(self._address, 0, self._scratch_address)

    def _function(self, write: Any, *constants: Hashable) -> Any:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
        return signature(compiled(self.target, write, *constants)[0])

    def _serve(self, thread: int) -> None:
        wake_up = threading.Lock()
        wake_up.acquire()
        while True:
            self._sleepers.append(wake_up)
            wake_up.acquire()
            self._worker(self._address, thread, self._scratch_address + 4 * SCRATCH_FLOATS * thread)
