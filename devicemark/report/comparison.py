"""A comparison of two runs, in sentences, tables and JSON."""

from devicemark.core.item import label
from devicemark.core.result import Result
from devicemark.core.wording import listed, words
from devicemark.report.formats import percent, points, signed, span
from devicemark.report.markdown import Block, Heading, Lines, Table
from devicemark.report.summary import CAUSE_WORDS, replies_caution, scoring_caution
from devicemark.stats.compare import Comparison, per_item
from devicemark.stats.difference import Difference
from devicemark.stats.gate import Gate
from devicemark.stats.pairing import have_other_checks, same_battery
from devicemark.store import recompute
from devicemark.store.folder import RunFolder
from devicemark.support.data import Json
from devicemark.support.errors import counted, some
from devicemark.tasks import title


def pair_report(comparison: Comparison, for_markdown: bool) -> list[Block]:
    """A pull request's reader sees the top first, and a terminal's the bottom."""
    a, b, gate = comparison.a.name, comparison.b.name, comparison.gate
    tables, notes = [_score_table(comparison), _cause_table(comparison)], _notes(comparison, with_zero=False)
    decision, remarks = (gate_verdict(comparison, gate), gate_remarks(comparison, gate)) if gate else ("", [])
    overall = verdict(comparison.composite)
    if for_markdown:
        return [Heading(decision), f"A is {a}, and B is {b}. {overall}", *tables, Lines(notes + remarks)]
    tests = []
    for name, test in comparison.tests.items():
        tests.append(f"{title(name)}: {verdict(test)}")
        flipped = {"A": test.only_a, "B": test.only_b}
        how = "more often" if test.mcnemar_p is None else "only"
        tests += (f"  right {how} in {side}: {some(keys, 5)}" for side, keys in flipped.items() if keys)
    ending: list[Block] = [Heading(overall), Lines(remarks), Heading(decision)]
    return [Lines([f"A: {a}", f"B: {b}"]), *tables, Lines(tests), Lines(notes), *ending]


def pair_json(comparison: Comparison) -> Json:
    both, capped, gate = comparison.both_answered(), comparison.capped_thoughts(), comparison.gate
    return {
        "a": _side_json(comparison.a, comparison.of_a),
        "b": _side_json(comparison.b, comparison.of_b),
        "battery": comparison.a.config.battery,
        "n": comparison.n,
        "tests": {
            name: _difference_json(test) | {"flipped": {"only_a": test.only_a, "only_b": test.only_b}}
            for name, test in comparison.tests.items()
        },
        "composite": comparison.composite and _difference_json(comparison.composite),
        "identical_replies": comparison.identical_replies(),
        "both_answered": both and vars(both),
        "capped_thoughts": capped and vars(capped),
        "verdict": verdict(comparison.composite),
        "notes": _notes(comparison, with_zero=True),
        "causes": {cause: vars(change) for cause, change in comparison.causes().items()},
        "other_system_prompt": comparison.other_system_prompt(),
        "sequential_level": comparison.level,
        "gate": gate and _gate_json(comparison, gate),
    }


def _side_json(run: RunFolder, results: list[Result]) -> Json:
    return {
        "name": run.name,
        "model": run.config.model,
        "thinking": run.config.thinking,
        "deviations": list(map(words, run.deviations)),
        "total_tokens": _total_tokens(run, results),
        "median_tokens": recompute.median_tokens(list(map(run.line, results))),
        "lost_to_thinking": per_item(sum(result.thought_unclosed for result in results), run),
        "samples": run.metrics.samples,
    }


def _total_tokens(run: RunFolder, results: list[Result]) -> int | None:
    counts = recompute.token_counts(list(map(run.line, results)))
    return sum(counts) if counts else None


def _difference_json(one: Difference) -> Json:
    figures = {name: getattr(one, name) for name in ("n", "a", "b", "difference", "retention", "ci")}
    mcnemar = {"only_a": len(one.only_a), "only_b": len(one.only_b), "p": one.mcnemar_p}
    return figures | {"mcnemar": mcnemar, "verdict": verdict(one), "is_clear": one.is_clear}


def _gate_json(comparison: Comparison, gate: Gate) -> Json:
    return {
        "failed": gate.failed,
        "margin": gate.margin,
        "composite": gate.composite and vars(gate.composite),
        "tests": {name: vars(check) for name, check in gate.tests.items()},
        "verdict": gate_verdict(comparison, gate),
        "reach": _reach(comparison, gate),
        "warnings": _gate_warnings(comparison),
    }


