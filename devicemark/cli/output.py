"""Printing results."""

import json

import click

from devicemark.report.markdown import Block, Heading, Lines, Table, one_line


def say(text: str) -> None:
    """Progress goes to standard error, so that the results can be piped."""
    click.echo(text, err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=1))


def print_table(table: Table) -> None:
    """Plain columns, which are never wrapped or cut, on a terminal or in a log."""
    table = [list(map(one_line, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for number, (first, *rest) in enumerate(table):
        line = "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        click.secho(line.rstrip(), bold=number == 0 or (number == len(table) - 1 and first == "composite"))


def print_blocks(blocks: list[Block]) -> None:
    for block in filter(None, blocks):
        click.echo()
        if isinstance(block, list):
            print_table(block)
        else:
            lines = block if isinstance(block, Lines) else [block]
            click.secho("\n".join(map(one_line, lines)), bold=isinstance(block, Heading))
