from dataclasses import asdict

import click

from devicemark.analysis.comparison import Comparison, Line
from devicemark.cli import options
from devicemark.cli.output import print_json, print_table
from devicemark.folder.markdown import one_line
from devicemark.folder.remote import open_folder
from devicemark.folder.summary import percent
from devicemark.support.errors import some
from devicemark.tasks import title


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.as_json
def command(a: str, b: str, as_json: bool) -> None:
    """Compare two runs, paired on the same items. Differences are B minus A."""
    from devicemark.analysis.compare import compare

    result = compare(open_folder(a), open_folder(b))
    if as_json:
        print_json(asdict(result))
    else:
        print_comparison(result)


def print_comparison(result: Comparison) -> None:
    click.secho(f"\nA: {result.a.name}\nB: {result.b.name}\n", bold=True)
    lines: dict[str, Line] = {title(name): test for name, test in result.tests.items()}
    if result.composite:
        lines["composite"] = result.composite
    table = [["test", "items", "A", "B", "B - A", "95% interval", "only A", "only B", "McNemar p", "retention"]]
    for name, line in lines.items():
        low, high = (f"{100 * end:+.1f}" for end in line.ci)
        scores = percent(line.a), percent(line.b), f"{100 * line.difference:+.1f}", f"{low} to {high}"
        flips = str(line.mcnemar.only_a), str(line.mcnemar.only_b), f"{line.mcnemar.p:.3g}"
        table.append([name, str(line.n), *scores, *flips, percent(line.retention)])
    print_table(table)
    click.echo()
    for name, test in result.tests.items():
        click.echo(f"{title(name)}: {test.verdict}")
        for side, keys in zip("AB", test.flipped.values(), strict=True):
            if keys:
                click.echo(f"  right only in {side}: {some(keys, 5)}")
    click.echo("".join(f"\n{one_line(note)}" for note in result.notes))
    click.secho(result.verdict, bold=True)
