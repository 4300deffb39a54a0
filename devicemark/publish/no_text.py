"""A copy of a run that keeps keys, hashes, verdicts and counts, and spreads no test item."""

import re
from pathlib import Path

from devicemark.folder.causes import may_have_looped
from devicemark.folder.reader import Run, RunFolder, as_run
from devicemark.folder.remote import check_distinct_names
from devicemark.folder.rows import prompt_hash, reply_hash
from devicemark.folder.speeds import carry_over
from devicemark.folder.writer import write_results
from devicemark.records import Row, SuiteVerdict
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.support.files import read_object, read_text, write_object, write_whole

# Beside the verdict. Named one by one, since another tool's extra field may hold text.
_KEPT = {
    *("test", "key", "group", "n_options", "generated_tokens", "capped", "ended_by_runtime", "prompt_chars"),
    *("thinking_chars", "content_chars", "weight", "item_elo", "subtask", "item_index", "item_id", "split"),
    *("doc_hash", "n_choices", "check", "missing", "seconds", "thinking_tokens", "thought_cut"),
}
_KEPT_OF_ANOTHERS = ("thinking", "backend", "dtype", "quantization", "max_tokens", "deviations")


def export_without_text(runs: list[Run], out: Path) -> list[Path]:
    check_distinct_names(runs)
    copies = [
        as_run(RunFolder(out / run.name, _stripped_setup(run), run.files.scores, list(map(_stripped, run.rows))))
        for run in runs
    ]
    for run, copy in zip(runs, copies, strict=True):
        if copy.path.resolve() == run.path.resolve():
            raise DevicemarkError(f"The copy would replace {run.path} itself. Choose another --out.")
        if copy.path.exists() and any(copy.path.iterdir()) and not _holds_an_earlier(copy):
            raise DevicemarkError(
                f"{copy.path} exists, and is not an earlier copy without text of this run. Choose another --out."
            )
    for run, copy in zip(runs, copies, strict=True):
        copy.path.mkdir(parents=True, exist_ok=True)
        write_object(copy.path / "setup.json", copy.files.setup)
        carry_over(run.path, copy.path)
        (copy.path / "log.txt").unlink(missing_ok=True)
        if not run.is_replica and (run.path / "log.txt").exists():
            # Release 0.1.0 logged a server's words when it stopped, and those may quote a prompt.
            write_whole(copy.path / "log.txt", re.sub("(?m)(?<=Z Stopped):.*", ".", read_text(run.path / "log.txt")))
        write_results(copy)
    return [copy.path for copy in copies]


def _holds_an_earlier(copy: Run) -> bool:
    there = read_object(copy.path / "setup.json") if (copy.path / "setup.json").exists() else {}
    return there.get("text") is False and there.get("identity") == copy.files.setup.get("identity")


def _stripped_setup(run: Run) -> Json:
    if run.is_replica:
        return {name: value for name, value in run.files.setup.items() if name in _KEPT_OF_ANOTHERS} | {"text": False}
    setup = run.setup.model_copy(update={"text": False}, deep=True)
    # The rendered example holds the template's system prompt.
    if setup.chat and setup.chat.rendered:
        setup.chat.rendered_sha256 = text_hash(setup.chat.rendered)
        setup.chat.rendered = None
    if setup.system is not None:
        setup.system_sha256, setup.system = text_hash(setup.system), None
    return setup.as_json()


def _stripped(row: Row) -> Json:
    verdict = row.verdict.model_dump(exclude={"parsed"})
    kept = {name: verdict.get(name, value) for name, value in row.written.items() if name in _KEPT or name in verdict}
    if not isinstance(row.verdict, SuiteVerdict):
        # A verdict's long parts follow the short fields.
        kept |= {name: kept.pop(name) for name in verdict if isinstance(kept.get(name), dict | list)}
        kept |= {"thought_unclosed": row.thought_unclosed, "prompt_sha256": prompt_hash(row)}
        # A loop can be told only from the text, so the copy records it even where the run did not.
        if not may_have_looped(row):
            kept["cause"] = row.cause
        if row.system or row.system_sha256:
            kept["system_sha256"] = text_hash(row.system) if row.system else row.system_sha256
    return kept | ({"reply_sha256": reply} if (reply := reply_hash(row)) else {})
