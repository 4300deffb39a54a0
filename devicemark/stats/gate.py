"""The gate of a CI job: whether B is worse than A, or under a floor. It passes only where it could have failed."""

from devicemark.core.item import label
from devicemark.stats.comparison import Gate, GateCheck
from devicemark.stats.losses import FALSE_ALARMS, Scored, check_all, scored_tests
from devicemark.stats.pairing import by_test, pair
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.tasks import title

# With fewer, nothing short of losing nearly every item could show.
_FEWEST_RIGHT = 6


def gate(a: RunFolder, b: RunFolder, margin: float, among: int = 1) -> Gate:
    """`margin` is a share. `among` runs are set against A at once, and share the chance of a false alarm."""
    pairs = pair(a, b)
    _refuse_unfit(a, b)
    scored = scored_tests(by_test(pairs))
    terms = recompute.composite_terms(a.metrics.version, list(scored))
    composite, tests = check_all(scored, terms[1] if terms else {}, margin, FALSE_ALARMS / among)
    named = [("the composite", composite)] if composite else []
    if len(tests) > 1 or not composite:
        named += [(title(name), test) for name, test in tests.items()]
    allowed = f"chance and the margin of {100 * margin:g} explain" if margin else "chance explains"
    lost = [f"{100 * check.loss:.1f} points in {name}" for name, check in named if check.failed]
    reasons = [f"B lost {some(lost)}, which is more than {allowed}."] if lost else []
    reasons += _broken_floors(b)
    has_floors = any(row.must_pass or row.min_score for row in b.results)
    if not reasons:
        credited = sum(int((test.a > 0).sum()) for test in scored.values())
        could_fail = credited >= _FEWEST_RIGHT and any(check.smallest_loss_shown for _, check in named)
        _refuse_to_pass_blindly(a, b, scored, margin, has_floors or could_fail)
    scope = (
        ""
        if len(pairs) == len(a.results) == len(b.results)
        else f"on the {counted(len(pairs), 'item')} that both have, "
    )
    passed = f"PASS: {scope}B lost no more than {allowed}{', and meets its floors' if has_floors else ''}."
    return Gate(
        failed=bool(reasons),
        margin=margin,
        composite=composite,
        tests=tests,
        verdict=f"FAIL: {' '.join(reasons)}" if reasons else passed,
        reach=_reach(named, len(pairs), sum(one.tally != other.tally for one, other in pairs)),
        warnings=[
            f"The gate compared only {len(pairs)} of {side}'s {len(run.results)} items, since {other} lacks the rest."
            for side, other, run in (("A", "B", a), ("B", "A", b))
            if len(pairs) < len(run.results)
        ],
    )


def _undecided(why: str) -> DevicemarkError:
    return DevicemarkError(f"The gate cannot decide: {why}")


def _refuse_unfit(a: RunFolder, b: RunFolder) -> None:
    if missing := sum(row.missing for row in a.results):
        raise _undecided(f"{a.name} lacks {counted(missing, 'reply', 'replies')}, where no loss can show. Complete it.")
    if not a.is_likelihood and a.config.scoring_version != b.config.scoring_version:
        stale = [str(run.path) for run in (a, b) if run.is_foreign or run.other_scoring]
        raise _undecided(
            "the runs were scored by different rules, which can make or hide a loss. "
            f"Bring {' and '.join(stale)} up to date with `devicemark score FOLDER`, which generates nothing."
        )


def _broken_floors(run: RunFolder) -> list[str]:
    broken = []
    if failed := [label(row.id) for row in run.results if row.must_pass and not row.correct]:
        broken.append(f"B fails {counted(len(failed), 'item')} that must pass: {some(failed)}.")
    for test, floor in {row.test: row.min_score for row in run.results if row.min_score}.items():
        if (score := 100 * run.metrics.tests[test].acc) < floor - 1e-9:
            broken.append(f"B scores {score:.4g} in {title(test)}, under its least score of {floor:g}.")
    return broken


def _refuse_to_pass_blindly(
    a: RunFolder, b: RunFolder, scored: dict[str, Scored], margin: float, could_fail: bool
) -> None:
    if unseen := [title(name) for name in a.metrics.tests if name not in scored]:
        raise _undecided(f"{b.name} has no item of {some(unseen)}. Run it on the same items as {a.name}.")
    cure = "Use more items, or give the battery floors: the columns `must_pass` and `min_score`."
    if not could_fail:
        right = sum(row.correct for row in a.results if row.id in b.conditions.prompts)
        beyond = " beyond the margin" if margin else ""
        raise _undecided(
            f"{a.name} has {right} of the shared items right, too few for any loss{beyond} to show. {cure}"
        )
    for name, test in scored.items():
        if not test.b.any() and test.a.sum() >= 0.5 and test.a.sum() > margin:
            fall = f"{title(name)} fell from {100 * test.a.sum():.1f} to 0"
            raise _undecided(f"{fall}, but has too few items to tell that from chance. {cure}")


def _reach(named: list[tuple[str, GateCheck]], items: int, changed: int) -> str:
    each = [
        f"{'none' if check.smallest_loss_shown is None else format(100 * check.smallest_loss_shown, '.1f')} in {name}"
        for name, check in named
    ]
    return (
        f"The smallest loss that {counted(items, 'item')} could have shown, with {changed} of them changed, "
        f"in points: {some(each)}."
    )
