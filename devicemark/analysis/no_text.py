"""A copy of a run that keeps keys, hashes, verdicts and counts, and spreads no test item."""

from pathlib import Path

from devicemark.errors import DevicemarkError
from devicemark.files import read_object, write_object, write_whole
from devicemark.folder.reader import SPEED, RunFolder, is_ours
from devicemark.folder.remote import check_distinct_names
from devicemark.folder.rows import lost_to_thinking, prompt_hash, reply_hash
from devicemark.folder.writer import write_results
from devicemark.records import Json

# Named one by one, since another tool's extra field may hold text.
_KEPT = {
    *("test", "key", "group", "answered", "correct", "parsed_how", "timed_out", "n_options", "generated_tokens"),
    *("capped", "prompt_chars", "thinking_chars", "content_chars", "metric", "norm", "label", "loglikelihoods"),
    *("chars", "tokens", "pred", "pred_norm", "truncated", "facets", "weight", "item_elo", "subtask", "item_index"),
    *("item_id", "split", "doc_hash", "n_choices"),
}


def export_without_text(runs: list[RunFolder], out: Path) -> list[Path]:
    check_distinct_names(runs)
    copies = [
        RunFolder(out / run.name, run.setup | {"text": False}, run.scores, [_stripped(row) for row in run.items])
        for run in runs
    ]
    for copy in copies:
        setup = copy.path / "setup.json"
        is_earlier_copy = setup.exists() and read_object(setup).get("text") is False
        if copy.path.exists() and any(copy.path.iterdir()) and not is_earlier_copy:
            raise DevicemarkError(f"{copy.path} exists, and is not an earlier copy without text. Choose another --out.")
    for run, copy in zip(runs, copies, strict=True):
        copy.path.mkdir(parents=True, exist_ok=True)
        write_object(copy.path / "setup.json", copy.setup)
        # Our own log holds no text. Another tool's might.
        for name in (SPEED, "log.txt") if is_ours(run) else (SPEED,):
            if (run.path / name).exists():
                write_whole(copy.path / name, (run.path / name).read_bytes())
            else:
                (copy.path / name).unlink(missing_ok=True)
        write_results(copy)
    return [copy.path for copy in copies]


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
