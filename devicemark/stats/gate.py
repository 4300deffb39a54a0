"""The gate of a CI job: whether B is worse than A, or under a floor. It passes only where it could have failed."""

from devicemark.stats.difference import Difference
from devicemark.stats.pairing import have_other_checks
from devicemark.store.folder import RunFolder
from devicemark.support.errors import DevicemarkError, counted, some
from devicemark.tasks import title

# With fewer, nothing short of losing nearly every item could show.
_FEWEST_RIGHT = 6
_MORE_ITEMS = "Use more items, or give the battery floors: the columns `must_pass` and `min_score`."


class Gate:
    """`margin` is a share. Raises where the gate cannot decide."""

    def __init__(
        self, a: RunFolder, b: RunFolder, tests: dict[str, Difference], composite: Difference | None, margin: float
    ) -> None:
        _refuse_unfit(a, b)
        self.margin = margin
        self.composite = composite.test.check(margin) if composite else None
        self.tests = {name: one.test.check(margin) for name, one in tests.items()}
        # The checks that decide, by title. A lone test is the composite.
        self.checks = [("the composite", self.composite)] if self.composite else []
        if len(tests) > 1 or not composite:
            self.checks += [(title(name), check) for name, check in self.tests.items()]
        floors = {result.test: result.min_score for result in b.results if result.min_score}
        self.has_floors = bool(floors) or any(result.must_pass for result in b.results)
        self.must_pass_failures = [result.id for result in b.item_results if result.must_pass and not result.correct]
        self.missed_floors = {
            test: floor for test, floor in floors.items() if 100 * b.metrics.tests[test].acc < floor - 1e-9
        }
        self.failed = any([self.must_pass_failures, self.missed_floors, *(check.failed for _, check in self.checks)])
        if not self.failed:
            self._refuse_to_pass_blindly(a, b, tests)

    def _refuse_to_pass_blindly(self, a: RunFolder, b: RunFolder, tests: dict[str, Difference]) -> None:
        if unseen := [title(name) for name in a.metrics.tests if name not in tests]:
            raise _undecided(f"{b.name} has no item of {some(unseen)}. Run it on the same items as {a.name}.")
        credited = sum(int((one.test.a > 0).sum()) for one in tests.values())
        could_fail = credited >= _FEWEST_RIGHT and any(check.smallest_loss_shown for _, check in self.checks)
        if not (could_fail or self.has_floors):
            right = sum(one.right_in_a for one in tests.values())
            loss = "any loss beyond the margin" if self.margin else "any loss"
            raise _undecided(
                f"{a.name} has {right} of the shared items right, too few for {loss} to show. {_MORE_ITEMS}"
            )
        for name, one in tests.items():
            if not one.test.b.any() and (before := one.test.a.sum()) >= 0.5 and before > self.margin:
                fall = f"{title(name)} fell from {100 * before:.1f} to 0"
                raise _undecided(f"{fall}, but has too few items to tell that from chance. {_MORE_ITEMS}")


def _undecided(why: str) -> DevicemarkError:
    return DevicemarkError(f"The gate cannot decide: {why}")


def _refuse_unfit(a: RunFolder, b: RunFolder) -> None:
    if missing := sum(result.missing for result in a.results):
        raise _undecided(f"{a.name} lacks {counted(missing, 'reply', 'replies')}, where no loss can show. Complete it.")
    if have_other_checks(a, b):
        raise _undecided(
            "the runs were judged by different code in --checks, which can make or hide a loss. Bring the older one "
            "up to date with `devicemark score FOLDER --checks FILE.py`, which generates nothing."
        )
    if not a.is_likelihood and a.config.scoring_version != b.config.scoring_version:
        stale = [str(run.path) for run in (a, b) if run.is_foreign or run.other_scoring]
        raise _undecided(
            "the runs were scored by different rules, which can make or hide a loss. "
            f"Bring {' and '.join(stale)} up to date with `devicemark score FOLDER`, which generates nothing."
        )