def verdict(one: Difference | None) -> str:
    if one is None:
        return "The suite has no overall figure here: see each test."
    change = f"{'better' if one.unrounded > 0 else 'worse'} than A by {points(abs(one.difference))} points"
    if not one.items_changed:
        return "No clear difference: A and B score the same on every item."
    if one.is_clear:
        return f"B is {change}, which is more than chance explains."
    if one.ci[0] <= 0 <= one.ci[1]:
        return f"No clear difference: B - A is between {signed(one.ci[0])} and {signed(one.ci[1])} points."
    return f"B may be {change}, but too few items flipped to be sure."


def _score_table(comparison: Comparison) -> Table:
    named = [(title(name), test) for name, test in comparison.tests.items()]
    table = [["test", "items", "A", "B", "B - A", "95% interval", "only A", "only B", "McNemar p", "retention"]]
    for name, one in (*named, ("composite", comparison.composite)):
        if one:
            scores = percent(one.a), percent(one.b), signed(one.difference), span(one.ci, signed)
            flips = str(len(one.only_a)), str(len(one.only_b)), "-" if one.mcnemar_p is None else f"{one.mcnemar_p:.3g}"
            table.append([name, str(one.n), *scores, *flips, percent(one.retention)])
    return table


def _cause_table(comparison: Comparison) -> Table:
    changed = [
        [CAUSE_WORDS[cause][0], f"{change.a:g}", f"{change.b:g}", signed(change.difference)]
        for cause, change in comparison.causes().items()
        if change.a != change.b or change.difference
    ]
    return [["why points were lost", "items in A", "items in B", "B - A in score"], *changed] if changed else []


def _notes(comparison: Comparison, with_zero: bool) -> list[str]:
    """What a reader must know beside the table."""
    a, b, n, notes = comparison.a, comparison.b, comparison.n, []
    for side, run in (("A", a), ("B", b)):
        if run.deviations:
            notes.append(f"{side} is a partial run: {listed(run.deviations)}.")
        notes += scoring_caution(run, side) + replies_caution(run)
    notes += stopping_caution(comparison)
    if comparison.other_system_prompt():
        notes.append("A and B had different system prompts.")
    if same_battery(a, b) is None:
        notes.append("A copy was made with another's key, so the items are matched only by their names and lengths.")
    if same_battery(a, b) is False and n < max(a.metrics.n, b.metrics.n):
        notes.append(
            "The battery was edited between them, so only the questions with the same gold and check are paired."
        )
    notes += prompting_differences(a, b)
    if have_other_checks(a, b):
        notes.append("A and B were judged by different code in --checks.")
    if n < max(a.metrics.n, b.metrics.n):
        notes.append(f"Only the {n} shared items are used: A has {a.metrics.n} and B has {b.metrics.n}.")
    if (identical := comparison.identical_replies()) or (identical == 0 and with_zero):
        notes.append(f"{identical} of {len(comparison.of_a)} replies are identical.")
    if (both := comparison.both_answered()) and (retention := both.retention) is not None:
        notes.append(f"On the {counted(both.n, 'item')} that both answered, B's retention is {percent(retention)}.")
    if (by_a := _total_tokens(a, comparison.of_a)) and (by_b := _total_tokens(b, comparison.of_b)):
        by_a, by_b = round(per_item(by_a, a)) or 1, round(per_item(by_b, b))
        what = "Tokens for one sample of each item" if max(a.metrics.samples, b.metrics.samples) > 1 else "Tokens"
        notes.append(f"{what}: A spent {by_a:,} and B {by_b:,}, which is {by_b / by_a:.1f} times as many.")
    notes += _sampling_notes(comparison)
    if capped := comparison.capped_thoughts():
        notes.append(
            f"On {counted(capped.n, 'item')} a thought hit the cap. That makes {signed(capped.difference)} "
            f"points of the change, and the other items {signed(capped.difference_elsewhere)}."
        )
    if not comparison.loops_known:
        notes.append(
            "A loop cannot be told in a copy with neither replies nor causes, so none is counted in either run."
        )
    return notes


def _sampling_notes(comparison: Comparison) -> list[str]:
    """Makers recommend sampling mostly to end loops, so this is said even where nothing changed."""
    runs = comparison.a, comparison.b
    if not any(run.config.sampling or run.metrics.samples > 1 for run in runs):
        return []
    causes = comparison.causes()
    shown = {"looped": comparison.loops_known, "thought_unclosed": any(run.config.thinks for run in runs)}
    return [
        f"{CAUSE_WORDS[cause][0].capitalize()} in {percent(causes[cause].a / comparison.n)} of A's replies, and in "
        f"{percent(causes[cause].b / comparison.n)} of B's."
        for cause in shown
        if shown[cause]
    ]


