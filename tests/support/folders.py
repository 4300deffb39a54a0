"""Run folders from made-up replies to the `fresh` battery."""

import json
import random

import devicemark
from devicemark.batteries import load_battery
from devicemark.report.readme import readme
from devicemark.store import recompute
from devicemark.store.folder import read_unchecked
from support.commands import read_rows, write_rows

HOSTILE = '=cmd() <script>window.hacked = true</script><img src=x onerror="window.hacked = true">'


def made_up_run(out, name, skill, thinking="off", limit=None):
    """A run with more skill is right wherever one with less is. With thinking, every tenth thought hits the cap."""
    rng, rows = random.Random(0), []
    for nth, item in enumerate(load_battery("fresh").limited(limit).items):
        answer = f"\\boxed{{{vars(item).get('gold', '') if rng.random() < skill else 'Z'}}}"
        reply, tokens = f"{HOSTILE} {answer}", rng.randint(20, 400)
        capped = thinking == "on" and nth % 10 == 0
        if thinking == "on":
            reply, tokens = (f"<think>{answer}", 4096) if capped else (f"<think>{HOSTILE}</think>{reply}", 4 * tokens)
        rows.append({"test": item.test, "key": item.key, "reply": reply, "generated_tokens": tokens, "capped": capped})
    replies = write_rows(out / f"{name}.jsonl", rows)
    return devicemark.score(replies, name=name, battery="fresh", thinking=thinking, limit=limit, out=out).path


def tamper(folder, change):
    """Edit the items as a careful cheat would, so that the figures and the README still follow from them."""
    rows = read_rows(folder / "items.jsonl")
    key = change(rows)
    write_rows(folder / "items.jsonl", rows)
    version = json.loads((folder / "scores.json").read_text())["version"]
    (folder / "scores.json").write_text(json.dumps(recompute.compute(rows, version, 4096)))
    rewrite_readme(folder)
    return key


def rewrite_readme(folder):
    run = read_unchecked(folder)
    if not run.is_foreign:
        (folder / "README.md").write_text(readme(run), "utf-8")
