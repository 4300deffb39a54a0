"""A run under thinking budgets: a folder for each, all filled from one thought an item."""

from collections.abc import Iterator
from functools import partial

from devicemark.records import BUDGET_FIELDS, ItemId, Reply, Setup
from devicemark.runner.attempt import Underway, attempt_together
from devicemark.runner.branches import Branches, Budget
from devicemark.runner.chat_work import ChatWork
from devicemark.runner.collector import Collector
from devicemark.runtimes.speakers.seam import Request, Speaker
from devicemark.store.journal import JOURNAL, read_journal
from devicemark.store.reader import Run, read_setup, validating
from devicemark.support.data import Json
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


def sweep(works: list[ChatWork], speaker: Speaker, reporter: Reporter) -> list[Run]:
    """The works differ only in their budgets, and the first has one."""
    title = f"Thinking budgets {', '.join(work.budget_name for work in works)}"
    names = [f"budget {work.budget_name}:" for work in works]
    return attempt_together(works, partial(_produce, works, speaker, reporter), reporter, title, names)


def _produce(works: list[ChatWork], speaker: Speaker, reporter: Reporter, folders: list[Underway]) -> None:
    first = works[0]
    if len({_adds_bos(folder.writer.setup.as_json()) for folder in folders}) > 1:
        raise DevicemarkError(
            f"{works[-1].claim.path} was begun with prompts that lack the model's BOS token, so a sweep cannot share "
            "its thoughts. Choose another --name or --out."
        )
    by_budget = {work.budget: (work, folder) for work, folder in zip(works, folders, strict=True)}

    def keep(budget: Budget, reply: Reply) -> None:
        work, folder = by_budget[budget]
        work.keep(reply, folder.keep, folder.writer)

    items: dict[ItemId, Branches] = {}
    for request in first.requests_in_order(first.ids, folders[0].writer):
        if budgets := [budget for budget, (_, folder) in by_budget.items() if request.key in folder.pending]:
            items[request.key] = Branches(request, budgets, first.thoughts, first.closing.ids, keep)
    for reply in _earlier_replies(first, folders, reporter):
        if reply.id in items:
            items[reply.id].recall(reply)

    def grown(request: Request, ids: list[int]) -> list[Request]:
        return items[request.key].grown(request, ids)

    def answered(request: Request, reply: Reply) -> None:
        items[request.key].answered(request, reply)

    collector = Collector(speaker, first.same_model, answered, reporter.tokens, grown)
    with collector.reporting([folder.writer for folder in folders], reporter):
        # Where a runtime cannot branch as it writes, the answers are asked once the thoughts have come.
        while requests := [request for item in items.values() for request in item.requests()]:
            collector.collect(requests, first.thinking)


def _earlier_replies(work: ChatWork, own: list[Underway], reporter: Reporter) -> Iterator[Reply]:
    """Of every folder beside these that holds this same run, under any budget or none. The latter comes first."""
    found = []
    for folder in sorted(journal.parent for journal in work.claim.path.parent.glob(f"*/{JOURNAL}")):
        try:
            setup = read_setup(folder)
        except DevicemarkError:
            continue
        same_prompts = _adds_bos(setup) == _adds_bos(own[0].writer.setup.as_json())
        if same_prompts and not work.claim.differences(setup.get("identity") or {}, apart_from=BUDGET_FIELDS):
            with validating(folder / "setup.json"):
                found.append((folder, Setup.model_validate(setup)))
    checked = {one.writer.path for one in own}
    for folder, begun in sorted(found, key=lambda pair: pair[1].thinking_budget is not None):
        journal = read_journal(folder)
        if folder not in checked and not work.wrote(begun, journal):
            continue
        if begun.thinking_budget is None:
            reporter.say(f"The thoughts in {folder} are used, and not written again.")
        yield from map(Reply.from_row, journal.values())


def _adds_bos(setup: Json) -> bool:
    return bool((setup.get("chat") or {}).get("bos_added"))
