"""A work-stealing thread pool that runs a kernel's tasks. The calling thread is the leader, and the rest are workers.

Each thread starts on its own range of tasks, and then steals from the others. The leader never waits for a worker that
has not started, and spinning soon turns into sleeping, so the pool stays fast when other programs use the cores.
"""

import ctypes
import struct
import sys
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from devicemark.engine.cpu.kernels.code import LINE_BYTES, Array, Code, Target
from devicemark.engine.cpu.kernels.compiler import compiled
from devicemark.engine.cpu.kernels.values import Value

# Offsets into the shared state, in 64-bit words. Different threads write to different cache lines.
_LINE = 2 * LINE_BYTES // 8
_OPEN_CALL, _WORKING, _LAST_CALL, _CALL_ADDRESS, _NEXT_TASKS = (_LINE * nth for nth in range(5))
# The addresses of the operating system's sleep and yield functions.
_SLEEP, _YIELD = _OPEN_CALL + 1, _OPEN_CALL + 2
# Offsets into one call of a job. A size of zero ends the job.
_SIZE, _IS_PARALLEL, _KERNEL, _TASKS, _ARGUMENTS = range(5)
_END = bytes(8)
SCRATCH_FLOATS = 2**18
# A pause instruction takes some tens of nanoseconds.
_LEADER_SPINS, _WORKER_SPINS = 5_000, 40_000
_SPINS_BETWEEN_YIELDS = 128
_UNBOUNDED = 2**62


class Job(NamedTuple):
    """Kernel calls that run one after another, with no Python between them."""

    words: bytes
    is_parallel: bool
    # Keeps the tensors alive whose addresses are in `words`.
    owners: object

    @staticmethod
    def of(kernel_address: int, tasks: int, arguments: list[int], is_parallel: bool, owners: object) -> "Job":
        size = _ARGUMENTS + len(arguments)
        return Job(struct.pack(f"{size}q", size, is_parallel, kernel_address, tasks, *arguments), is_parallel, owners)

    def then(self, other: "Job") -> "Job":
        return Job(self.words + other.words, self.is_parallel or other.is_parallel, (self.owners, other.owners))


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


def _words_at(code: Code, address: Value) -> Array:
    return Array(code, "i64", address.cast("inttoptr", "ptr"))


def _run_task(call: Array, task: Value) -> None:
    kernel = call[_KERNEL].cast("inttoptr", "ptr")
    call.code.lines.append(f"call void {kernel.name}({(call + _ARGUMENTS).pointer}, {task}, ptr %scratch)")


def _run_tasks(code: Code, threads: int, thread: Value) -> None:
    state, call = code.arguments, _words_at(code, code.arguments[_CALL_ADDRESS])
    for turn in code.range(0, threads):
        owner = (thread + turn) % threads
        end, tries = call[_TASKS] * (owner + 1) // threads, code.variable(code.index(_UNBOUNDED))
        for _ in code.range(0, tries):
            task = _update(state + _NEXT_TASKS + owner * _LINE, "add", 1)
            tries.value = tries.value.where(task < end, 0)
            with code.when(task < end):
                _run_task(call, task)


def write_leader(code: Code, threads: int) -> None:
    """`code.task` is the address of a job's words."""
    address, limit = code.variable(code.task), code.variable(code.index(_UNBOUNDED))
    for _ in code.range(0, limit):
        call = _words_at(code, address.value)
        with code.when(call[_IS_PARALLEL] > 0):
            _share_call(code, threads, address.value)
        for task in code.range(0, call[_TASKS].where(call[_IS_PARALLEL] < 1, 0)):
            _run_task(call, task)
        address.value += call[_SIZE] * 8
        limit.value = limit.value.where(_words_at(code, address.value)[_SIZE] > 0, 0)


def _share_call(code: Code, threads: int, address: Value) -> None:
    state, sleep = code.arguments, code.arguments[_SLEEP].cast("inttoptr", "ptr")
    for owner in code.range(0, threads):
        state[owner * _LINE + _NEXT_TASKS] = _words_at(code, address)[_TASKS] * owner // threads
    state[_CALL_ADDRESS] = address
    state[_LAST_CALL] = number = state[_LAST_CALL] + 1
    _update(state + _OPEN_CALL, "xchg", number)
    _run_tasks(code, threads, code.index(0))
    _update(state + _OPEN_CALL, "xchg", 0)
    limit = code.variable(code.index(_UNBOUNDED))
    for spins in code.range(0, limit):
        limit.value = limit.value.where(_read(state + _WORKING) > 0, 0)
        _pause(code)
        with code.when(spins > _LEADER_SPINS):
            code.lines.append(f"call void {sleep.name}(i32 {0 if sys.platform == 'win32' else 20})")


def write_worker(code: Code, threads: int) -> None:
    """`code.task` is the thread's index. Returns when no call has come for a while."""
    state = code.arguments
    done, limit = code.variable(code.index(0)), code.variable(code.index(_WORKER_SPINS))
    for spins in code.range(0, limit):
        number = _read(state + _OPEN_CALL)
        with code.when(number > done.value):
            _update(state + _WORKING, "add", 1)
            # The leader may have closed the call meanwhile, and be writing the next one.
            with code.when(_read(state + _OPEN_CALL).equals(number)):
                _run_tasks(code, threads, code.task)
            _update(state + _WORKING, "sub", 1)
            done.value, limit.value = number, spins + _WORKER_SPINS
        # Yield only between calls, when losing the core delays no other thread.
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
        self._leader, self._worker = self._function(write_leader, threads), self._function(write_worker, threads)
        struct.pack_into("2P", self._state, 8 * _SLEEP, *_sleep_and_yield_addresses())
        self._lock = threading.Lock()
        self._sleepers: list[threading.Lock] = []
        for thread in range(1, threads):
            threading.Thread(target=self._serve, args=(thread,), daemon=True).start()

    def run(self, job: Job) -> None:
        with self._lock:
            while job.is_parallel and self._sleepers:
                self._sleepers.pop().release()
            self._leader(self._address, job.words + _END, self._scratch_address)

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
