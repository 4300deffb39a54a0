from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from devicemark.cli.help import Command, Option
from devicemark.cli.options import takes
from devicemark.cli.output import say
from devicemark.cli.progress import Progress
from devicemark.core.spec import RunSpec
from devicemark.support.errors import DevicemarkError, RunStopped, some

if TYPE_CHECKING:
    from devicemark.runner.run import Outcome


@click.command("run", cls=Command, example="--model HuggingFaceTB/SmolLM3-3B --thinking on --limit 24")
@click.option(
    "--plan",
    cls=Option,
    section="Model",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="A TOML file of runs, in place of --model. Other options override the file's.",
)
@takes(*RunSpec.groups(), many=["model"])
def command(plan: Path | None, model: tuple[str, ...], **arguments: Any) -> None:
    """Run a battery on a model, or resume an unfinished run.

    Several models each get a folder, and are compared with the first. One that fails does not stop the rest.
    """
    if bool(plan) == bool(model):
        raise DevicemarkError("Give either --model, for a Hub id, a folder or a file, or --plan, for a file of runs.")
    specs = [RunSpec.from_json(arguments | {"model": one}) for one in model]
    say(f"Preparing to run {plan or f'{some(list(model))} on {specs[0].battery.battery}'}.")
    from devicemark.cli import summary
    from devicemark.inputs.plan_file import read_plan
    from devicemark.runner.run import Runner, check_distinct

    if plan:
        source = click.get_current_context().get_parameter_source
        given = {name: value for name, value in arguments.items() if source(name) is ParameterSource.COMMANDLINE}
        specs = read_plan(plan.expanduser(), given)
    elif len(specs) > 1:
        check_distinct(specs)
    with Progress(may_stop_early=bool(specs[0].stop.given())) as progress:
        (runner := Runner(specs, progress, plan.name if plan else None)).run()
    by_model: dict[str, list[Any]] = {}
    for outcome in (outcome for outcome in runner.outcomes if outcome.runs):
        by_model.setdefault(outcome.spec.model.model, []).extend(outcome.runs)
    if runner.decision:
        summary.print_race(runner.decision, [run for runs in by_model.values() for run in runs])
    elif plan:
        summary.print_plan(by_model)
    elif len(specs) > 1:
        summary.print_several_models(by_model)
    else:
        summary.print_one_model(runner.outcomes[0].runs)
    _raise_failures(runner.outcomes, "runs" if plan else "models")


def _raise_failures(outcomes: list["Outcome"], what: str) -> None:
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        # While the same command can get further, the exit code says so.
        kind = RunStopped if any(isinstance(one.failure, RunStopped) for one in failed) else DevicemarkError
        causes = "".join(f"\n{one.spec.model.model}: {one.failure}" for one in failed)
        raise kind(f"{len(failed)} of {len(outcomes)} {what} failed.{causes}")
