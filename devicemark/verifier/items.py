"""Checks a folder's items, prompts and golds against its battery, or its options and labels against its suite."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from devicemark.batteries import load_battery, named_battery
from devicemark.batteries.battery import Battery, items_hash
from devicemark.core.item import FLOORS, Item, ItemId
from devicemark.core.messages import turns_of
from devicemark.core.result import Pick, Result
from devicemark.core.wording import listed
from devicemark.likelihood.question import Question
from devicemark.likelihood.suites import load_suite
from devicemark.store.folder import RunFolder
from devicemark.store.items import asked_hash, prompt_hash
from devicemark.store.keyed_hashes import are_equal
from devicemark.support.data import Json, text_hash
from devicemark.support.errors import DevicemarkError
from devicemark.verifier.report import Report

B = TypeVar("B")
_OPTIONAL = ("locale", "bare", "messages", "tools", "other_golds", "choices", "columns", *FLOORS)


def check_items(
    run: RunFolder, report: Report, data_dir: Path | None, file: str | None, columns: str | None
) -> dict[ItemId, Item]:
    """Returns the items as the battery has them, or failing that as the folder does."""

    def load(name: str, seed: int | None) -> Battery:
        whole = load_battery(name, data_dir, seed, columns, has_checks=bool(run.config.checks_sha256))
        return whole.limited(run.config.limit, run.config.limit_rule)

    battery = _load(run, report, file, load)
    if battery is None:
        if run.is_foreign or any(result.prompt is None for result in run.results):
            return {}
        stated = [run.item(result) for result in run.item_results]
        if items_hash(stated) != run.config.items_sha256:
            report.problems.append("the items are not those whose hash setup.json records")
        for item, result in zip(stated, run.item_results, strict=True):
            for other in (other for other in result.samples if run.item(other) != item):
                report.item_problem(other.id, "it was not asked what the item's first sample was")
        return {item.id: item for item in stated}
    items = {item.id: item for item in battery.items}
    _check_battery(run, report, list(items), battery.describe())
    for result in run.results:
        for name in _differing(run, result, items[result.id[:2]]) if result.id[:2] in items else ():
            report.item_problem(result.id, f"its {name} is not the battery's")
    report.checked.append("each prompt and gold is the battery's" if run.has_text else "each item's other fields")
    return items


def check_suite(run: RunFolder, report: Report, data_dir: Path | None, file: str | None) -> None:
    report.checked.append("each pick follows from its log-likelihoods")
    only, limit, rule = run.config.only, run.config.limit, run.config.limit_rule
    suite = _load(run, report, file, lambda name, seed: load_suite(name, data_dir, seed, only, limit, rule))
    questions = {question.id: question for question in suite.questions} if suite else {}
    for result in run.results:
        report.item_problem(result.id, *_suite_problems(run, result, questions.get(result.id[:2])))
    if suite:
        _check_battery(run, report, list(questions), suite.describe())
        if unlisted := [one for one in suite.wrong_sizes if one not in run.config.deviations]:
            report.problems.append(f"setup.json does not list that {listed(unlisted)}")
        if not run.has_text and any(question.judge for question in suite.questions):
            report.gap("some verdicts", "the verdicts of generated answers, since this copy holds no text")
        report.checked.append("each item's hash, options and label are the data set's")


def _load(run: RunFolder, report: Report, file: str | None, load: Callable[[str, int | None], B]) -> B | None:
    """A battery that cannot be loaded is noted as not checked, unless it is the file that the user gave."""
    name, seed = named_battery(run.metrics.version)
    try:
        if not (name or file):
            raise DevicemarkError("It is not a built-in battery: give its file with --battery.")
        return load(name or str(file), seed)
    except DevicemarkError as error:
        if file and not name:
            raise
        report.gap("the items", f"that the items, prompts and golds are the battery's. {error}")
        return None


def _check_battery(run: RunFolder, report: Report, expected: list[ItemId], described: Json) -> None:
    """Checks the list of items, and setup.json's description of the battery. A user's file may have been renamed."""
    present, asked = [result.id[:2] for result in run.item_results], set(expected)
    for item in [*sorted(asked - set(present)), *(item for item in present if item not in asked)]:
        report.item_problem(item, "it is missing" if item in asked else "it is not in the battery")
    if sorted(present) == sorted(expected) and present != expected:
        report.notes.append("The items are not in battery order, which moves the bootstrap interval a little.")
    report.checked.append(f"the {len(expected)} items of {run.config.battery}: none missing, repeated or foreign")
    free = ["battery", "battery_title"] if run.has_own_battery else []
    if run.has_own_battery and run.config.hash_key:
        free += ["battery_version", "prompts_sha256", "items_sha256"]
        is_same = are_equal(run.metrics.version, run.config.hash_key, described["battery_version"], None)
        if is_same is None:
            report.gap("the items", "that the prompts and golds are the battery's: only the copy's maker can tell")
        elif not is_same:
            report.problems.append("`battery_version` in setup.json is not the battery's")
    for name, value in described.items():
        if not run.is_foreign and name not in free and run.setup.get(name) != value:
            report.problems.append(f"`{name}` in setup.json is not the battery's")


def _differing(run: RunFolder, result: Result, item: Item) -> list[str]:
    # As the line has it, with lists for tuples.
    expected, stated = json.loads(json.dumps(item.as_json())), run.line(result) | {"key": result.key}
    required = set(expected)
    if run.is_foreign:
        stated, required = {name: value for name, value in stated.items() if value is not None}, {"prompt", "gold"}
    if stated.get("gold") is not None:
        stated["gold"] = str(stated["gold"])
    # A copy without text keeps only some fields.
    compared = stated.keys() | required if run.has_text else stated.keys()
    differing = [name for name in expected if name in compared and stated.get(name) != expected[name]]
    differing += [name for name in _OPTIONAL if stated.get(name) and name not in expected]
    system = result.system_sha256 if result.system is None else text_hash(result.system)
    if run.has_own_battery and run.config.hash_key and not run.has_text:
        differing += ["system"] * (bool(system) != bool(item.system))
    elif system != (item.system and text_hash(item.system)):
        differing.append("system")
    elif prompt_hash(result) != asked_hash(item.prompt, item.system, turns_of(item.messages), item.tools):
        differing.append("prompt")
    if not differing and type(item).from_json(stated | expected) != item:
        differing.append("list of instructions")
    return list(dict.fromkeys(differing))


def _suite_problems(run: RunFolder, result: Result, question: Question | None) -> Iterator[str]:
    pick, line = result.verdict, run.line(result)
    if not isinstance(pick, Pick):
        if line.keys() & {"label", "n_choices", "endings"}:
            yield "its log-likelihoods are gone"
        if question and not question.judge:
            yield "it has options, but no pick"
    elif not len(pick.loglikelihoods) == len(pick.chars) == len(pick.tokens):
        yield "it does not have one log-likelihood for each option"
    elif not all(value <= 0 for value in pick.loglikelihoods):
        yield "it has a log-likelihood above 0"
    expected = question.as_json() if question else {}
    if question and question.judge and run.has_text:
        expected["correct"] = question.judge(result.answer or "")[1]
    for name, value in expected.items():
        if line.get(name, None if run.has_text else value) != value:
            yield f"its `{name}` is not the data set's"
