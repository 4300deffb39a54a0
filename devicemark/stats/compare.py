"""How runs differ from a base run, paired on the items that both have."""

from dataclasses import dataclass

from devicemark.core.result import Result
from devicemark.stats.causes import CAUSES, blind_to_loops, losses
from devicemark.stats.difference import Scores, accuracies, composite_weights, differences
from devicemark.stats.gate import Gate
from devicemark.stats.pairing import by_test, pair
from devicemark.store.folder import RunFolder
from devicemark.store.items import reply_hash
from devicemark.store.keyed_hashes import are_equal
from devicemark.support.data import text_hash
from devicemark.support.errors import DevicemarkError


@dataclass
class CappedThoughts:
    """The composite's change, split between the items on which a thought hit the cap and all the others."""

    n: int
    difference: float
    difference_elsewhere: float


@dataclass
class CauseChange:
    """The items that each run lost to one cause, and that cause's part in the composite's change.

    One of an item's five samples counts as a fifth of an item.
    """

    a: float
    b: float
    difference: float


class Comparison:
    """`among` runs are compared with A at once. With a `margin`, which is a share, B is gated too."""

    def __init__(self, a: RunFolder, b: RunFolder, among: int = 1, margin: float | None = None) -> None:
        self.a, self.b, self.pairs = a, b, pair(a, b)
        self.n = len(self.pairs)
        # Every sample of those items.
        self.of_a, self.of_b = ([one for pair in self.pairs for one in pair[side].samples] for side in (0, 1))
        self.loops_known = all(result.loop_is_known for result in self.of_a + self.of_b)
        levels = (stop.level for run in (a, b) if (stop := run.config.early_stop) and stop.level)
        self.level = min(levels, default=None)
        self.tests, self.composite = differences(self.pairs, a.metrics.version, among, self.level)
        if a.path.resolve() == b.path.resolve() and a.results == b.results:
            # Only here is no difference certain.
            for difference in filter(None, (self.composite, *self.tests.values())):
                difference.ci = [0.0, 0.0]
        self.gate = None if margin is None else Gate(a, b, self.tests, self.composite, margin)

    def identical_replies(self) -> int | None:
        if len(self.of_a) != len(self.of_b):
            return None
        hashes = [(reply_hash(one), reply_hash(other)) for one, other in zip(self.of_a, self.of_b, strict=True)]
        return None if any(None in pair for pair in hashes) else sum(one == other for one, other in hashes)

    def both_answered(self) -> Scores | None:
        kept = [(one, other) for one, other in self.pairs if one.verdict.answered and other.verdict.answered]
        scores = list(map(accuracies, by_test(kept).values()))
        if self.a.is_likelihood or not kept:
            return None
        return Scores(len(kept), *(sum(side) / len(scores) for side in zip(*scores, strict=True)))

    def capped_thoughts(self) -> CappedThoughts | None:
        if not (count := sum(map(_has_capped_thought, self.pairs))):
            return None
        unchanged = by_test([(pair[0], pair[0]) if _has_capped_thought(pair) else pair for pair in self.pairs])
        whole = rest = 0.0
        for name, weight in composite_weights(self.a.metrics.version, list(self.tests))[0].items():
            whole += weight * (self.tests[name].b - self.tests[name].a)
            rest += weight * (accuracies(unchanged[name])[1] - self.tests[name].a)
        return CappedThoughts(count, difference=round(whole - rest, 4), difference_elsewhere=round(rest, 4))

    def causes(self) -> dict[str, CauseChange]:
        if self.a.is_likelihood:
            return {}
        # Loops that only one side can tell would look like a change.
        a, b = (losses(of if self.loops_known else list(map(blind_to_loops, of))) for of in (self.of_a, self.of_b))
        return {
            why: CauseChange(
                per_item(a[why].items, self.a), per_item(b[why].items, self.b), round(a[why].points - b[why].points, 4)
            )
            for why in CAUSES
        }

    def other_system_prompt(self) -> bool:
        key_a, key_b = self.a.config.hash_key, self.b.config.hash_key
        hashes = {(_system_hash(self.a, one), _system_hash(self.b, other)) for one, other in self.pairs}
        return any(are_equal(a, key_a, b, key_b) is False if a and b else a != b for a, b in hashes)


def per_item(count: int, run: RunFolder) -> float:
    """A count over all the samples, as the mean for one sample of each item."""
    return count if run.metrics.samples == 1 else round(count / run.metrics.samples, 2)


def compare_runs(runs: list[RunFolder], fail_if_worse: bool = False, margin: float | None = None) -> list[Comparison]:
    """Each later run with the first. `margin` is in points."""
    if len(runs) < 2:
        raise DevicemarkError("A comparison needs two runs or more. Give the base first, then the others.")
    if margin is not None and not fail_if_worse:
        raise DevicemarkError("--margin is the loss that --fail-if-worse allows. Give both, or neither.")
    if margin is not None and not 0 <= margin < 100:
        raise DevicemarkError(f"--margin is {margin:g}. Give a number of points from 0 to under 100, such as 2.")
    allowed = (margin or 0) / 100 if fail_if_worse else None
    names, comparisons = distinct_names(runs), []
    for name, run in zip(names[1:], runs[1:], strict=True):
        try:
            comparisons.append(Comparison(runs[0], run, len(runs) - 1, allowed))
        except DevicemarkError as error:
            if len(runs) == 2:
                raise
            raise DevicemarkError(f"{name} cannot be set against {names[0]}. {error}") from error
    return comparisons


def distinct_names(runs: list[RunFolder]) -> list[str]:
    """Folders of one name are told apart by the folders that hold them, or else by their places in the table."""
    names = [run.name for run in runs]
    held = [f"{run.path.absolute().parent.name}/{run.name}" if names.count(run.name) > 1 else run.name for run in runs]
    return [name if held.count(name) == 1 else f"{name} ({place})" for place, name in enumerate(held, 1)]


def _has_capped_thought(pair: tuple[Result, Result]) -> bool:
    return any(result.thought_unclosed and result.capped is not False for item in pair for result in item.samples)


def _system_hash(run: RunFolder, result: Result) -> str | None:
    """Of the item's own system prompt, or else the run's."""
    for holder in (result, run.config):
        if holder.system or holder.system_sha256:
            return text_hash(holder.system) if holder.system else holder.system_sha256
    return None
