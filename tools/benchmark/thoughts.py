"""Time the engine as it replays real thoughts on a shaped model, with and without drafts.

\b
    python -m tools.benchmark.thoughts shaped/qwen3 thoughts.jsonl --replies 8

A shaped model's own replies never repeat, so no draft is ever right. Here each step does all its work, but its choices
are replaced by the tokens of the thoughts, which are the `response` or `reply` of each line.
"""

import time
from pathlib import Path
from unittest.mock import patch

import click

from devicemark.core.events import all_replies
from devicemark.core.options import ModelOptions, RuntimeOptions
from devicemark.core.request import TokenRequest
from devicemark.engine import scheduler
from devicemark.runtimes import open_local
from devicemark.support.reporter import Reporter
from tools.benchmark.whole_command import read_rows


def replay(model: Path, texts: list[str], most_tokens: int, drafts: bool) -> str:
    backend = open_local(ModelOptions(str(model)), RuntimeOptions(), Reporter(), drafts=drafts)
    prompts = [backend.encode(row["prompt"]) for row in read_rows(model / "battery.jsonl")]
    thoughts = {
        TokenRequest(prompts[nth % len(prompts)], len(ids)): ids
        for nth, ids in enumerate(backend.encode(text)[:most_tokens] for text in texts)
    }
    choose = scheduler._choices

    def scripted(packed, cache, plan):
        choose(packed, cache, plan)
        return [thoughts[one.request][len(one.reply) :][: chunk.logits_to_keep] for one, chunk in plan]

    backend.load()
    start = time.perf_counter()
    with patch.object(scheduler, "_choices", scripted):
        replies = all_replies(thoughts, backend.generate(list(thoughts)))
    seconds, counts = time.perf_counter() - start, backend.engine.counts
    if [reply.token_ids for reply in replies] != list(thoughts.values()):
        raise click.ClickException("A reply is not its thought.")
    tokens = sum(map(len, thoughts.values()))
    return (
        f"{tokens:,} tokens in {seconds:.1f} s, or {tokens / seconds:.0f} a second. "
        f"{counts.drafts_accepted:,} of {counts.drafted:,} drafted tokens were right."
    )


@click.command(help=__doc__)
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("thoughts", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replies", default=8, show_default=True)
@click.option("--max-tokens", default=4096, show_default=True)
def main(model: Path, thoughts: Path, replies: int, max_tokens: int) -> None:
    texts = [row.get("response") or row["reply"] for row in read_rows(thoughts)[:replies]]
    for drafts in (False, True):
        print(f"{'With' if drafts else 'Without'} drafts: {replay(model, texts, max_tokens, drafts)}", flush=True)


if __name__ == "__main__":
    main()
