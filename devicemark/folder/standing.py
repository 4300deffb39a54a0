"""Whether a run follows the protocol, and which runs it may be set beside. The rows are believed before the labels."""

from dataclasses import dataclass

from devicemark.folder import recompute
from devicemark.records import CAP_SLACK, PROTOCOL_CAP, ItemId, row_id
from devicemark.support.data import Json
from devicemark.support.errors import counted
from devicemark.version import SCORING_VERSION

# The longest tokens of real vocabularies, runs of spaces or dashes, are about this long.
MOST_CHARS_IN_A_TOKEN = 128
_FULL_BATTERY = 596
_OF_THAT_SIZE = ("devicemark-replica-v1", "devicemark-v0", "fresh-v1")


@dataclass(frozen=True)
class Standing:
    battery: str
    items: frozenset[ItemId]
    deviations: tuple[str, ...]
    # The rules that gave the verdicts, where they are ours and not today's.
    other_scoring: str | None

    def shares_a_table_with(self, other: "Standing") -> bool:
        return (self.battery, self.items, self.deviations) == (other.battery, other.items, other.deviations)

    def scoring_caution(self, name: str) -> list[str]:
        if self.other_scoring is None:
            return []
        return [
            f"{name} was scored by the rules of {self.other_scoring}, and these are {SCORING_VERSION}, so a few "
            "verdicts may differ. `devicemark score FOLDER` brings a folder that has its replies up to date."
        ]


def judge(setup: Json, scores: Json, rows: list[Json]) -> Standing:
    """`rows` may be empty, for a run of which only the figures are at hand."""
    stated = setup.get("deviations") or []
    found = [str(one) for one in stated] if isinstance(stated, list) else [str(stated)]
    version, scoring = scores["version"], None
    if setup.get("limit"):
        found.append(f"a limit of {setup['limit']} items")
    elif version.startswith(_OF_THAT_SIZE) and (size := len(rows) or scores["n"]) != _FULL_BATTERY:
        found.append(f"{size} of {_FULL_BATTERY} items")
    if setup.get("only"):
        found.append(f"only {setup['only'].replace(',', ', ')}")
    if not any("metric" in test for test in scores["tests"].values()):
        cap = recompute.stated_cap(scores, setup) or PROTOCOL_CAP
        if cap != PROTOCOL_CAP:
            found.append(f"a cap of {cap} tokens")
        found += against_the_cap(rows, cap, counts_are_exact(setup))
        scoring = setup.get("scoring_version") if "format_version" in setup else None
    other_scoring = None if scoring in (None, SCORING_VERSION) else str(scoring)
    return Standing(version, frozenset(map(row_id, rows)), tuple(dict.fromkeys(found)), other_scoring)


def counts_are_exact(setup: Json) -> bool:
    """The replica counts tokens again from the text, which can split a loop very differently."""
    return "format_version" in setup and not setup.get("counts_from_text")


def against_the_cap(rows: list[Json], cap: int, exact: bool) -> list[str]:
    """The ways in which replies show that they were not written under this cap."""
    found = []
    longer = [row for row in rows if _fewest_tokens(row) > cap + CAP_SLACK and (exact or not row.get("capped"))]
    if longer:
        found.append(f"{len(longer)} replies longer than the cap")
    capped = [row for row in rows if row.get("capped")]
    counts = [row["generated_tokens"] for row in capped if row.get("generated_tokens") is not None]
    short = [count for count in counts if count < cap - CAP_SLACK]
    if short and (exact or short == counts):
        found.append(f"{counted(len(short), 'reply', 'replies')} capped early, at {max(short)} tokens or fewer")
    elif capped and not counts and max(map(text_length, capped)) < cap / 2:
        found.append(f"{counted(len(capped), 'reply', 'replies')} capped, yet too short for {cap} tokens")
    return found


def text_length(row: Json) -> int:
    return int((row.get("thinking_chars") or 0) + (row.get("content_chars") or 0))


def _fewest_tokens(row: Json) -> int:
    if row.get("generated_tokens") is not None:
        return int(row["generated_tokens"])
    return sum(len((row.get(part) or "").split()) for part in ("thinking", "answer"))
