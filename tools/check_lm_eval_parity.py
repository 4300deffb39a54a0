"""Hold our picks and hashes against lm_eval's, item by item, on more items than the tests take."""

import argparse
import sys
import tempfile
from pathlib import Path

import devicemark
from devicemark.batteries.sources import data_folder

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.harness import differences, harness_samples


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", metavar="BENCHMARK:ITEMS")
    parser.add_argument("--model", default="EleutherAI/pythia-14m")
    options, failed = parser.parse_args(), False
    for name, _, limit in (benchmark.partition(":") for benchmark in options.benchmarks):
        with tempfile.TemporaryDirectory() as out:
            run = devicemark.run(
                options.model, battery="small-model-board", only=name, limit=int(limit), device="cpu", out=out
            )
        pairs = zip(run.items, harness_samples(options.model, run.items, data_folder(None)), strict=True)
        differing = {row["key"]: found for row, sample in pairs if (found := differences(row, sample))}
        print(f"{name}: {len(run.items) - len(differing)} of {len(run.items)} items are the same.", differing or "")
        failed |= bool(differing)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
