from typing import Any

import click

from devicemark.cli.compare import print_comparison
from devicemark.cli.options import takes
from devicemark.cli.output import print_run
from devicemark.cli.progress import Progress
from devicemark.options import RunOptions
from devicemark.pipeline.run import run_battery


@click.command("run")
@takes(*RunOptions.groups(), required=["model"])
def command(**arguments: Any) -> None:
    """Run a battery on a model, or carry on an unfinished run."""
    with Progress() as progress:
        runs = run_battery(RunOptions.pick(arguments), progress)
    for run in runs:
        print_run(run)
    if len(runs) == 2:
        from devicemark.analysis.compare import compare

        print_comparison(compare(*runs))
