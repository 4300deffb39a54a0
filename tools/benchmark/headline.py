"""Time whole commands, start-up included, on a model from tools/shaped_model.py, and check every reply.

\b
    python -m tools.benchmark.headline shaped/qwen3 --commit 168aba0 --llama-server "qwen3.gguf 12 -fa off"

Exit 1 means that a reply was not the expected one.
"""

import hashlib
import json
import sys
from collections import defaultdict
from dataclasses import asdict
from functools import partial
from itertools import product
from pathlib import Path

import click
import psutil
import torch

from tools.benchmark import limit, throughput
from tools.benchmark.whole_command import Result, expected_replies, run_checkout, run_commit, run_llama_server

OURS = "devicemark"
_COLUMNS = ("system", "dtype", "seconds", "each run", "tokens/s", "time ratio", "peak MB", "as expected")
_MACHINE_COLUMNS = ("GFLOPS float32", "GFLOPS bfloat16", "GB/s")


def median_of(runs: list[Result]) -> Result:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def table(results: dict[str, list[Result]], expected: dict[str, str]) -> str:
    """Of each system's median run. The ratio is to the first system's time. The machine is measured after each run."""
    first = median_of(next(iter(results.values())))
    rows = [(*_COLUMNS, *_MACHINE_COLUMNS), ("---",) * (len(_COLUMNS) + len(_MACHINE_COLUMNS))]
    for name, runs in results.items():
        result, peak_mb = median_of(runs), max(run.peak_mb for run in runs)
        right = sum(all(run.replies.get(key) == reply for run in runs) for key, reply in expected.items())
        speed = (
            f"{result.seconds:.1f}",
            ", ".join(f"{run.seconds:.1f}" for run in runs),
            f"{result.tokens / result.seconds:.1f}",
            f"{result.seconds / first.seconds:.2f}",
        )
        machine = (f"{result.throughput[figure]:.0f}" for figure in ("gflops", "bfloat16_gflops", "gb_per_second"))
        rows.append((name, result.dtype, *speed, f"{peak_mb:,}", f"{right} of {len(expected)}", *machine))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def share_of_limit(model: Path, result: Result) -> str:
    work, speeds = limit.work_of(model, result.runtime), result.throughput
    gflops = max(speeds["gflops"], speeds["bfloat16_gflops"]) if result.dtype == "bfloat16" else speeds["gflops"]
    arithmetic, memory = work.gflop / gflops, work.gigabytes / speeds["gb_per_second"]
    counts, least = result.runtime["counts"], max(arithmetic, memory)
    return (
        f"its {counts['steps']:,} steps took {counts['step_seconds']:.1f} s. Their {work.gflop:,.1f} GFLOP need "
        f"{arithmetic:.1f} s, and their {work.gigabytes:,.1f} GB of memory traffic {memory:.1f} s. The longer of those "
        f"is the limit: {least / counts['step_seconds']:.0%} of the steps' time, and {least / result.seconds:.0%} of "
        "the whole command's."
    )


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--commit", "commits", multiple=True, metavar='"COMMIT [FLAGS]"', help="Run that commit's devicemark.")
@click.option("--flags", "variants", multiple=True, help='Run this checkout once more so, such as "--dtype float32".')
@click.option("--llama-server", "servers", multiple=True, metavar='"GGUF SLOTS [FLAGS]"', help="Run llama-server so.")
@click.option("--llama-program", default="llama-server", envvar="DEVICEMARK_LLAMA_SERVER")
@click.option("--peers-only", is_flag=True)
@click.option("--repeats", default=1, type=click.IntRange(1), help="The systems take turns this many times.")
@click.option("--results", "kept", default="runs/benchmark", type=click.Path(path_type=Path))
def main(model, commits, variants, servers, llama_program, peers_only, repeats, kept) -> None:
    if not (model / "expected.json").exists():
        raise click.UsageError(f"{model} has no expected.json. Write the model with tools/shaped_model.py.")
    ours = (
        {}
        if peers_only
        else {f"{OURS} {flags}".strip(): partial(run_checkout, model, flags) for flags in ("", *variants)}
    )
    peers = {f"{OURS} at {commit}": partial(run_commit, model, commit) for commit in commits}
    peers |= {f"llama-server {one}": partial(run_llama_server, model, one, llama_program) for one in servers}
    if not ours and not peers:
        raise click.UsageError("--peers-only needs a --commit or a --llama-server.")
    expected, results = expected_replies(model), defaultdict(list)
    kept.mkdir(parents=True, exist_ok=True)
    for repeat, (name, run) in product(range(repeats), (ours | peers).items()):
        results[name].append(result := run())
        result.throughput = throughput.measure()
        digest = hashlib.sha256(repr((name, run.args, expected, repeat)).encode()).hexdigest()
        (kept / f"headline-{digest[:12]}.json").write_text(json.dumps(asdict(result)))
        print(f"{name}: {result.seconds:.1f} s", file=sys.stderr)
    hardware = f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    print(f"{model.name}, on {hardware}, {psutil.virtual_memory().total / 2**30:.0f} GiB\n\n{table(results, expected)}")
    for name in ours:
        result = median_of(results[name])
        if result.runtime.get("device") == "cpu" and "bytes" in result.runtime:
            print(f"\n{name}: {share_of_limit(model, result)}")
    sys.exit(any(run.replies != expected for runs in results.values() for run in runs))


if __name__ == "__main__":
    main()
