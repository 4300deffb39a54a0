from typing import Any

import click

from devicemark.cli import options
from devicemark.cli.help import Command
from devicemark.cli.output import print_json, say
from devicemark.cli.progress import Progress
from devicemark.core.options import BatteryOptions, TeacherForcingOptions
from devicemark.report.markdown import one_line
from devicemark.support.errors import some

_EXIT_CODES = {"sound": 0, "not sound": 1, "unproven": 2, "unreadable": 2}


@click.command("verify", cls=Command, example="runs/my-run --model HuggingFaceTB/SmolLM3-3B")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True)
@click.option("--battery", metavar="FILE", help="The user's battery file that the run was made on.")
@options.takes(BatteryOptions, TeacherForcingOptions, without=["battery", "battery_seed", "limit"])
@options.as_json
def command(folders: tuple[str, ...], as_json: bool, **arguments: Any) -> None:
    """Check a run's items, golds, verdicts and figures.

    With --model, it also checks that this model wrote the replies.

    Exit 0: sound. 1: not sound. 2: unreadable, or unproven. A FOLDER may be hf://datasets/OWNER/NAME/FOLDER.
    """
    say(f"Verifying {some(list(folders))}.")
    from devicemark.verifier import verify_all

    reports, asked, forcing = [], BatteryOptions.pick(arguments), TeacherForcingOptions.pick(arguments)
    for report in verify_all(folders, asked, forcing, Progress()):
        reports.append(report)
        if not as_json:
            click.secho(f"{report.folder}: {report.headline}", bold=True)
            groups = {"checked": report.checked, "not checked": report.not_checked, "note": report.notes}
            groups |= {
                "changed": report.changed_verdicts,
                "UNPROVEN": report.unproven,
                "PROBLEM": report.problems,
                "Error": report.errors,
            }
            for kind, lines in groups.items():
                for line in lines:
                    click.echo(f"  {kind}: {one_line(line)}")
    code = max(_EXIT_CODES[report.status] for report in reports)
    if as_json:
        print_json({"sound": code == 0, "folders": [report.as_json() for report in reports]})
    click.get_current_context().exit(code)
