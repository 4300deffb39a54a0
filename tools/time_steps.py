"""Time single steps of the engine on a CPU, each beside a plain read of as many bytes as it must move.

python tools/time_steps.py MODEL_FOLDER 1x500 12x500 12x1500 4x0+150

12x500 is twelve sequences, each with 500 cached positions and one new token. +150 gives each 150 new tokens instead.
"""

import argparse
import re
import time
from pathlib import Path
from statistics import median

import torch

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import DTYPES, load_model
from devicemark.engine.memory import Arena

TASKS, TASK_FLOATS = 2**11, 2**16


def write_read(code):
    (numbers, result), totals = code.arrays("numbers", "result"), [code.variable() for _ in range(4)]
    numbers += code.task * TASK_FLOATS
    for at in code.range(0, TASK_FLOATS, 4 * code.lanes):
        for nth, total in enumerate(totals):
            total.value += numbers.load(at + nth * code.lanes)
    result.store(code.task * code.lanes, (totals[0].value + totals[1].value) + (totals[2].value + totals[3].value))


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_step(engine, numbers, sequences, context, tokens, repeats):
    runtime, sums = engine.describe(), torch.empty(TASKS, 16)
    read_all = engine.packed.compiled.context.kernel(write_read).bind(numbers=numbers, result=sums)
    cache = Cache(sequences * (context + tokens), sequences)
    chunks = [Chunk(cache.open(context + tokens), context, [100 + n] * tokens, 1) for n in range(sequences)]
    engine.packed.step(cache, [Chunk(chunk.slot, 0, [100], 1) for chunk in chunks])
    for tensors in cache.keys_and_values.values():
        for tensor in tensors:
            tensor.fill_(0.1)
    # A recurrent state is read and written. A compressed cache counts in full.
    cached = sequences * (context * runtime["bytes"]["position"] + 2 * runtime["bytes"]["state"])
    moved, steps, speeds = runtime["kernels"]["weight_bytes"] + cached, [], []
    # A shared machine's memory changes speed from moment to moment, so the two measurements alternate.
    for _ in range(repeats):
        steps.append(seconds(lambda: engine.packed.greedy_step(cache, chunks)))
        speeds.append(numbers.nbytes / seconds(lambda: read_all(TASKS)))
    ratio = median(step * speed / moved for step, speed in zip(steps, speeds, strict=True))
    return f"{median(steps) * 1e3:7.1f} ms, {ratio:.2f} times its memory traffic at {median(speeds) / 1e9:.0f} GB/s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("steps", nargs="+")
    parser.add_argument("--dtype", choices=DTYPES, default="bfloat16")
    parser.add_argument("--repeats", type=int, default=11)
    args = parser.parse_args()
    cpu, numbers = torch.device("cpu"), Arena().take((TASKS, TASK_FLOATS), torch.float32).fill_(1)
    engine = Engine(lambda: load_model(str(args.model), {}, args.dtype, cpu, args.model), EngineOptions())
    if engine.why_no_kernels:
        parser.error(f"this model runs without the kernels: {engine.why_no_kernels}")
    print(engine.describe()["kernels"])
    with engine.running():
        for step in args.steps:
            sizes = map(int, re.fullmatch(r"(\d+)x(\d+)(?:\+(\d+))?", step).groups("1"))
            print(f"{step:>12}", time_step(engine, numbers, *sizes, args.repeats))


if __name__ == "__main__":
    main()
