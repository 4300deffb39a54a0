"""How far `compare --within`'s estimates are from the times that a run measured on its device.

python tools/check_estimates.py RUN    # made with --on, and then given `speed --on ... --add-to RUN`
"""

import sys

import numpy as np

import devicemark
from devicemark.stats.latency import estimated_times


def main(folder: str) -> None:
    run = devicemark.load(folder)
    if not (run.config.device and (times := estimated_times(run, run.config.device))):
        sys.exit(f"{folder} needs both times and speeds from one device.")
    errors = 100 * (np.array(times.seconds) / [result.seconds for result in run.results] - 1)
    for result, seconds, error in zip(run.results, times.seconds, errors, strict=True):
        lengths = f"{result.prompt_tokens:5} in {result.generated_tokens:5} out"
        print(f"{lengths}  measured {result.seconds:7.2f} s  estimated {seconds:7.2f} s  {error:+6.1f}%")
    print(
        f"{np.sum(np.abs(errors) <= 15)} of {len(errors)} estimates are within 15%. The median error is "
        f"{np.median(errors):+.1f}%, and nine in ten are within {np.percentile(np.abs(errors), 90):.1f}%."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