def stopping_caution(comparison: Comparison) -> list[str]:
    if comparison.level is None:
        return []
    return [
        "The number of items was not fixed beforehand, but chosen by looking at the scores. The paired intervals are "
        "wider and the verdicts stricter for that, and a gap that stopped a run is likely to be somewhat overstated."
    ]


def prompting_differences(a: RunFolder, b: RunFolder, names: tuple[str, str] = ("A", "B")) -> list[str]:
    """The system prompt, thinking and a cap that departs from the protocol are reported elsewhere."""
    one, other = _how_prompted(a), _how_prompted(b)
    if a.config.thinking != b.config.thinking or one.get("the chat template") != other.get("the chat template"):
        # Either would change it too.
        one.pop("the text around each prompt", None)
    found = []
    if a.conditions.own_cap != b.conditions.own_cap:
        found.append(f"their caps are {a.config.max_tokens} and {b.config.max_tokens} tokens")
    for what in (what for what in one if what in other and one[what] != other[what]):
        if isinstance(one[what], bool):
            found.append(f"only {names[0] if one[what] else names[1]} had {what}")
        else:
            found.append(f"{what} differs")
    return [f"{names[0]} and {names[1]} were prompted differently: {'; '.join(found)}."] if found else []


def _how_prompted(run: RunFolder) -> dict[str, object]:
    """Only what the folder records."""
    config, chat, by_server = run.config, run.config.chat, "its prompts built by a server, which does not show them"
    if run.is_likelihood:
        return {"a BOS token before each context": config.add_bos_token, "the length of the context": config.context}
    if chat is None or config.backend == "replies":
        return {}
    if config.backend == "server-chat":
        return {by_server: True}
    fields = chat.as_json()
    known = {
        by_server: False,
        "a BOS token added before the template": bool(fields.get("bos_added")),
        "the chat template": chat.template_sha256,
        "the text around each prompt": chat.rendered,
        "the date that the template was given": fields.get("pinned_date"),
        "the set of stop tokens": sorted(chat.stop_tokens),
        "what closes a thought at the budget": chat.closing_text,
    }
    return {what: value for what, value in known.items() if value is not None}


def gate_verdict(comparison: Comparison, gate: Gate) -> str:
    allowed = f"chance and the margin of {100 * gate.margin:g} explain" if gate.margin else "chance explains"
    if not gate.failed:
        scope = f"on the {counted(comparison.n, 'item')} that both have, " if _gate_warnings(comparison) else ""
        return f"PASS: {scope}B lost no more than {allowed}{', and meets its floors' if gate.has_floors else ''}."
    reasons = []
    if lost := [f"{points(check.loss)} points in {name}" for name, check in gate.checks if check.failed]:
        reasons.append(f"B lost {some(lost)}, which is more than {allowed}.")
    if failures := list(map(label, gate.must_pass_failures)):
        reasons.append(f"B fails {counted(len(failures), 'item')} that must pass: {some(failures)}.")
    for test, floor in gate.missed_floors.items():
        score = 100 * comparison.b.metrics.tests[test].acc
        reasons.append(f"B scores {score:.4g} in {title(test)}, under its least score of {floor:g}.")
    return f"FAIL: {' '.join(reasons)}"


def gate_remarks(comparison: Comparison, gate: Gate) -> list[str]:
    return [_reach(comparison, gate), *(f"Warning: {warning}" for warning in _gate_warnings(comparison))]


def _reach(comparison: Comparison, gate: Gate) -> str:
    each = [
        f"{points(least) if (least := one.smallest_loss_shown) is not None else 'none'} in {name}"
        for name, one in gate.checks
    ]
    changed = sum(test.items_changed for test in comparison.tests.values())
    return (
        f"The smallest loss that {counted(comparison.n, 'item')} could have shown, with {changed} of them changed, "
        f"in points: {some(each)}."
    )


def _gate_warnings(comparison: Comparison) -> list[str]:
    return [
        f"The gate compared only {comparison.n} of {side}'s {run.metrics.n} items, since {other} lacks the rest."
        for side, other, run in (("A", "B", comparison.a), ("B", "A", comparison.b))
        if comparison.n < run.metrics.n
    ]
