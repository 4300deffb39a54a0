"""Printing results."""

import json

import click

from devicemark.report.markdown import Table, one_line
from devicemark.report.summary import loop_caution, loss_table, remarks, score_table
from devicemark.store.folder import RunFolder
from devicemark.support.shell import pasteable


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=1))


def print_table(table: Table) -> None:
    """Plain columns, which are never wrapped or cut, on a terminal or in a log."""
    table = [list(map(one_line, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, (first, *rest) in enumerate(table):
        line = "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        click.secho(line.rstrip(), bold=number == 0 or (number == len(table) - 1 and first == "composite"))


def print_run(run: RunFolder) -> None:
    heading = one_line(f"{run.config.model}, {run.config.battery_title}, thinking {run.config.thinking}")
    click.secho(f"\n{heading}\n", bold=True)
    print_table(score_table(run))
    if losses := loss_table(run):
        click.echo()
        print_table(losses)
    click.echo("".join(f"\n{remark}" for remark in loop_caution(run.results) + remarks(run)))
    click.echo(f"Folder: {run.path}\nCheck it: {pasteable(['python', (run.path / 'recompute.py').as_posix()])}")
