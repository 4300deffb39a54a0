import click

from devicemark.cli import options
from devicemark.cli.output import print_json, print_table
from devicemark.folder.remote import open_folder
from devicemark.folder.summary import TEST_TITLES, percent
from devicemark.support.data import Json
from devicemark.support.errors import some


@click.command("compare")
@click.argument("a")
@click.argument("b")
@options.as_json
def command(a: str, b: str, as_json: bool) -> None:
    """Compare two runs, paired on the same items. Differences are B minus A."""
    from devicemark.analysis.compare import compare

    (print_json if as_json else print_comparison)(compare(open_folder(a), open_folder(b)))


def print_comparison(result: Json) -> None:
    click.secho(f"\nA: {result['a']['name']}\nB: {result['b']['name']}\n", bold=True)
    lines = {TEST_TITLES.get(name, name): test for name, test in result["tests"].items()}
    flips = dict(lines)
    if result["composite"]:
        lines["composite"] = result["composite"]
    table = [["test", "items", "A", "B", "B - A", "95% interval", "only A", "only B", "McNemar p", "retention"]]
    for name, line in lines.items():
        low, high = (f"{100 * end:+.1f}" for end in line["ci"])
        scores = percent(line["a"]), percent(line["b"]), f"{100 * line['difference']:+.1f}", f"{low} to {high}"
        test = str(line["mcnemar"]["only_a"]), str(line["mcnemar"]["only_b"]), f"{line['mcnemar']['p']:.3g}"
        table.append([name, str(line["n"]), *scores, *test, percent(line["retention"])])
    print_table(table)
    click.echo()
    for name, line in flips.items():
        click.echo(f"{name}: {line['verdict']}")
        for side, keys in zip("AB", line["flipped"].values(), strict=True):
            if keys:
                click.echo(f"  right only in {side}: {some(keys, 5)}")
    click.echo("".join(f"\n{note}" for note in result["notes"]))
    click.secho(result["verdict"], bold=True)
