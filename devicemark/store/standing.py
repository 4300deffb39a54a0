"""Whether a run follows the protocol, and which runs it may be set beside. The rows are believed before the labels."""

from dataclasses import dataclass

from devicemark.records import CAP_SLACK, PROTOCOL_CAP, ItemId, Row, Setup, SuiteVerdict
from devicemark.store.rows import prompt_hash
from devicemark.store.scores import Scores
from devicemark.support.errors import counted
from devicemark.version import SCORING_VERSION

_A_BUDGET = "a thinking budget"
_FULL_BATTERY = 596
_OF_THAT_SIZE = ("devicemark-replica-v1", "devicemark-v0", "fresh-v1")


@dataclass(frozen=True)
class Standing:
    battery: str
    # Each item's prompt as a hash, where the folder has it.
    prompts: dict[ItemId, str | None]
    deviations: tuple[str, ...]
    # Those that the folder shows, whether or not setup.json lists them.
    shown_deviations: tuple[str, ...]
    # The rules that gave the verdicts, where they are ours and not today's.
    other_scoring: str | None

    @property
    def other_deviations(self) -> tuple[str, ...]:
        """All but a thinking budget."""
        return tuple(one for one in self.deviations if not one.startswith(_A_BUDGET))

    def shares_a_table_with(self, other: "Standing") -> bool:
        same_items = self.battery == other.battery and self.prompts.keys() == other.prompts.keys()
        return same_items and self.deviations == other.deviations and not self.asked_otherwise(other)

    def asked_otherwise(self, other: "Standing") -> list[ItemId]:
        return [key for key, prompt in self.prompts.items() if len({prompt, other.prompts.get(key)} - {None}) > 1]

    def scoring_caution(self, name: str) -> list[str]:
        if self.other_scoring is None:
            return []
        return [
            f"{name} was scored by the rules of {self.other_scoring}, and these are {SCORING_VERSION}, so a few "
            "verdicts may differ. `devicemark score FOLDER` brings a folder that has its replies up to date."
        ]


def judge(setup: Setup, scores: Scores, rows: list[Row]) -> Standing:
    cap, size = setup.max_tokens or PROTOCOL_CAP, len(rows)
    found = stated_departures(setup.limit, setup.only, cap)
    if not setup.limit and scores.version.startswith(_OF_THAT_SIZE) and size != _FULL_BATTERY:
        found.append(f"{size} of {_FULL_BATTERY} items")
    if missing := sum(row.missing for row in rows):
        found.append(f"{counted(missing, 'missing reply', 'missing replies')} scored as wrong")
    if (setup.system or setup.system_sha256) and scores.version.startswith(_OF_THAT_SIZE):
        found.append("a system prompt")
    found += _budget(setup, rows)
    found += against_the_cap(
        [row for row in rows if not isinstance(row.verdict, SuiteVerdict)], cap, setup.counts_from_text
    )
    # A likelihood suite's picks are the same under every scoring version.
    other_scoring = setup.scoring_version if setup.chat and setup.scoring_version != SCORING_VERSION else None
    prompts = {row.id: prompt_hash(row) for row in rows}
    return Standing(
        scores.version, prompts, tuple(dict.fromkeys([*setup.deviations, *found])), tuple(found), other_scoring
    )


def _budget(setup: Setup, rows: list[Row]) -> list[str]:
    if setup.thinking_budget is None:
        return [f"{_A_BUDGET} that it does not state"] if any(row.thought_cut for row in rows) else []
    message = ", with a message" if setup.chat and setup.chat.budget_message else ""
    return [f"{_A_BUDGET} of {counted(setup.thinking_budget, 'token')}{message}"]


def stated_departures(limit: int | None, only: str | None, cap: int = PROTOCOL_CAP) -> list[str]:
    found = []
    if limit:
        found.append(f"a limit of {limit} items")
    if only:
        found.append(f"only {only.replace(',', ', ')}")
    if cap != PROTOCOL_CAP:
        found.append(f"a cap of {cap} tokens")
    return found


def against_the_cap(rows: list[Row], cap: int, counts_from_text: bool) -> list[str]:
    """The ways in which replies show that they were not written under this cap."""
    found = []
    longer = [row for row in rows if _fewest_tokens(row) > cap + CAP_SLACK and not (counts_from_text and row.capped)]
    if longer:
        found.append(f"{len(longer)} replies longer than the cap")
    capped = [row for row in rows if row.capped]
    counts = [row.generated_tokens for row in capped if row.generated_tokens is not None]
    short = [count for count in counts if count < cap - CAP_SLACK]
    if short and (short == counts or not counts_from_text):
        found.append(f"{counted(len(short), 'reply', 'replies')} capped early, at {max(short)} tokens or fewer")
    elif capped and not counts and max(row.reply_chars for row in capped) < cap / 2:
        found.append(f"{counted(len(capped), 'reply', 'replies')} capped, yet too short for {cap} tokens")
    return found


def _fewest_tokens(row: Row) -> int:
    if row.generated_tokens is not None:
        return row.generated_tokens
    return len(f"{row.thinking or ''} {row.answer or ''}".split())
