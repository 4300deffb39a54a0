"""Threads that share a kernel's tasks.

Each thread starts on its own run of tasks, and then takes what is left of the others'. Nobody waits for a thread that
has not begun, and waiting soon turns into sleep. So a busy neighbour costs only the time that it takes.
"""

import ctypes
import functools
import struct
import sys
import threading
from collections.abc import Hashable
from typing import Any

from devicemark.engine.anatomy import Unsupported
from devicemark.engine.cpu.kernels.code import LINE_BYTES, Array, Code, Target
from devicemark.engine.cpu.kernels.compiler import Kernel, compiled
from devicemark.engine.cpu.kernels.values import Value

# The board that the threads share, in 64-bit words. What different threads write lies in different cache lines.
_LINE = 2 * LINE_BYTES // 8
_OPEN_JOB, _WORKING, _LAST_JOB, _KERNEL, _NEXT_TASKS = (_LINE * nth for nth in (0, 1, 2, 3, 6))
_TASKS, _ARGUMENTS = _KERNEL + 1, _KERNEL + 2
# The addresses of the system's functions that sleep and that offer the core to another thread.
_NAP, _GIVE_WAY = _OPEN_JOB + 1, _OPEN_JOB + 2
_SCRATCH_FLOATS = 2**18
# A pause is some tens of nanoseconds.
_PAUSES_BEFORE_A_NAP, _PAUSES_BEFORE_SLEEP = 5_000, 40_000
_PAUSES_BETWEEN_OFFERS = 128
_FOR_EVER = 2**62


def _read(word: Array) -> Value:
    return word.code.emit("i64", 0, f"load atomic i64, {word.pointer} seq_cst, align 8")


def _update(word: Array, operation: str, operand: Value | int) -> Value:
    """Returns what the word held before."""
    return word.code.emit("i64", 0, f"atomicrmw {operation} {word.pointer}, {word.code.index(operand)} seq_cst")


def _pause(code: Code) -> None:
    if code.target.triple.startswith("x86"):
        code.declarations.add("declare void @llvm.x86.sse2.pause()")
        code.lines.append("call void @llvm.x86.sse2.pause()")
    else:
        code.declarations.add("declare void @llvm.aarch64.isb(i32)")
        code.lines.append("call void @llvm.aarch64.isb(i32 15)")


def _take_tasks(code: Code, threads: int, thread: Value) -> None:
    board = code.arguments
    kernel, tasks = board[_KERNEL].cast("inttoptr", "ptr"), board[_TASKS]
    for turn in code.range(0, threads):
        owner = (thread + turn) % threads
        end, tries = tasks * (owner + 1) // threads, code.variable(code.index(_FOR_EVER))
        for _ in code.range(0, tries):
            task = _update(board + _NEXT_TASKS + owner * _LINE, "add", 1)
            tries.value = tries.value.where(task < end, 0)
            with code.when(task < end):
                code.lines.append(f"call void {kernel.name}({(board + _ARGUMENTS).pointer}, {task}, ptr %scratch)")


def write_alone(code: Code) -> None:
    board = code.arguments
    kernel = board[_KERNEL].cast("inttoptr", "ptr")
    for task in code.range(0, board[_TASKS]):
        code.lines.append(f"call void {kernel.name}({(board + _ARGUMENTS).pointer}, {task}, ptr %scratch)")


def write_lead(code: Code, threads: int) -> None:
    board, nap = code.arguments, code.arguments[_NAP].cast("inttoptr", "ptr")
    for owner in code.range(0, threads):
        board[owner * _LINE + _NEXT_TASKS] = board[_TASKS] * owner // threads
    board[_LAST_JOB] = job = board[_LAST_JOB] + 1
    _update(board + _OPEN_JOB, "xchg", job)
    _take_tasks(code, threads, code.index(0))
    _update(board + _OPEN_JOB, "xchg", 0)
    patience = code.variable(code.index(_FOR_EVER))
    for pauses in code.range(0, patience):
        patience.value = patience.value.where(_read(board + _WORKING) > 0, 0)
        _pause(code)
        with code.when(pauses > _PAUSES_BEFORE_A_NAP):
            code.lines.append(f"call void {nap.name}(i32 {0 if sys.platform == 'win32' else 20})")


