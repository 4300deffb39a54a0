"""Whether a folder is honest: its items are the battery's, its verdicts follow, and its figures follow from those."""

import re
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase

from devicemark.analysis.report import Report
from devicemark.batteries import load_battery
from devicemark.batteries.battery import items_hash
from devicemark.chat.profile import Profile
from devicemark.errors import DevicemarkError, first_line
from devicemark.folder import recompute
from devicemark.folder.journal import read_journal
from devicemark.folder.reader import RunFolder, has_text, is_ours, read_folder
from devicemark.folder.remote import find_folders
from devicemark.folder.rows import item_of, prompt_hash
from devicemark.records import Item, ItemId, Json, Reply, label, row_id, text_hash
from devicemark.scoring.boxes import last_box
from devicemark.scoring.mmlu_pro import read_letter
from devicemark.scoring.scorer import Scorer
from devicemark.version import SCORING_VERSION


def verify_all(addresses: tuple[str, ...], data_dir: Path | None, battery_file: str | None) -> Iterator[Report]:
    for address in addresses:
        try:
            paths = find_folders(address)
        except DevicemarkError as error:
            yield Report(address, errors=[str(error)])
            continue
        for path in paths:
            report = Report(address if len(paths) == 1 else f"{address.rstrip('/')}/{path.name}")
            try:
                _verify(read_folder(path), report, data_dir, battery_file)
            except DevicemarkError as error:
                report.errors.append(str(error))
            except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
                report.errors.append(f"A field is missing or wrong ({first_line(error)}). Restore the folder.")
            yield report


def _verify(run: RunFolder, report: Report, data_dir: Path | None, battery_file: str | None) -> None:
    report.problems += recompute.check(run.items, run.scores, run.setup)[1]
    report.checked.append("the figures follow from the verdicts")
    if run.deviations:
        report.notes.append(f"This is a partial run: {'; '.join(run.deviations)}.")
    elif run.setup.get("limit") or run.setup.get("only"):
        report.problems.append("setup.json takes a part of the battery, but lists no deviation")
    if is_ours(run) and run.setup["battery_version"] != run.scores["version"]:
        report.problems.append("setup.json and scores.json name different batteries")
    if recompute.is_likelihood(run.items):
        from devicemark.analysis.verify_likelihood import check_suite

        check_suite(run, report, data_dir, battery_file)
    else:
        items = _check_items(run, report, data_dir, battery_file)
        _check_counts(run, report)
        if not has_text(run):
            report.not_checked.append("golds and verdicts, since this copy holds no text")
        elif not items:
            report.not_checked.append("the verdicts, for want of the battery")
        else:
            _check_verdicts(run, report, items, data_dir)
            _check_split(run, report)
    report.not_checked.append("that the named model produced these results: only running it again can show that")


def _check_items(run: RunFolder, report: Report, data_dir: Path | None, file: str | None) -> dict[ItemId, Item]:
    """Returns the items as the battery has them, or failing that as the folder does."""
    limit = run.setup["limit"] if is_ours(run) else None
    battery = report.find_battery(run, file, lambda name, seed: load_battery(name, data_dir, seed).limited(limit))
    if battery is None:
        if not (is_ours(run) and has_text(run)):
            return {}
        stated = [item_of(row) for row in run.items]
        if items_hash(stated) != run.setup["items_sha256"]:
            report.problems.append("the items are not those whose hash setup.json records")
        return {item.id: item for item in stated}
    items = {item.id: item for item in battery.items}
    report.check_keys(run, list(items))
    for row in run.items:
        if item := items.get(row_id(row)):
            stated_as = {
                "prompt": prompt_hash(row) == text_hash(item.prompt),
                "gold": str(row.get("gold") or "") == item.gold or not has_text(run),
                "list of instructions": tuple(rule["id"] for rule in row.get("rules") or ()) == item.instruction_ids,
            }
            report.problems += [
                f"{label(item.id)}: its {what} is not the battery's" for what, same in stated_as.items() if not same
            ]
    report.checked.append("each prompt and gold is the battery's" if has_text(run) else "each prompt's hash")
    return items


