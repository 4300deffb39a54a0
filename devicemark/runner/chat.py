"""The line for chat batteries: which folders a command makes, from one load of the model."""

from contextlib import ExitStack, closing
from dataclasses import replace

from devicemark.batteries.sources import data_folder
from devicemark.options import BudgetOptions, RunOptions
from devicemark.runner.attempt import attempt
from devicemark.runner.chat_work import ChatWork, budget_suffix
from devicemark.runner.choice import chat_battery
from devicemark.runner.collector import Unfinished
from devicemark.runner.sweep import sweep
from devicemark.runtimes import open_speaker
from devicemark.runtimes.speakers.in_tokens import TokenSpeaker
from devicemark.runtimes.speakers.seam import Speaker
from devicemark.store.reader import Run
from devicemark.store.writer import FolderWriter, dtype_begun
from devicemark.support.errors import DevicemarkError, RunStopped
from devicemark.support.reporter import Reporter
from devicemark.tasks.scorer import Scorer


def run_chat(options: RunOptions, reporter: Reporter, only_check: bool = False) -> list[Run]:
    """The row without thinking, if it was asked for, and then the thinking row under each budget."""
    options.likelihood.refuse("to a chat battery")
    system, battery = options.system.text(), chat_battery(options.battery)
    for warning in battery.warnings:
        reporter.say(warning)
    with ExitStack() as stack:
        scorer = stack.enter_context(Scorer(battery.items, data_folder(options.battery.data_dir)))

        def plan(options: RunOptions) -> tuple[Speaker, list[ChatWork]]:
            speaker = open_speaker(options.model, options.runtime, options.server, options.chat, reporter)
            stack.enter_context(closing(speaker))
            each = _each_run(options, speaker)
            return speaker, [ChatWork(one, system, battery, speaker, scorer, reporter) for one in each]

        speaker, works = plan(options)
        usual, begun = works[0].claim.identity, dtype_begun([work.claim for work in works])
        if (
            options.runtime.dtype in (None, "auto")
            and usual["backend"] == "transformers"
            and begun not in (None, usual["dtype"])
        ):
            speaker, works = plan(replace(options, runtime=replace(options.runtime, dtype=begun)))
        speaker.check_fit(works[0].requests(works[0].ids), *dict.fromkeys(work.thinking for work in works))
        if only_check:
            return []
        # What is wrong with a later folder must show before the first one's hours.
        for work in works[1:]:
            with FolderWriter(work.claim, reporter.say) as folder:
                if work.budget is not None:
                    work.settle(folder.begun if folder.journal else None)
        return _fill(works, speaker, reporter)


def _fill(works: list[ChatWork], speaker: Speaker, reporter: Reporter) -> list[Run]:
    runs, reports = [], []
    for thinking in (False, True):
        group = [work for work in works if work.thinking == thinking]
        try:
            if group and group[0].budget is not None:
                runs += sweep(group, speaker, reporter)
            elif group:
                runs.append(attempt(group[0], reporter))
        except Unfinished as report:
            reports.append(str(report))
    if reports:
        cure = "The rest are kept, and nothing was scored as wrong. Mend the cause, then give the same command again."
        raise RunStopped("\n".join([*reports, cure]))
    return runs


def _each_run(options: RunOptions, speaker: Speaker) -> list[RunOptions]:
    if options.budget.budgets != [None]:
        _check_budgets_apply(options, speaker)
    if options.chat.thinking != "both" or speaker.profile.mode != "switchable":
        return _each_budget(options)
    off, on = (replace(options, chat=replace(options.chat, thinking=thinking)) for thinking in ("off", "on"))
    return [replace(off, budget=BudgetOptions()), *_each_budget(_named(on, "thinking"))]


def _each_budget(options: RunOptions) -> list[RunOptions]:
    budgets, message = options.budget.budgets, options.budget.budget_message

    def under(budget: int | None) -> RunOptions:
        if budget is None:
            return replace(options, budget=BudgetOptions())
        one = replace(options, budget=BudgetOptions(str(budget), message))
        return one if len(budgets) == 1 else _named(one, budget_suffix(budget, message))

    return [under(budget) for budget in budgets]


def _named(options: RunOptions, suffix: str) -> RunOptions:
    name = options.folder.name
    return replace(options, folder=replace(options.folder, name=f"{name}__{suffix}")) if name else options


def _check_budgets_apply(options: RunOptions, speaker: Speaker) -> None:
    if not isinstance(speaker, TokenSpeaker):
        raise DevicemarkError(
            "A thinking budget feeds in the closing tokens, and this server's chat route takes only whole messages. "
            "Use the token route (--route tokens) of llama-server, or of vLLM with --tokenizer, or give --model the "
            "model's own file or folder with no --server."
        )
    if speaker.profile.mode == "switchable" and options.chat.thinking == "off":
        raise DevicemarkError("--thinking-budget needs thinking. Add --thinking on, or `both` for the row without it.")
