"""Time single steps of the engine on a CPU, beside the least that their memory traffic needs.

python tools/time_steps.py MODEL_FOLDER 1x500 12x500 12x1500 4x150+150

12x500 is twelve sequences, each with 500 cached positions and one new token. +150 gives each 150 new tokens instead.
"""

import argparse
import re
import statistics
import time
from pathlib import Path

import torch

from devicemark.engine.cache import Cache, Chunk
from devicemark.engine.engine import Engine, EngineOptions
from devicemark.engine.loading import DTYPES, load_model
from devicemark.engine.scheduler import greedy_choices


def median_seconds(work, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def bytes_a_second():
    numbers = torch.ones(2**27)
    return numbers.nbytes / median_seconds(numbers.sum, 7)


def time_step(engine, sequences, context, tokens, repeats):
    cache = Cache(sequences * (context + tokens), sequences)
    chunks = [Chunk(cache.open(context + tokens), context, [100 + n] * tokens, 1) for n in range(sequences)]
    with engine.running():
        engine.packed.step(cache, [Chunk(chunk.slot, 0, [100], 1) for chunk in chunks])
        for pools in cache.keys_and_values.values():
            for pool in pools:
                pool.fill_(0.1)
        return median_seconds(lambda: greedy_choices(engine.packed.step(cache, chunks)), repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("steps", nargs="+")
    parser.add_argument("--dtype", choices=DTYPES, default="bfloat16")
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--no-kernels", action="store_true")
    args = parser.parse_args()
    speed, start = bytes_a_second(), time.perf_counter()
    engine = Engine(
        lambda: load_model(str(args.model), {}, args.dtype, torch.device("cpu"), args.model),
        EngineOptions(kernels=not args.no_kernels),
    )
    runtime = engine.describe()
    print(f"Loaded in {time.perf_counter() - start:.1f} s. torch reads {speed / 1e9:.0f} GB/s. {runtime['kernels']}")
    for step in args.steps:
        sequences, context, tokens = map(int, re.fullmatch(r"(\d+)x(\d+)(?:\+(\d+))?", step).groups("1"))
        seconds = time_step(engine, sequences, context, tokens, args.repeats)
        line = f"{step:>12} {seconds * 1e3:8.1f} ms"
        if kernels := runtime["kernels"]:
            # A recurrent state is read and written.
            held = sequences * (context * runtime["bytes"]["position"] + 2 * runtime["bytes"]["state"])
            line += f" {(kernels['weight_bytes'] + held) / seconds / 1e9:6.1f} GB/s"
        print(line)


if __name__ == "__main__":
    main()
