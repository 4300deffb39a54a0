from pathlib import Path
from typing import Any

import click

from devicemark.cli.help import Command
from devicemark.cli.options import takes
from devicemark.cli.output import say
from devicemark.cli.progress import Progress
from devicemark.core.options import BatteryOptions, ScoreOptions


@click.command("score", cls=Command, example="replies.jsonl --name my-phone --thinking on")
@click.argument("replies")
@takes(ScoreOptions, BatteryOptions)
def command(replies: str, **arguments: Any) -> None:
    """Score replies that were made elsewhere, or a run again.

    REPLIES is JSON Lines, CSV, TSV or .xlsx. Each row has `key` or `prompt`, and either `reply` (raw), or `answer`
    and perhaps `thinking`. `test`, `sample`, `tool_calls`, `generated_tokens`, `capped` and `seconds` are optional.
    It may also be lm-eval's logged samples. A folder is scored in place, unless --name or --out is given.
    """
    say(f"Scoring {replies}.")
    from devicemark.cli.summary import print_run
    from devicemark.runner.rescore import rescore
    from devicemark.runner.score import score_replies

    path, stated, asked = Path(replies).expanduser(), ScoreOptions.pick(arguments), BatteryOptions.pick(arguments)
    print_run(rescore(path, stated, asked) if path.is_dir() else score_replies(path, stated, asked, Progress()))
