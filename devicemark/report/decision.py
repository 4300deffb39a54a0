"""What a race decided, and what that saved."""

from datetime import timedelta
from pathlib import Path

from devicemark.report.formats import points, with_interval
from devicemark.report.markdown import Block, Heading, Lines
from devicemark.runner.race import Decision
from devicemark.store.folder import RunFolder
from devicemark.support.errors import some

_TOO_MANY = 100_000


def decision_report(decision: Decision, runs: list[RunFolder]) -> list[Block]:
    table = [["run", "items", "composite", "outcome"]]
    for run in sorted(runs, key=lambda run: (run.path != decision.leader, run.path in decision.stopped)):
        table.append([run.name, str(run.metrics.n), with_interval(run.metrics.composite), _outcome(decision, run.path)])
    return [table, Heading(_ending(decision)), Lines([_saving(decision, runs), *_next_step(decision)])]


def _outcome(decision: Decision, row: Path) -> str:
    if row in decision.stopped:
        items, gap = decision.stopped[row]
        return f"clearly worse after {items} items, by {points(gap)}"
    if row == decision.leader:
        return "best" if decision.ending == "winner" else "leads"
    return f"behind by {points(decision.rivals[row])}" if row in decision.rivals else "not judged"


def _ending(decision: Decision) -> str:
    if decision.leader is None:
        return "Not decided: the time ran out before there were enough items to judge."
    leader, rivals = decision.leader.name, some([row.name for row in decision.rivals])
    if decision.ending == "winner":
        return f"Decided after {decision.items} items: {leader} is the best."
    if decision.ending == "within_margin":
        margin = f"{100 * (decision.margin or 0):g}"
        return f"Decided after {decision.items} items: {rivals} and {leader} are within {margin} points of each other."
    spent = "items" if decision.ending == "out_of_items" else "time"
    return f"Not decided: the {spent} ran out. After {decision.items} items, {leader} is not clearly ahead of {rivals}."


def _saving(decision: Decision, runs: list[RunFolder]) -> str:
    total, saved = decision.planned_items * sum(run.metrics.samples for run in runs), decision.replies_saved
    if not saved:
        return "Every row has all its items, so nothing was saved."
    time = f", and about {timedelta(seconds=round(seconds))}" if (seconds := decision.seconds_saved) else ""
    return f"Stopping saved {saved:,} of {total:,} replies ({saved / total:.0%}){time}."


def _next_step(decision: Decision) -> list[str]:
    if decision.ending in ("winner", "within_margin"):
        return ["To extend a row, run it without --until-decided. Only its missing replies are generated."]
    again = ["Give the same command again to carry on."] if decision.ending == "out_of_time" else []
    if decision.leader is None:
        return again
    tie = "A --margin, or a wider one, would let it end as a tie."
    if not decision.items_needed or decision.items_needed > _TOO_MANY:
        return [f"The rows are so close that no likely number of items would settle it. {tie}", *again]
    more = int(float(f"{decision.items_needed - decision.items:.2g}"))
    beyond = f" That is more than this run has. {tie}" if decision.items_needed > decision.planned_items else ""
    return [f"About {more:,} more items would probably settle it, if the gap is as it seems.{beyond}", *again]