def write_helper(code: Code, threads: int) -> None:
    """Its second argument is the thread's number. It returns when no job has come for a while."""
    board = code.arguments
    done, patience = code.variable(code.index(0)), code.variable(code.index(_PAUSES_BEFORE_SLEEP))
    for pauses in code.range(0, patience):
        job = _read(board + _OPEN_JOB)
        with code.when(job > done.value):
            _update(board + _WORKING, "add", 1)
            # The lead may have closed the job meanwhile, and be writing the next.
            with code.when(_read(board + _OPEN_JOB).equals(job)):
                _take_tasks(code, threads, code.task)
            _update(board + _WORKING, "sub", 1)
            done.value, patience.value = job, pauses + _PAUSES_BEFORE_SLEEP
        # Between jobs is the one time at which this thread can lose its core without holding up the others.
        with code.when((pauses % _PAUSES_BETWEEN_OFFERS).equals(0)):
            code.lines.append(f"call void {board[_GIVE_WAY].cast('inttoptr', 'ptr').name}()")
        _pause(code)


def _aligned(size: int) -> tuple[Any, int]:
    """A buffer, and the offset of its first whole cache line."""
    buffer = ctypes.create_string_buffer(size + LINE_BYTES)
    return buffer, -ctypes.addressof(buffer) % LINE_BYTES


def _ways_to_wait() -> list[int | None]:
    if sys.platform == "win32":
        functions = ctypes.CDLL("kernel32").Sleep, ctypes.CDLL("kernel32").SwitchToThread
    else:
        functions = ctypes.CDLL(None).usleep, ctypes.CDLL(None).sched_yield
    return [ctypes.cast(function, ctypes.c_void_p).value for function in functions]


class Pool:
    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.threads = target, threads
        self._board, self._offset = _aligned(8 * (_NEXT_TASKS + threads * _LINE))
        self._address = ctypes.addressof(self._board) + self._offset
        self._scratch, offset = _aligned(4 * _SCRATCH_FLOATS * threads)
        self._scratch_address = ctypes.addressof(self._scratch) + offset
        self._alone = self._function(write_alone)
        self._lead, self._help = self._function(write_lead, threads), self._function(write_helper, threads)
        struct.pack_into("2P", self._board, self._offset + 8 * _NAP, *_ways_to_wait())
        self._formats = [struct.Struct(f"{2 + count}q") for count in range(_NEXT_TASKS - _ARGUMENTS)]
        self.kernel = functools.cache(self._compile)
        self._turn = threading.Lock()
        self._sleepers: list[threading.Lock] = []
        for thread in range(1, threads):
            threading.Thread(target=self._serve, args=(thread,), daemon=True).start()

    def _compile(self, write: Any, *constants: Hashable) -> Kernel:
        kernel = compiled(self.target, write, *constants)
        if kernel.scratch_floats > _SCRATCH_FLOATS:
            raise Unsupported("its heads are too large")
        return kernel

    def run(self, kernel: Kernel, tasks: int, *arguments: int, shared: bool = True) -> None:
        """Work of a few microseconds is done sooner if it is not `shared`."""
        with self._turn:
            place = self._offset + 8 * _KERNEL
            self._formats[kernel.argument_count].pack_into(self._board, place, kernel.address, tasks, *arguments)
            if shared:
                while self._sleepers:
                    self._sleepers.pop().release()
                self._lead(self._address, 0, self._scratch_address)
            else:
                self._alone(self._address, 0, self._scratch_address)

    def _function(self, write: Any, *constants: Hashable) -> Any:
        signature = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
        return signature(compiled(self.target, write, *constants).address)

    def _serve(self, thread: int) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while True:
            self._sleepers.append(alarm)
            alarm.acquire()
            self._help(self._address, thread, self._scratch_address + 4 * _SCRATCH_FLOATS * thread)
