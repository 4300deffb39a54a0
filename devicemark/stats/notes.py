"""What a reader must know beside a comparison's table."""

from devicemark.core.wording import listed
from devicemark.report.summary import percent, scoring_caution, whose_word
from devicemark.stats.comparison import Comparison
from devicemark.stats.pairing import same_battery
from devicemark.stats.prompting import prompting_differences
from devicemark.store.folder import RunFolder
from devicemark.support.errors import counted


def notes_on(a: RunFolder, b: RunFolder, result: Comparison, loops_known: bool) -> list[str]:
    notes = []
    for side, run in (("A", a), ("B", b)):
        if run.deviations:
            notes.append(f"{side} is a partial run: {listed(run.deviations)}.")
        notes += scoring_caution(run, side) + whose_word(run)
    if result.other_system_prompt:
        notes.append("A and B had different system prompts.")
    if same_battery(a, b) is None:
        notes.append("A copy was made with another's key, so the items are matched only by their names and lengths.")
    notes += prompting_differences(a, b)
    if result.n < max(len(a.results), len(b.results)):
        notes.append(f"Only the {result.n} shared items are used: A has {len(a.results)} and B has {len(b.results)}.")
    if result.identical_replies is not None:
        notes.append(f"{result.identical_replies} of {result.n} replies are identical.")
    if (both := result.both_answered) and both.retention is not None:
        notes.append(
            f"On the {counted(both.n, 'item')} that both answered, B's retention is {percent(both.retention)}."
        )
    if (by_a := result.a.total_tokens) and (by_b := result.b.total_tokens):
        notes.append(f"Tokens: A spent {by_a:,} and B {by_b:,}, which is {by_b / by_a:.1f} times as many.")
    if capped := result.capped_thoughts:
        notes.append(
            f"On {counted(capped.n, 'item')} a thought hit the cap. That makes {100 * capped.difference:+.1f} "
            f"points of the change, and the other items {100 * capped.difference_elsewhere:+.1f}."
        )
    if not loops_known:
        notes.append(
            "A loop cannot be told in a copy with neither replies nor causes, so none is counted in either run."
        )
    return notes
