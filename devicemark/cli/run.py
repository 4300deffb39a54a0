from typing import Any

import click

from devicemark.cli.help import Command
from devicemark.cli.options import takes
from devicemark.cli.output import say
from devicemark.cli.progress import Progress
from devicemark.core.spec import RunSpec
from devicemark.support.errors import DevicemarkError, RunStopped, some


@click.command("run", cls=Command, example="--model HuggingFaceTB/SmolLM3-3B --thinking on --limit 24")
@takes(*RunSpec.groups(), required=["model"], many=["model"])
def command(model: tuple[str, ...], **arguments: Any) -> None:
    """Run a battery on a model, or resume an unfinished run.

    Several models each get a folder, and are compared with the first. One that fails does not stop the rest.
    """
    specs = [RunSpec.from_json(arguments | {"model": one}) for one in model]
    say(f"Preparing to run {some(list(model))} on {specs[0].battery.battery}.")
    from devicemark.cli.summary import print_one_model
    from devicemark.runner.run import run_one

    if len(specs) > 1:
        _run_several(specs)
        return
    with Progress() as progress:
        runs = run_one(specs[0], progress)
    print_one_model(runs)


def _run_several(specs: list[RunSpec]) -> None:
    from devicemark.cli.summary import print_several_models
    from devicemark.runner.run import run_several

    outcomes, was_interrupted = [], click.get_current_context().obj
    with Progress() as progress:
        for outcome in run_several(specs, progress):
            progress.__exit__()
            # Ctrl-C inside a library can come out as any error.
            if was_interrupted and was_interrupted():
                raise KeyboardInterrupt
            if outcome.failure:
                say(f"Going on without {outcome.model}: {outcome.failure}")
            outcomes.append(outcome)
    print_several_models({outcome.model: outcome.runs for outcome in outcomes if not outcome.failure})
    if failed := [outcome for outcome in outcomes if outcome.failure]:
        # While the same command can get further, the exit code says so.
        kind = RunStopped if any(isinstance(one.failure, RunStopped) for one in failed) else DevicemarkError
        causes = "".join(f"\n{one.model}: {one.failure}" for one in failed)
        raise kind(f"{len(failed)} of {len(specs)} models failed.{causes}")
