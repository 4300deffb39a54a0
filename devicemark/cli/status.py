from pathlib import Path

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_blocks, print_json
from devicemark.core.options import DEFAULT_OUT
from devicemark.report.formats import with_interval
from devicemark.report.markdown import Lines


@click.command("status", cls=Command, example="runs")
@click.argument("folder", metavar="[DIR]", default=DEFAULT_OUT, type=click.Path(path_type=Path))
@options.as_json
def command(folder: Path, as_json: bool) -> None:
    """List the runs that are finished, running, stopped or missing."""
    from devicemark.store.status import statuses

    found = statuses(folder.expanduser())
    if as_json:
        print_json({"runs": [vars(one) | {"composite": one.composite and one.composite.as_json()} for one in found]})
        return
    table = [["run", "state", "items done", "composite"]]
    for one in found:
        done = f"{one.replies} of {one.items}" if one.items else "-"
        table.append([one.name, one.state, done, with_interval(one.composite)])
    notes = Lines(f"{one.name}: {one.note}" for one in found if one.note)
    print_blocks([table, notes] if found else [f"{folder} holds no runs."])
