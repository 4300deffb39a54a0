"""A copy of a run that keeps keys, hashes, verdicts and counts, and spreads no test item."""

import re
from pathlib import Path

from devicemark.folder.reader import SPEED, RunFolder, is_ours
from devicemark.folder.remote import check_distinct_names
from devicemark.folder.rows import lost_to_thinking, prompt_hash, reply_hash
from devicemark.folder.writer import write_results
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_object, read_text, write_object, write_whole

# Named one by one, since another tool's extra field may hold text.
_KEPT = {
    *("test", "key", "group", "answered", "correct", "parsed_how", "timed_out", "n_options", "generated_tokens"),
    *("capped", "prompt_chars", "thinking_chars", "content_chars", "metric", "norm", "label", "loglikelihoods"),
    *("chars", "tokens", "pred", "pred_norm", "truncated", "facets", "weight", "item_elo", "subtask", "item_index"),
    *("item_id", "split", "doc_hash", "n_choices", "ended_by_runtime"),
}
_KEPT_OF_ANOTHER_TOOLS_SETUP = ("thinking", "backend", "dtype", "quantization", "max_tokens", "deviations")


def export_without_text(runs: list[RunFolder], out: Path) -> list[Path]:
    check_distinct_names(runs)
    copies = [
        RunFolder(out / run.name, _stripped_setup(run), run.scores, [_stripped(row) for row in run.items])
        for run in runs
    ]
    for run, copy in zip(runs, copies, strict=True):
        if copy.path.resolve() == run.path.resolve():
            raise DevicemarkError(f"The copy would replace {run.path} itself. Choose another --out.")
        setup = copy.path / "setup.json"
        is_earlier_copy = setup.exists() and read_object(setup).get("text") is False
        if copy.path.exists() and any(copy.path.iterdir()) and not is_earlier_copy:
            raise DevicemarkError(f"{copy.path} exists, and is not an earlier copy without text. Choose another --out.")
    for run, copy in zip(runs, copies, strict=True):
        copy.path.mkdir(parents=True, exist_ok=True)
        write_object(copy.path / "setup.json", copy.setup)
        for name in (SPEED, "log.txt"):
            (copy.path / name).unlink(missing_ok=True)
        if (run.path / SPEED).exists():
            write_whole(copy.path / SPEED, (run.path / SPEED).read_bytes())
        if is_ours(run) and (run.path / "log.txt").exists():
            # Release 0.1.0 logged a server's words when it stopped, and those may quote a prompt.
            write_whole(copy.path / "log.txt", re.sub("(?m)(?<=Z Stopped):.*", ".", read_text(run.path / "log.txt")))
        write_results(copy)
    return [copy.path for copy in copies]


def _stripped_setup(run: RunFolder) -> Json:
    if not is_ours(run):
        return {name: run.setup[name] for name in _KEPT_OF_ANOTHER_TOOLS_SETUP if name in run.setup} | {"text": False}
    setup: Json = run.setup | {"text": False}
    # The rendered example holds the template's system prompt.
    if rendered := setup.get("chat", {}).get("rendered"):
        setup["chat"] = setup["chat"] | {"rendered": None, "rendered_sha256": text_hash(rendered)}
    return setup


def _stripped(row: Json) -> Json:
    kept = {name: value for name, value in row.items() if name in _KEPT}
    if row["test"] == "ifeval":
        kept["ifeval"] = {
            kind: {name: row["ifeval"][kind][name] for name in ("prompt", "instructions")}
            for kind in ("strict", "loose")
        }
        kept["rules"] = [{name: rule[name] for name in ("id", "strict", "loose")} for rule in row["rules"]]
    if "metric" not in row:
        kept |= {"thought_unclosed": lost_to_thinking(row), "prompt_sha256": prompt_hash(row)}
    return kept | ({"reply_sha256": reply} if (reply := reply_hash(row)) else {})