def _check_counts(run: RunFolder, report: Report) -> None:
    for row in run.items:
        cap = run.scores["tests"].get(row["test"], {}).get("max_tokens")
        if cap and (row.get("generated_tokens") or 0) > cap and not run.deviations:
            # The reference counts tokens again from the text, which can split them differently.
            found = report.problems if is_ours(run) or not row.get("capped") else report.notes
            found.append(f"{label(row_id(row))}: it has more tokens than the cap of {cap}")
        for text, count in (("answer", "content_chars"), ("thinking", "thinking_chars")):
            if is_ours(run) and text in row and len(row[text]) != row[count]:
                report.problems.append(f"{label(row_id(row))}: its `{text}` is not {row[count]} characters long")


def _check_verdicts(run: RunFolder, report: Report, items: dict[ItemId, Item], data_dir: Path | None) -> None:
    with Scorer(list(items.values()), data_dir) as scorer:
        for row in (row for row in run.items if row_id(row) in items):
            item = items[row_id(row)]
            ours = scorer.verdict(item, row.get("answer") or "")
            fields = ["correct", "answered", "ifeval"] + ["parsed"] * (is_ours(run) or item.test == "mmlu_pro")
            differing = [name for name in fields if ours.get(name) != row.get(name)]
            if not differing:
                continue
            name = differing[0]
            said = f"{label(item.id)}: `{name}` is {row.get(name)!s:.140}, but its answer gives {ours.get(name)!s:.140}"
            if ours.get("timed_out") and not ours["correct"]:
                report.not_checked.append(f"{label(item.id)}, whose check timed out here")
            elif row.get("timed_out") and not row["correct"]:
                report.notes.append(f"{said} (the run's own check timed out)")
            elif not is_ours(run) and (why := _known_difference(item, row, ours, differing, scorer)):
                report.notes.append(f"{said} ({why})")
            else:
                report.problems.append(said)
    report.checked.append("each verdict follows from its answer")
    if report.problems and is_ours(run) and run.setup["scoring_version"] != SCORING_VERSION:
        report.notes.append(
            f"It was scored by the rules of {run.setup['scoring_version']}, and these are {SCORING_VERSION}, "
            "so a verdict may differ honestly. `devicemark score FOLDER` scores it again."
        )


def _known_difference(item: Item, row: Json, ours: Json, differing: list[str], scorer: Scorer) -> str | None:
    answer = row.get("answer") or ""
    if item.test == "ifeval":
        return (
            "the reference calls a capped reply unanswered" if differing == ["answered"] and row.get("capped") else None
        )
    if item.test == "math":
        guarded = differing == ["correct"] and row["correct"] and scorer.right_without_guards(item, answer)
        return "the reference has no guard for bases and tiny decimals" if guarded else None
    listed = read_letter(answer, item.n_options, first_of_a_list=True)[0]
    if listed and not ours["parsed"] and (row["parsed"], row["correct"]) == (listed, listed == item.gold):
        return "the reference reads a list of the options as a choice of the first"
    if row["correct"]:
        return None
    if row["parsed"] in list(ascii_uppercase[item.n_options :]) and ours["parsed"] is None:
        return "the reference reads a letter beyond the options"
    if row["parsed"] is None and not re.fullmatch("[A-Z]", last_box(answer) or ""):
        return "the reference reads fewer decorations of a letter"
    return None


def _check_split(run: RunFolder, report: Report) -> None:
    replies = {key: Reply(**row) for key, row in read_journal(run.path).items()} if is_ours(run) else {}
    if not replies:
        report.not_checked.append("the split of thinking from answer, since the raw replies are not published")
        return
    splitter = Profile.from_description(run.setup["chat"]).splitter(run.thinking == "on").having_seen(replies.values())
    for row in run.items:
        if row_id(row) in replies and splitter.split(replies[row_id(row)]).answer != row["answer"]:
            report.problems.append(f"{label(row_id(row))}: its answer is not that of the raw reply in the journal")
    report.checked.append("each answer is that of the raw reply in the journal")
