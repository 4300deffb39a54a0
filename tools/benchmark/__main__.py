"""Run the systems one after another, each in its own process, and print one table.

    python -m tools.benchmark --llama-server "model-bf16.gguf 1 -fa off --spec-type ngram-mod"
    python -m tools.benchmark --likelihood --lm-eval 8 --lm-eval 32

Results are kept in --results, so `--reuse-peers` times only devicemark again.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click

from devicemark.report.markdown import markdown
from devicemark.support import machine
from devicemark.support.data import Json, json_hash


def measure(module: str, system: str, workload: Json, setting: str) -> Json:
    run = getattr(import_module(f"tools.benchmark.{module}"), system)
    with machine.PeakMemory() as peak:
        result = run(workload, setting)
    return result | {"peak_mb": peak.megabytes}


def apart(module: str, function: str, *arguments: object) -> Any:
    """In a new process, so that its memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(getattr(import_module(f"tools.benchmark.{module}"), function), *arguments).result()


def report(workload: Json, results: dict[str, Json], generated: bool, check: bool) -> None:
    ours = results.get("devicemark") or next(iter(results.values()))
    table = [["system", "seconds", "tokens/s" if generated else "items/s", "peak MB", "time ratio", "identical"]]
    table[0].append("machine's GFLOPS, GB/s")
    for name, result in results.items():
        work = sum(map(len, result["outputs"])) if generated else len(result["outputs"])
        same = sum(one == other for one, other in zip(result["outputs"], ours["outputs"], strict=True) if one)
        figures = f"{result['seconds']:.1f}", f"{work / result['seconds']:.1f}", str(result["peak_mb"])
        ended = sum(map(bool, result["outputs"]))
        ratio = "over " * (ended < len(ours["outputs"])) + f"{result['seconds'] / ours['seconds']:.2f}"
        table.append([name, *figures, ratio, f"{same}/{ended}"])
        table[-1].append(f"{result['gflops']:.0f}, {result['gb_per_second']:.0f}")
    print(workload, machine.hardware(), markdown(table), sep="\n")
    if generated and "devicemark" in results:
        from tools.benchmark import arithmetic

        speed, needed = ours["gflops"], arithmetic.gflop_needed(workload, ours["outputs"])
        share = needed / speed / ours["seconds"]
        print(f"{needed:,.0f} GFLOP at {speed:.0f} GFLOPS take {needed / speed:.0f} s: devicemark reaches {share:.0%}.")
        print(ours["engine"]["counts"])
        if check:
            print(*arithmetic.check_greedy(workload, ours["outputs"]), sep="\n")


@click.command(help=__doc__)
@click.option("--likelihood", is_flag=True, help="Score ARC-Easy instead of generating replies.")
@click.option("--model", help="Default: SmolLM2-135M-Instruct, or SmolLM2-135M with --likelihood.")
@click.option("--limit", type=int, help="Default: 24 items, or all with --likelihood.")
@click.option("--max-tokens", default=4096)
@click.option("--lm-eval", "batch_sizes", multiple=True, metavar='"BATCH [SECONDS]"', help="Run lm_eval so.")
@click.option("--llama-server", "servers", multiple=True, metavar='"GGUF SLOTS [FLAGS]"', help="Run llama-server so.")
@click.option("--check", is_flag=True, help="Hold each of our tokens against the plain forward pass.")
@click.option("--peers-only", is_flag=True)
@click.option("--reuse-peers", is_flag=True, help="Take a peer's result from --results where it is there.")
@click.option("--results", "kept", default="runs/benchmark", type=click.Path(path_type=Path))
def main(likelihood, model, limit, max_tokens, batch_sizes, servers, check, peers_only, reuse_peers, kept) -> None:
    if likelihood:
        module, workload = "likelihood", {"model": model or "HuggingFaceTB/SmolLM2-135M", "limit": limit}
    else:
        model = model or "HuggingFaceTB/SmolLM2-135M-Instruct"
        module, workload = "generation", {"model": model, "limit": limit or 24, "max_tokens": max_tokens}
    systems = [("devicemark", "")] * (not peers_only)
    systems += [("llama_server", setting) for setting in servers] + [("lm_eval", size) for size in batch_sizes]
    kept.mkdir(parents=True, exist_ok=True)
    results = {}
    for system, setting in systems:
        path = kept / f"{system}-{json_hash([workload, setting])[:12]}.json"
        if system == "devicemark" or not (reuse_peers and path.exists()):
            result = apart("__main__", "measure", module, system, workload, setting)
            path.write_text(json.dumps(result | apart("throughput", "measure")))
            print(f"{system} {setting}: {result['seconds']:.1f} s", file=sys.stderr)
        results[f"{system} {setting}".strip()] = json.loads(path.read_text())
    report(workload, results, not likelihood, check)


if __name__ == "__main__":
    main()
