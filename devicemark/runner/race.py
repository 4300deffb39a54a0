"""`--until-decided`: looking at the rows' finished prefix, and stopping those that are clearly worse."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from devicemark.batteries.order import grouped
from devicemark.runner.job import PlannedRun
from devicemark.runner.lockstep import Lockstep
from devicemark.runner.open_run import OpenRun
from devicemark.stats.difference import composite_weights
from devicemark.stats.sequential import Look, Standings, plan_looks
from devicemark.support.errors import DevicemarkError
from devicemark.support.reporter import Reporter


@dataclass
class Decision:
    """Rows are known by their folders. A gap is a share of the composite, behind the leader of that look."""

    ending: Literal["winner", "within_margin", "out_of_items", "out_of_time"] = "out_of_time"
    margin: float | None = None
    # At the last look: the items, the leader, and each other row that was left, with its gap.
    items: int = 0
    leader: Path | None = None
    rivals: dict[Path, float] = field(default_factory=dict)
    # Each row that was clearly worse: after how many items, and its gap.
    stopped: dict[Path, tuple[int, float]] = field(default_factory=dict)
    # In all, to settle it. None if it is settled, or if no number would.
    items_needed: int | None = None
    planned_items: int = 0
    # Over all the rows: the replies that were never generated, and the time that they would have taken, if known.
    replies_saved: int = 0
    seconds_saved: float | None = None


def plan_race(runs: list[PlannedRun]) -> tuple[list[Look], dict[str, float]]:
    """The looks, and each test's weight in the composite."""
    if len(runs) < 2:
        raise DevicemarkError(
            "--until-decided needs two rows or more. Repeat --model, or give a model with a thinking switch "
            "--thinking both or several budgets."
        )
    if len({(run.target.identity.items_sha256, run.target.identity.limit, run.order.samples) for run in runs}) > 1:
        raise DevicemarkError(
            "--until-decided compares rows on the same items. Give them one battery, limit and number of samples."
        )
    tests = [test for test, _ in runs[0].order.ids]
    if not (weights := composite_weights(runs[0].target.identity.battery_version or "", list(dict.fromkeys(tests)))[0]):
        raise DevicemarkError(
            "--until-decided compares the suite's overall figure, which needs more of its benchmarks."
        )
    return plan_looks(tests, weights, len(runs)), weights


def race(rows: list[OpenRun], lockstep: Lockstep, margin: float | None, reporter: Reporter) -> Decision:
    """`margin` is a share. Every row then has a finished folder, unless the time ran out before its first item."""
    (looks, weights), left, level = plan_race([row.run for row in rows]), rows, None
    decision = Decision(margin=margin, planned_items=rows[0].n_items)
    for look in looks:
        if not lockstep.advance(look.items):
            break
        by_test = {row: grouped(row.results(look.items), lambda result: result.test) for row in left}
        tallies = {row: {test: [one.tally for one in by_test[row][test]] for test in weights} for row in left}
        standings, level = Standings(look, tallies, weights, margin), look.level
        for row in standings.worse:
            reporter.say(f"After {look.items} items, {row.writer.path.name} is clearly worse, and stops.")
            decision.stopped[row.writer.path] = look.items, standings.gaps[row]
        lockstep.stop(standings.worse, look.items, level)
        left = [standings.leader, *standings.rivals]
        decision.items, decision.leader = look.items, standings.leader.writer.path
        decision.rivals = {row.writer.path: standings.gaps[row] for row in standings.rivals}
        if not standings.rivals or standings.is_within_margin:
            decision.ending, decision.items_needed = "within_margin" if standings.rivals else "winner", None
            lockstep.stop(left, look.items, level)
            break
        decision.items_needed = standings.items_needed()
    else:
        decision.ending = "out_of_items"
    lockstep.stop(left, None, level)
    decision.replies_saved, decision.seconds_saved = sum(row.pending for row in rows), lockstep.seconds_left()
    return decision
