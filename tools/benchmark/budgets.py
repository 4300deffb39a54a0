"""Time a sweep of thinking budgets beside a separate run for each, as whole commands, and check every reply.

\b
    python tools/shaped_model.py qwen3-0.6b shaped/thinker --replies 8 --mean-length 400 --answer-length 60
    python -m tools.benchmark.budgets shaped/thinker --budgets 0,128,384,none

Exit 1 means that the sweep's replies were not those of the separate runs.
"""

import json
import sys
import tempfile
from pathlib import Path

import click

from tools.benchmark.whole_command import Result, read_rows, time_command
from tools.shaped_model import MARKERS


def run(model: Path, budgets: str) -> tuple[Result, dict[int | None, list[list[int]]]]:
    """Each has a new --out, so that none uses another's thoughts. Returns the ids of each budget's replies too."""
    with tempfile.TemporaryDirectory() as out:
        result = time_command(model, ["--out", out, "--markers", *MARKERS, "--thinking-budget", budgets])
        replies = {}
        for folder in Path(out).iterdir():
            setup = json.loads((folder / "setup.json").read_bytes())
            replies[setup["thinking_budget"]] = sorted(row["token_ids"] for row in read_rows(folder / "journal.jsonl"))
            result.runtime = setup["runtime"]
    return result, replies


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--budgets", default="0,256,1024,none", show_default=True)
def main(model: Path, budgets: str) -> None:
    sweep, swept = run(model, budgets)
    separate = {budget: run(model, budget) for budget in budgets.split(",")}
    rows = {f"{budget} alone": [result] for budget, (result, _) in separate.items()}
    rows |= {"the separate runs together": [result for result, _ in separate.values()], "one sweep": [sweep]}
    print("| budget | seconds | tokens through the model |\n|---|---|---|")
    for name, results in rows.items():
        seconds, fed = sum(one.seconds for one in results), sum(one.runtime["counts"]["tokens_fed"] for one in results)
        print(f"| {name} | {seconds:.1f} | {fed:,} |")
    same = swept == {budget: ids for _, replies in separate.values() for budget, ids in replies.items()}
    print(f"\nThe sweep's replies are {'the same' if same else 'NOT the same'} as the separate runs'.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
