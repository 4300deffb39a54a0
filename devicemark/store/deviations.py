"""How a run departs from the protocol, and which runs it may be ranked with. The results count, not only the labels."""

from dataclasses import dataclass, replace

from devicemark.core.config import RunConfig
from devicemark.core.item import ReplyId
from devicemark.core.notices import Deviation, DeviationCode
from devicemark.core.protocol import CAP_SLACK, PROTOCOL_CAP
from devicemark.core.result import Result, SuiteVerdict

# The built-in chat batteries' sizes, by the start of their versions.
_SIZES = {"devicemark-replica-v1": 596, "devicemark-v0": 596, "fresh-v1": 596, "bfcl-v4": 1240}


@dataclass(frozen=True)
class Conditions:
    """What runs must share to stand in one table."""

    battery: str
    # Each item's prompt as a hash, where the folder has it.
    prompts: dict[ReplyId, str | None]
    deviations: tuple[Deviation, ...]
    own_cap: int | None

    def without_budget(self) -> "Conditions":
        return replace(self, deviations=tuple(one for one in self.deviations if not one.is_budget))

    def match(self, other: "Conditions") -> bool:
        same_items = self.battery == other.battery and self.prompts.keys() == other.prompts.keys()
        same_rules = (self.deviations, self.own_cap) == (other.deviations, other.own_cap)
        return same_items and same_rules and not self.other_prompts(other)

    def other_prompts(self, other: "Conditions") -> list[ReplyId]:
        return [item for item, prompt in self.prompts.items() if len({prompt, other.prompts.get(item)} - {None}) > 1]


def own_cap(battery_version: str, max_tokens: int | None) -> int | None:
    """A cap other than the default, on a user's own battery. No protocol applies there, so it is no deviation."""
    return max_tokens if battery_version.startswith("file-") and max_tokens != PROTOCOL_CAP else None


def find_deviations(config: RunConfig, battery_version: str, results: list[Result]) -> list[Deviation]:
    cap = config.max_tokens or PROTOCOL_CAP
    full_size = next((size for start, size in _SIZES.items() if battery_version.startswith(start)), None)
    found = deviations_of_options(battery_version, None if config.early_stop else config.limit, config.only, cap)
    items, samples = len({result.id[:2] for result in results}), max((one.sample or 0) + 1 for one in results)
    if stop := config.early_stop:
        code: DeviationCode = "stopped_when_decided" if stop.reason == "decided" else "stopped_at_time_limit"
        found.insert(0, Deviation(code=code, count=items, bound=stop.planned_items))
    if full_size and not config.limit and items != full_size:
        found.append(Deviation(code="fewer_items", count=items, bound=full_size))
    if missing := sum(result.missing for result in results):
        found.append(Deviation(code="missing_replies", count=missing))
    if full_size and (config.system or config.system_sha256):
        found.append(Deviation(code="system_prompt"))
    if config.sampling:
        found.append(Deviation(code="sampling", text=config.sampling.words))
    if samples > 1:
        found.append(Deviation(code="samples", count=samples))
    if config.thinking_budget is not None:
        has_message = config.chat and config.chat.budget_message
        found.append(Deviation(code="budget_with_message" if has_message else "budget", count=config.thinking_budget))
    elif any(result.thought_cut for result in results):
        found.append(Deviation(code="unstated_budget"))
    replies = [result for result in results if not isinstance(result.verdict, SuiteVerdict)]
    return found + cap_violations(replies, cap, config.counts_from_text)


def deviations_of_options(
    battery_version: str, limit: int | None, only: str | None = None, cap: int = PROTOCOL_CAP
) -> list[Deviation]:
    found = []
    if limit:
        found.append(Deviation(code="limit", count=limit))
    if only:
        found.append(Deviation(code="only", text=only.replace(",", ", ")))
    if cap != PROTOCOL_CAP and not own_cap(battery_version, cap):
        found.append(Deviation(code="cap", count=cap))
    return found


def cap_violations(results: list[Result], cap: int, counts_from_text: bool) -> list[Deviation]:
    """The ways in which replies show that they were not generated under this cap."""
    found = []
    if longer := sum(_fewest_tokens(one) > cap + CAP_SLACK for one in results if not (counts_from_text and one.capped)):
        found.append(Deviation(code="past_the_cap", count=longer))
    capped = [result for result in results if result.capped]
    counts = [result.generated_tokens for result in capped if result.generated_tokens is not None]
    short = [count for count in counts if count < cap - CAP_SLACK]
    if short and (short == counts or not counts_from_text):
        found.append(Deviation(code="capped_early", count=len(short), bound=max(short)))
    elif capped and not counts and max(result.reply_chars for result in capped) < cap / 2:
        found.append(Deviation(code="capped_but_short", count=len(capped), bound=cap))
    return found


def _fewest_tokens(result: Result) -> int:
    if result.generated_tokens is not None:
        return result.generated_tokens
    return len(f"{result.thinking or ''} {result.answer or ''}".split())
